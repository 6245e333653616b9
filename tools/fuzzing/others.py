"""Random problems of the primitives that memory bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import primlib as pl
from primlib.dtypes import INT4
from primlib.expr import Expr, lift, variable, where
from primlib.formulas import BINARY, ELTWISE, USE_DST
from primlib.op import Op
from primlib.primitives import binary as binaries
from primlib.primitives import pool as pools
from primlib.primitives import reduction as reductions
from primlib.primitives.axis import with_size
from primlib.primitives.eltwise import INTEGER_ALGORITHMS
from primlib.primitives.window import Axis
from tools.fuzzing.draws import FLOATS, TYPES, Draw, is_float
from tools.fuzzing.products import window, window_arguments


def pool(draw: Draw) -> Op:
    algorithm = draw.pick(["max", *pools.ALGORITHMS])
    axes = window(draw, never_empty=algorithm == "avg_exclude_padding" or draw.chance(0.7))
    if draw.chance(0.15):
        axes = [Axis(axis.input, axis.input, 1, 1, 0, 0) for axis in axes]
    leading, is_forward = (draw.batch(2), draw.size(min(140, draw.budget(140)))), draw.chance(0.6)
    images = [axis.input for axis in axes], [axis.output for axis in axes]
    src, dst = (draw.tensor((*leading, *image), TYPES if is_forward else FLOATS) for image in images)
    parameters: dict[str, Any] = window_arguments(axes) | {
        "algorithm": algorithm,
        "kernel": [axis.kernel for axis in axes],
    }
    if is_forward:
        return pl.PoolForward(src, dst, training=draw.chance(0.5), **parameters)
    return pl.PoolBackward(src, dst, **parameters)


def lrn(draw: Draw) -> Op:
    """alpha is large, so that a wrong window cannot hide inside a tolerance."""
    dims, algorithm = draw.dims(2, 5), draw.pick(["across_channels", "within_channel"])
    size = draw.pick([1, 2, 3, 3] if algorithm == "within_channel" and len(dims) == 5 else [1, 2, 3, 3, 4, 5, 5, 7])
    parameters: dict[str, Any] = {
        "algorithm": algorithm,
        "local_size": size,
        "alpha": draw.pick([0.5, 3.0]),
        "beta": draw.pick([0.75, 0.75, 1.0, 0.5, 0.6]),
        "k": draw.pick([1.0, 2.0]),
        "window": draw.pick([None, (draw.integer(0, size - 1), draw.integer(0, size - 1))]),
    }
    src, dst, diff_src = (draw.tensor(dims, FLOATS) for _ in range(3))
    if draw.chance(0.5):
        return pl.LrnForward(src, dst, training=draw.chance(0.5), **parameters)
    return pl.LrnBackward(src, dst, diff_src, **parameters)


def resampling(draw: Draw) -> Op:
    leading, rank, is_forward = (draw.batch(2), draw.size(35)), draw.pick([1, 2, 2, 3]), draw.chance(0.6)
    image = draw.sizes(rank, 60, least=1)
    resized = [draw.pick([2 * size, size, draw.integer(1, 2 * size + 3)]) for size in image]
    src, dst = (draw.tensor((*leading, *sizes), TYPES if is_forward else FLOATS) for sizes in (image, resized))
    kind = pl.ResamplingForward if is_forward else pl.ResamplingBackward
    return kind(src, dst, algorithm=draw.pick(["nearest", "linear"]))


def _axis(draw: Draw, dims: Sequence[int]) -> int:
    """In a kin, seldom the batch."""
    return draw.integer(0 if draw.is_loner or draw.chance(0.1) else min(1, len(dims) - 1), len(dims) - 1)


def reduction(draw: Draw) -> Op:
    dims, algorithm = draw.dims(), draw.pick(["sum", "sum", "mean", "max", *reductions.ALGORITHMS])
    axes = sorted({_axis(draw, dims) for _ in range(draw.pick([1, 1, 2, 4]))})
    types = FLOATS if algorithm in reductions.NORMS else TYPES
    src = draw.tensor(dims, types)
    dst = draw.tensor([1 if axis in axes else size for axis, size in enumerate(dims)], types)
    return pl.Reduction(src, dst, algorithm=algorithm, axes=axes, p=draw.pick([1, 2, 3]), epsilon=draw.pick([0, 0.5]))


def softmax(draw: Draw) -> Op:
    dims = draw.dims()
    parameters: dict[str, Any] = {"axis": _axis(draw, dims), "algorithm": draw.pick(["softmax", "log_softmax"])}
    if draw.chance(0.6):
        return pl.SoftmaxForward(draw.tensor(dims), draw.tensor(dims), **parameters)
    return pl.SoftmaxBackward(*(draw.tensor(dims, FLOATS) for _ in range(3)), **parameters)


def batch_norm(draw: Draw) -> Op:
    dims, relu = draw.dims(2, 5), draw.chance(0.4)
    residual = draw.tensor(dims, FLOATS) if relu and draw.chance(0.5) else None
    return _norm(draw, pl.BatchNormForward, dims, dims[1], relu=relu, src_1=residual)


def layer_norm(draw: Draw) -> Op:
    dims = draw.dims(1 if draw.is_loner else 2)
    return _norm(draw, pl.LayerNormForward, dims, dims[-1], rms=draw.chance(0.3))


def group_norm(draw: Draw) -> Op:
    dims = draw.dims(2, 5)
    return _norm(draw, pl.GroupNormForward, dims, dims[1], groups=_divisor(draw, dims[1]))


def _norm(draw: Draw, kind: Any, dims: Sequence[int], channels: int, **own: Any) -> Op:
    is_forward = draw.chance(0.6)
    src, dst = (draw.tensor(dims, TYPES if is_forward else FLOATS) for _ in range(2))
    weights = {name: draw.weights([channels], ["f32", draw.pick(FLOATS)]) for name in ("scale", "shift")}
    weights = {name: desc for name, desc in weights.items() if draw.chance(0.7)}
    own |= {"global_stats": draw.chance(0.3), "training": not is_forward or draw.chance(0.5)}
    op = kind(src, dst, epsilon=draw.pick([1e-5, 1 / 16]), **weights, **own)
    if op.variance and draw.chance(0.3):
        names = [name for name in ("mean", "variance") if name in op.descs]
        op = replace(op, **{name: draw.tensor(op.variance.dims, [op.variance.dtype]) for name in names})
    return op if is_forward else op.backward("weights" if weights and draw.chance(0.7) else "data")


def _divisor(draw: Draw, size: int) -> int:
    return draw.pick([count for count in range(1, size + 1) if size % count == 0] or [1])


def eltwise_arguments(draw: Draw, algorithm: str) -> dict[str, Any]:
    """The parameters have few digits, so that a kink lies at the same place in f32 and in the reference's f64."""
    alpha, beta = draw.pick([0, 0.25, 0.5, 1, 2, -1]), draw.pick([0, 0.5, 1, 2, 3, -1])
    if algorithm.startswith("clip"):
        alpha, beta = draw.pick([-3, 0, -math.inf]), draw.pick([0.5, 6, math.inf])
    if algorithm.endswith(USE_DST) and not algorithm.startswith("clip"):
        alpha = abs(alpha)
    return {"algorithm": algorithm, "alpha": alpha or float(algorithm == "soft_relu"), "beta": beta}


