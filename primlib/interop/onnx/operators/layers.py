"""Products, normalizations, softmax and attention."""

from __future__ import annotations

import math

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented, check_int
from primlib.graph import Value
from primlib.graph.ops.movement import check_axis, with_rank
from primlib.interop.onnx.operators.table import Context, layer, operator
from primlib.primitives.norm import GroupNormForward, LayerNormForward

LIKELY = -0.25  # at most one log-probability of a row lies above it


@operator("MatMul")
def matmul(context: Context, a: Value, b: Value) -> Value:
    if context.is_whole:
        raise Unimplemented(f"the inputs are {context.types[0]}; only floats are supported")
    return a @ b


@operator("Gemm")
def gemm(
    context: Context, a: Value, b: Value, c: Value | None = None, *, alpha: float = 1.0, beta: float = 1.0,
    transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    a = a.transpose([*range(a.ndim - 2), -1, -2]) if transA and a.ndim > 1 else a
    product = matmul(context, a, b.T if transB else b)
    product = product if alpha == 1 else product * alpha
    return product if c is None or not beta else product + (c if beta == 1 else c * beta)


@layer("Softmax")
def softmax(context: Context, x: Value, *, axis: int = -1) -> Value:
    return g.softmax(x, axis)


@layer("LogSoftmax")
def log_softmax(context: Context, x: Value, *, axis: int = -1) -> Value:
    """ONNX wants every digit of a result near 0, so that one comes from the sum of the other probabilities."""
    logs = g.log_softmax(x if x.dtype == "f64" else x.astype("f32"), axis)
    others = g.elementwise(lambda y: e.where(y > LIKELY, 0, e.exp(y)), logs).sum(axis, keepdims=True)
    return g.elementwise(lambda y, others: e.where(y > LIKELY, e.log1p(-others), y), logs, others, dtype=x.dtype)


@layer("LRN")
def lrn(context: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return g.lrn(x, local_size=size, alpha=alpha, beta=beta, k=bias, window=((size - 1) // 2, size // 2))


@layer("BatchNormalization", training_mode=[0])
def batch_norm(
    context: Context, x: Value, scale: Value, shift: Value, mean: Value, variance: Value, *, epsilon: float = 1e-5,
    momentum: float = 0.9, training_mode: int = 0,
) -> Value:  # fmt: skip
    if context.outputs > 1 and context.opset < 14:
        raise Unimplemented("it has several outputs, which means training; only inference is supported")
    wide = "f64" if x.dtype == "f64" else "f32"
    return g.batch_norm(x, mean.astype(wide), variance.astype(wide), scale, shift, epsilon=epsilon)


@layer("InstanceNormalization")
def instance_norm(context: Context, x: Value, scale: Value, shift: Value, *, epsilon: float = 1e-5) -> Value:
    return group_norm(context, x, scale, shift, num_groups=x.dims[1], epsilon=epsilon)


@layer("GroupNormalization", stash_type=[1])
def group_norm(
    context: Context, x: Value, scale: Value, shift: Value, *, num_groups: int, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:  # fmt: skip
    """Before opset 21, scale and shift have one value for each group."""
    if not x.size:
        return x
    scale, shift = (g.broadcast(v[:, None], [v.size, x.dims[1] // v.size]).reshape([-1]) for v in (scale, shift))
    op = GroupNormForward(x.desc, scale=scale.desc, shift=shift.desc, groups=num_groups, epsilon=epsilon)
    return g.apply(op, src=x, scale=scale, shift=shift)["dst"]


@layer("LayerNormalization", outputs=3, stash_type=[1])
def layer_norm(
    context: Context, x: Value, scale: Value, shift: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:  # fmt: skip
    results = _normalized(x, axis, {"scale": scale, "shift": shift}, epsilon=epsilon, training=context.outputs > 1)
    dims = x.dims[: check_axis(axis, x)] + (1,) * len(x.dims[axis:])
    statistics = [results["mean"], 1 / g.sqrt(results["variance"] + epsilon)] if context.outputs > 1 else []
    return [results["dst"], *(value.reshape(dims) for value in statistics)]


@layer("RMSNormalization", stash_type=[1])
def rms_norm(
    context: Context, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return _normalized(x, axis, {"scale": scale}, epsilon=epsilon, rms=True)["dst"].astype(scale.dtype)


def _normalized(x: Value, axis: int, factors: dict[str, Value | None], **options: object) -> dict[str, Value]:
    """Over the dims from `axis` on. Factors that vary along the other dims as well are applied afterwards."""
    axis, given = check_axis(axis, x), {name: value for name, value in factors.items() if value is not None}
    rows = x.reshape([*(x.dims[:axis] or [1]), math.prod(x.dims[axis:])])
    is_inner = all(value.ndim <= x.ndim - axis for value in given.values())
    inner = {name: g.broadcast(value, x.dims[axis:]).reshape([-1]) for name, value in given.items() if is_inner}
    op = LayerNormForward(rows.desc, **{name: value.desc for name, value in inner.items()}, **options)  # type: ignore[arg-type]
    results = g.apply(op, None, src=rows, **inner)
    result = results["dst"].reshape(x.dims)
    return results | {"dst": result if is_inner else result * given["scale"] + given.get("shift", 0)}


@layer(
    "Attention", softcap=[0], qk_matmul_output_mode=range(4), softmax_precision=[1], left_window_size=[-1],
    right_window_size=[-1],
)  # fmt: skip
def attention(
    context: Context, query: Value, key: Value, value: Value, mask: Value | None = None, *, is_causal: int = 0,
    q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None, softcap: float = 0,
    qk_matmul_output_mode: int = 0, softmax_precision: int = 1, left_window_size: int = -1, right_window_size: int = -1,
) -> Value:  # fmt: skip
    is_packed = query.ndim == 3
    if is_packed:
        heads = zip((query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
        query, key, value = (_split_heads(x, check_int("a number of heads", count, 1)) for x, count in heads)
    if mask is not None:
        is_added = context.types[3].kind != "b"
        mask = with_rank(mask.astype(query.dtype) if is_added else mask, 4)
        missing = key.dims[2] - mask.dims[-1]
        if missing > 0 and (context.opset > 23 or mask.dims[-1] > 1):  # those keys are hidden; opset 23 broadcasts
            mask = g.pad(mask, [0, 0, 0, (0, missing)], -math.inf if is_added else 0)
    result = g.attention(query, key, value, mask, causal=bool(is_causal), scale=scale)
    batch, count, length, size = result.dims
    return result.transpose([0, 2, 1, 3]).reshape([batch, length, count * size]) if is_packed else result


def _split_heads(x: Value, count: int) -> Value:
    return x.reshape([*x.dims[:2], count, x.dims[-1] // count]).transpose([0, 2, 1, 3])
