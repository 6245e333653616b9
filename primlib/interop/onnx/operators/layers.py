"""Products, normalizations and softmax."""

from __future__ import annotations

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented
from primlib.graph import Value
from primlib.graph.ops.norms import normalize_from
from primlib.graph.ops.shapes import check_axis, swap_axes
from primlib.interop.onnx.operators.table import Context, as_wide_float, layer, operator

LIKELY = -0.25  # a log-probability above this is that of more than a half, so a row has at most one


@operator("MatMul")
def matmul(context: Context, a: Value, b: Value) -> Value:
    if context.has_integers:
        raise Unimplemented(f"the inputs are {context.types[0]}; only floats are supported")
    context.assume.match(a.dims[-1:], b.dims[-2:][:1])
    context.assume.broadcast(a.dims[:-2], b.dims[:-2])
    return a @ b


@operator("Gemm")
def gemm(
    context: Context, a: Value, b: Value, c: Value | None = None, *, alpha: float = 1.0, beta: float = 1.0,
    transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    if transA and a.ndim > 1:
        a = swap_axes(a, -1, -2)
    if transB:
        b = b.T
    product = matmul(context, a, b)
    if alpha != 1:
        product = product * alpha
    if c is None or beta == 0:
        return product
    context.broadcast(product, c)
    return product + (c if beta == 1 else c * beta)


@layer("Softmax")
def softmax(context: Context, x: Value, *, axis: int = -1) -> Value:
    return g.softmax(x, axis)


@layer("LogSoftmax")
def log_softmax(context: Context, x: Value, *, axis: int = -1) -> Value:
    """ONNX wants every digit of a result near 0, so such a result comes from the sum of the other probabilities."""
    logs = g.log_softmax(as_wide_float(x), axis)
    others = g.elementwise(lambda y: e.where(y > LIKELY, 0, e.exp(y)), logs).sum(axis, keepdims=True)
    return g.elementwise(lambda y, others: e.where(y > LIKELY, e.log1p(-others), y), logs, others, dtype=x.dtype)


@layer("LRN")
def lrn(context: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return g.lrn(x, local_size=size, alpha=alpha, beta=beta, k=bias, window=((size - 1) // 2, size // 2))


@layer("LpNormalization", p=[1, 2])
def unit_norm(context: Context, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    wide = as_wide_float(x)
    norm = abs(wide).sum(axis, keepdims=True) if p == 1 else g.sqrt((wide * wide).sum(axis, keepdims=True))
    return g.elementwise(lambda x, norm: e.where(e.equal(norm, 0), 0, x / norm), x, norm, dtype=x.dtype)


@layer("BatchNormalization", training_mode=[0])
def batch_norm(
    context: Context, x: Value, scale: Value, shift: Value, mean: Value, variance: Value, *, epsilon: float = 1e-5,
    momentum: float = 0.9, training_mode: int = 0,
) -> Value:  # fmt: skip
    if context.outputs > 1 and context.opset < 14:
        raise Unimplemented("it has several outputs, which means training; only inference is supported")
    dtype = "f64" if x.dtype == "f64" else "f32"
    return g.batch_norm(x, mean.astype(dtype), variance.astype(dtype), scale, shift, epsilon=epsilon)


@layer("InstanceNormalization")
def instance_norm(context: Context, x: Value, scale: Value, shift: Value, *, epsilon: float = 1e-5) -> Value:
    return group_norm(context, x, scale, shift, num_groups=x.dims[1], epsilon=epsilon)


@layer("GroupNormalization", stash_type=[1])
def group_norm(
    context: Context, x: Value, scale: Value, shift: Value, *, num_groups: int, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:  # fmt: skip
    if not x.size:
        return x
    channels = x.dims[1]
    return g.group_norm(x, num_groups, _per_channel(scale, channels), _per_channel(shift, channels), epsilon=epsilon)


def _per_channel(factor: Value, channels: int) -> Value:
    """A scale or a shift with one value for each channel. Before opset 21, it has one for each group."""
    return g.broadcast(factor[:, None], [factor.size, channels // factor.size]).reshape([-1])


@layer("LayerNormalization", outputs=3, stash_type=[1])
def layer_norm(
    context: Context, x: Value, scale: Value, shift: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:  # fmt: skip
    with_statistics = context.outputs > 1
    results = normalize_from(x, axis, scale, shift, epsilon=epsilon, training=with_statistics)
    if not with_statistics:
        return [results["dst"]]
    axis = check_axis(axis, x)
    dims = x.dims[:axis] + (1,) * (x.ndim - axis)
    inverse_deviation = 1 / g.sqrt(results["variance"] + epsilon)
    return [results["dst"], results["mean"].reshape(dims), inverse_deviation.reshape(dims)]


@layer("RMSNormalization", stash_type=[1])
def rms_norm(
    context: Context, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return g.rms_norm(x, scale, axis=axis, epsilon=epsilon).astype(scale.dtype)
