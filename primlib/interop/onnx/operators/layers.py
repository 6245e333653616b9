"""Products, normalizations, softmax and attention."""

from __future__ import annotations

import math

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented, check_int
from primlib.graph import Value
from primlib.graph.ops.norms import normalize_from
from primlib.graph.ops.shapes import check_axis, swap_axes, with_rank
from primlib.interop.onnx.operators.table import Context, layer, operator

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
    logs = g.log_softmax(x if x.dtype == "f64" else x.astype("f32"), axis)
    others = g.elementwise(lambda y: e.where(y > LIKELY, 0, e.exp(y)), logs).sum(axis, keepdims=True)
    return g.elementwise(lambda y, others: e.where(y > LIKELY, e.log1p(-others), y), logs, others, dtype=x.dtype)


@layer("LRN")
def lrn(context: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return g.lrn(x, local_size=size, alpha=alpha, beta=beta, k=bias, window=((size - 1) // 2, size // 2))


@layer("LpNormalization", p=[1, 2])
def unit_norm(context: Context, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    wide = x if x.dtype == "f64" else x.astype("f32")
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


@layer(
    "Attention", softcap=[0], qk_matmul_output_mode=range(4), softmax_precision=[1], left_window_size=[-1],
    right_window_size=[-1],
)  # fmt: skip
def attention(
    context: Context, query: Value, key: Value, value: Value, mask: Value | None = None, *, is_causal: int = 0,
    q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None, softcap: float = 0,
    qk_matmul_output_mode: int = 0, softmax_precision: int = 1, left_window_size: int = -1, right_window_size: int = -1,
) -> Value:  # fmt: skip
    has_joined_heads = query.ndim == 3
    if has_joined_heads:
        query = _split_heads(query, q_num_heads)
        key = _split_heads(key, kv_num_heads)
        value = _split_heads(value, kv_num_heads)
    context.assume.match(key.dims[:3], value.dims[:3])
    context.assume.match(query.dims[:1], key.dims[:1])
    if mask is not None:
        mask = _attention_mask(context, mask, query.dtype, keys=key.dims[2])
        context.assume.broadcast(mask.dims[:3], query.dims[:3])
    result = g.attention(query, key, value, mask, causal=bool(is_causal), scale=scale)
    return _join_heads(result) if has_joined_heads else result


def _attention_mask(context: Context, mask: Value, dtype: str, keys: int) -> Value:
    """The mask as the primitive takes it. The keys past the end of a short mask are hidden."""
    is_added = context.types[3].kind != "b"
    mask = with_rank(mask.astype(dtype) if is_added else mask, 4)
    broadcasts = context.opset <= 23 and mask.dims[-1] in (0, 1)
    if broadcasts or context.assume.equal(mask.dims[-1], keys):
        return mask
    missing = context.assume.fixed(keys - mask.dims[-1])
    if missing < 0 or (context.opset <= 23 and context.assume.equal(mask.dims[-1], 1)):
        return mask
    return g.pad(mask, [0, 0, 0, (0, missing)], -math.inf if is_added else 0)


def _split_heads(x: Value, heads: int) -> Value:
    """(batch, length, heads * size) as (batch, heads, length, size)."""
    check_int("a number of heads", heads, 1)
    return swap_axes(x.reshape([*x.dims[:2], heads, x.dims[-1] // heads]), 1, 2)


def _join_heads(x: Value) -> Value:
    """(batch, heads, length, size) as (batch, length, heads * size)."""
    batch, heads, length, size = x.dims
    return swap_axes(x, 1, 2).reshape([batch, length, heads * size])