def eltwise(draw: Draw) -> Op:
    dims = draw.dims()
    if draw.chance(0.55):
        src = draw.source(dims)
        parameters = eltwise_arguments(draw, draw.pick(sorted(ELTWISE) if is_float(src) else INTEGER_ALGORITHMS))
        return pl.EltwiseForward(src, draw.tensor(dims, FLOATS if is_float(src) else TYPES), **parameters)
    algorithm = draw.pick(sorted(name for name, entry in ELTWISE.items() if entry.slope))
    names = "dst" if algorithm.endswith(USE_DST) else "src", "diff_dst", "diff_src"
    tensors: dict[str, Any] = {name: draw.tensor(dims, FLOATS) for name in names}
    return pl.EltwiseBackward(**tensors, **eltwise_arguments(draw, algorithm))


def reorder(draw: Draw) -> Op:
    dims = draw.dims()
    sides = [draw.tensor(dims, INT4 if draw.chance(0.1) else TYPES) for _ in range(2)]
    if draw.chance(0.4):
        sides[draw.integer(0, 1)] = pl.MemoryDesc(dims, sides[1].dtype, draw.pick(["abx", "axb"] if dims[1:] else "a"))
    op = pl.Reorder(*(pl.MemoryDesc(dims, desc.dtype) if desc.is_any else desc for desc in sides))
    open_dims = [dim for dim in range(len(dims)) if draw.chance(0.6)]
    return op.with_runtime(dict.fromkeys(op.descs, open_dims)) if draw.chance(0.15) else op


def binary(draw: Draw) -> Op:
    dims, algorithm = draw.dims(), draw.pick(["add", "mul", *binaries.ALGORITHMS])
    first, second = [draw.source(dims), draw.source(draw.broadcast(dims))][:: draw.pick([1, 1, 1, -1])]
    condition = draw.tensor(draw.broadcast(dims), ["s8", "u8", "f32"]) if algorithm == "select" else None
    return pl.Binary(first, second, draw.tensor(dims), condition, algorithm=algorithm)


def formula(draw: Draw, names: Sequence[str]) -> Expr:
    """It reads each of `names`, and is exact on small integers."""
    value = lift(draw.integer(-2, 3))
    for own in map(variable, draw.shuffled(names)):
        steps = [BINARY[name](value, own) for name in sorted(BINARY) if name != "div"]
        value = draw.pick([*steps[:1] * 4, *steps, abs(value) - own, where(own > 0, value, own * 0.5)])
    return value


def map_(draw: Draw) -> Op:
    dims = draw.dims()
    sources = [draw.source(draw.broadcast(dims)) for _ in range(draw.integer(0, 4))]
    return pl.Map(sources, draw.tensor(dims), formula=formula(draw, [f"src_{i}" for i in range(len(sources))]))


def sum_(draw: Draw) -> Op:
    dims = draw.dims()
    sources = [draw.source(dims) for _ in range(draw.pick([1, 2, 2, 3, 9]))]
    return pl.Sum(sources, draw.tensor(dims), scales=[draw.pick([1, 1, -1, 0.25, 3]) for _ in sources])


def prelu(draw: Draw) -> Op:
    dims = draw.dims()
    shape = draw.broadcast(dims)
    if draw.chance(0.5):
        return pl.PreluForward(*(draw.tensor(own) for own in (dims, shape, dims)))
    return pl.PreluBackward(*(draw.tensor(own, FLOATS) for own in (dims, shape, dims, dims, shape)))


def concat(draw: Draw) -> Op:
    dims = draw.dims()
    axis = _axis(draw, dims)
    others = [draw.size(20) for _ in range(draw.pick([0, 1, 1, 2, 4]))]
    sources = [draw.source(with_size(dims, axis, size)) for size in draw.shuffled([dims[axis], *others])]
    return pl.Concat(sources, draw.tensor(with_size(dims, axis, dims[axis] + sum(others))), axis=axis)


def shuffle(draw: Draw) -> Op:
    dims = draw.dims(1 if draw.is_loner else 2)
    axis, src = _axis(draw, dims), draw.source(dims)
    kind = draw.pick([pl.ShuffleForward, pl.ShuffleBackward])
    return kind(src, draw.tensor(dims, [src.dtype]), axis=axis, group_size=_divisor(draw, dims[axis]))


def pad(draw: Draw) -> Op:
    dims = draw.dims(1, 4)
    axes = {_axis(draw, dims) for _ in dims}
    padding = [[draw.integer(-min(2, size // 2), 4) * (axis in axes) for _ in "ba"] for axis, size in enumerate(dims)]
    interior = [draw.pick([0, 0, 0, 1, 2]) * (axis in axes) for axis in range(len(dims))]
    flip, value = [axis for axis in sorted(axes) if draw.chance(0.3)], draw.pick([0, 0, 3, -math.inf, math.nan])
    op = pl.Pad(draw.source(dims), padding=padding, interior=interior, flip=flip, value=value)
    return replace(op, dst=draw.tensor(op.dst.dims, [op.src.dtype]))


def gather(draw: Draw) -> Op:
    dims, is_forward = draw.dims(1, 4), draw.chance(0.5)
    axis, count = _axis(draw, dims), draw.size(20)
    src = draw.tensor(dims, TYPES if is_forward else FLOATS)
    shape = draw.broadcast(dims)
    if draw.chance(0.5):  # whole rows, as an embedding takes them
        axis, shape = 0, [1] * len(dims)
    indices = draw.tensor(with_size(shape, axis, count), ["s32"])
    dst = draw.tensor(with_size(dims, axis, count), [src.dtype] if is_forward else FLOATS)
    return (pl.Gather if is_forward else pl.GatherBackward)(src, indices, dst, axis=axis)


def random(draw: Draw) -> Op:
    dst, state = draw.tensor(draw.dims(), FLOATS), draw.weights([2], ["s32"])
    return pl.Random(state, dst, draw.pick([None, state]), sequence=draw.pick([0, 7, 2**32 - 1]))
