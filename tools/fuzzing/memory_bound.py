"""Generators of random problems for the primitives that memory bounds. Each takes a `Draw` and returns an op."""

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
from primlib.primitives.eltwise import INTEGER_ALGORITHMS
from primlib.primitives.window import Axis
from tools.fuzzing.draws import FLOATS, TYPES, Draw, is_float
from tools.fuzzing.products import window, window_arguments


def _with_size(dims: Sequence[int], axis: int, size: int) -> list[int]:
    return [*dims[:axis], size, *dims[axis + 1 :]]


def _axis(draw: Draw, dims: Sequence[int]) -> int:
    """Draw an axis. In a series it is seldom the batch, along which the members would not share their programs."""
    last = len(dims) - 1
    may_be_batch = draw.is_standalone or draw.chance(0.1)
    return draw.integer(0 if may_be_batch else min(1, last), last)


def _divisor(draw: Draw, size: int) -> int:
    return draw.pick([count for count in range(1, size + 1) if size % count == 0] or [1])


def pool(draw: Draw) -> Op:
    algorithm = draw.pick(["max", *pools.ALGORITHMS])
    axes = window(draw, never_empty=algorithm == "avg_exclude_padding" or draw.chance(0.7))
    is_global = draw.chance(0.15)
    if is_global:
        axes = [Axis(axis.input, axis.input, 1, 1, 0, 0) for axis in axes]
    batch = draw.batch(2)
    channels = draw.size(min(140, draw.budget(140)))
    is_forward = draw.chance(0.6)
    types = TYPES if is_forward else FLOATS
    src = draw.tensor((batch, channels, *(axis.input for axis in axes)), types)
    dst = draw.tensor((batch, channels, *(axis.output for axis in axes)), types)
    parameters = window_arguments(axes) | {"algorithm": algorithm, "kernel": [axis.kernel for axis in axes]}
    if is_forward:
        return pl.PoolForward(src, dst, training=draw.chance(0.5), **parameters)
    return pl.PoolBackward(src, dst, **parameters)


def lrn(draw: Draw) -> Op:
    """Draw an LRN whose alpha is large, so that a wrong window cannot hide inside a tolerance."""
    dims = draw.dims(2, 5)
    algorithm = draw.pick(["across_channels", "within_channel"])
    is_cube = algorithm == "within_channel" and len(dims) == 5
    size = draw.pick([1, 2, 3, 3] if is_cube else [1, 2, 3, 3, 4, 5, 5, 7])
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
    batch = draw.batch(2)
    channels = draw.size(35)
    rank = draw.pick([1, 2, 2, 3])
    is_forward = draw.chance(0.6)
    image = draw.sizes(rank, 60, least=1)
    resized = [draw.pick([2 * size, size, draw.integer(1, 2 * size + 3)]) for size in image]
    types = TYPES if is_forward else FLOATS
    src = draw.tensor((batch, channels, *image), types)
    dst = draw.tensor((batch, channels, *resized), types)
    kind = pl.ResamplingForward if is_forward else pl.ResamplingBackward
    return kind(src, dst, algorithm=draw.pick(["nearest", "linear"]))


def reduction(draw: Draw) -> Op:
    dims = draw.dims()
    algorithm = draw.pick(["sum", "sum", "mean", "max", *reductions.ALGORITHMS])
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
    dst, diff_dst, diff_src = (draw.tensor(dims, FLOATS) for _ in range(3))
    return pl.SoftmaxBackward(dst, diff_dst, diff_src, **parameters)


def batch_norm(draw: Draw) -> Op:
    dims = draw.dims(2, 5)
    relu = draw.chance(0.4)
    residual = draw.tensor(dims, FLOATS) if relu and draw.chance(0.5) else None
    return _norm(draw, pl.BatchNormForward, dims, dims[1], relu=relu, src_1=residual)


def layer_norm(draw: Draw) -> Op:
    dims = draw.dims(1 if draw.is_standalone else 2)
    return _norm(draw, pl.LayerNormForward, dims, dims[-1], rms=draw.chance(0.3))


def group_norm(draw: Draw) -> Op:
    dims = draw.dims(2, 5)
    return _norm(draw, pl.GroupNormForward, dims, dims[1], groups=_divisor(draw, dims[1]))


def _norm(draw: Draw, kind: Any, dims: Sequence[int], channels: int, **extra_arguments: Any) -> Op:
    """Draw an op of the forward class `kind`, or a backward op of one. Its scale and shift have `channels` elements."""
    is_forward = draw.chance(0.6)
    src, dst = (draw.tensor(dims, TYPES if is_forward else FLOATS) for _ in range(2))
    both_weights = {name: draw.weights([channels], ["f32", draw.pick(FLOATS)]) for name in ("scale", "shift")}
    weights = {name: desc for name, desc in both_weights.items() if draw.chance(0.7)}
    global_stats = draw.chance(0.3)
    training = not is_forward or draw.chance(0.5)
    epsilon = draw.pick([1e-5, 1 / 16])
    op = kind(src, dst, epsilon=epsilon, global_stats=global_stats, training=training, **weights, **extra_arguments)
    if op.variance and draw.chance(0.3):
        statistics = [name for name in ("mean", "variance") if name in op.descs]
        op = replace(op, **{name: draw.tensor(op.variance.dims, [op.variance.dtype]) for name in statistics})
    if is_forward:
        return op
    return op.backward("weights" if weights and draw.chance(0.7) else "data")


def eltwise_arguments(draw: Draw, algorithm: str) -> dict[str, Any]:
    """Draw an alpha and a beta of few digits, so that a kink lies at the same place in f32 and in f64."""
    alpha = draw.pick([0, 0.25, 0.5, 1, 2, -1])
    beta = draw.pick([0, 0.5, 1, 2, 3, -1])
    if algorithm.startswith("clip"):
        alpha = draw.pick([-3, 0, -math.inf])
        beta = draw.pick([0.5, 6, math.inf])
    elif algorithm.endswith(USE_DST):
        alpha = abs(alpha)
    elif algorithm == "soft_relu" and alpha == 0:  # it divides by alpha
        alpha = 1
    return {"algorithm": algorithm, "alpha": alpha, "beta": beta}


def eltwise(draw: Draw) -> Op:
    dims = draw.dims()
    if draw.chance(0.55):
        src = draw.source(dims)
        parameters = eltwise_arguments(draw, draw.pick(sorted(ELTWISE) if is_float(src) else INTEGER_ALGORITHMS))
        return pl.EltwiseForward(src, draw.tensor(dims, FLOATS if is_float(src) else TYPES), **parameters)
    algorithm = draw.pick(sorted(name for name, entry in ELTWISE.items() if entry.slope))
    data = "dst" if algorithm.endswith(USE_DST) else "src"
    tensors: dict[str, Any] = {name: draw.tensor(dims, FLOATS) for name in (data, "diff_dst", "diff_src")}
    return pl.EltwiseBackward(**tensors, **eltwise_arguments(draw, algorithm))


def reorder(draw: Draw) -> Op:
    dims = draw.dims()
    sides = [draw.tensor(dims, INT4 if draw.chance(0.1) else TYPES) for _ in range(2)]
    if draw.chance(0.4):  # one side gets a layout that users hold their arrays in
        usual = pl.MemoryDesc(dims, sides[1].dtype, draw.pick(["abx", "axb"] if len(dims) > 1 else ["a"]))
        sides[draw.integer(0, 1)] = usual
    src, dst = (desc.with_layout(None) if desc.is_any else desc for desc in sides)
    op = pl.Reorder(src, dst)
    varying = [dim for dim in range(len(dims)) if draw.chance(0.6)]
    return op.with_varying({"src": varying, "dst": varying}) if draw.chance(0.15) else op


def binary(draw: Draw) -> Op:
    dims = draw.dims()
    algorithm = draw.pick(["add", "mul", *binaries.ALGORITHMS])
    first = draw.source(dims)
    second = draw.source(draw.broadcast(dims))
    if draw.pick([False, False, False, True]):
        first, second = second, first
    condition = draw.tensor(draw.broadcast(dims), ["s8", "u8", "f32"]) if algorithm == "select" else None
    return pl.Binary(first, second, draw.tensor(dims), condition, algorithm=algorithm)


def formula(draw: Draw, names: Sequence[str]) -> Expr:
    """Draw a formula that reads each of `names`, and is exact on small integers."""
    value = lift(draw.integer(-2, 3))
    for operand in map(variable, draw.shuffled(names)):
        steps = [BINARY[name](value, operand) for name in sorted(BINARY) if name != "div"]
        added = BINARY["add"](value, operand)
        choices = [added, added, added, added, *steps, abs(value) - operand, where(operand > 0, value, operand * 0.5)]
        value = draw.pick(choices)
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
    weights_dims = draw.broadcast(dims)
    if draw.chance(0.5):
        return pl.PreluForward(draw.tensor(dims), draw.tensor(weights_dims), draw.tensor(dims))
    shapes = dims, weights_dims, dims, dims, weights_dims  # src, weights, diff_dst, diff_src and diff_weights
    return pl.PreluBackward(*(draw.tensor(shape, FLOATS) for shape in shapes))


def concat(draw: Draw) -> Op:
    dims = draw.dims()
    axis = _axis(draw, dims)
    other_sizes = [draw.size(20) for _ in range(draw.pick([0, 1, 1, 2, 4]))]
    sizes = draw.shuffled([dims[axis], *other_sizes])
    sources = [draw.source(_with_size(dims, axis, size)) for size in sizes]
    return pl.Concat(sources, draw.tensor(_with_size(dims, axis, sum(sizes))), axis=axis)


def shuffle(draw: Draw) -> Op:
    dims = draw.dims(1 if draw.is_standalone else 2)
    axis = _axis(draw, dims)
    src = draw.source(dims)
    kind = draw.pick([pl.ShuffleForward, pl.ShuffleBackward])
    return kind(src, draw.tensor(dims, [src.dtype]), axis=axis, group_size=_divisor(draw, dims[axis]))


def pad(draw: Draw) -> Op:
    dims = draw.dims(1, 4)
    padded_axes = {_axis(draw, dims) for _ in dims}
    padding = []
    for axis, size in enumerate(dims):
        before, after = (draw.integer(-min(2, size // 2), 4) for _ in range(2))
        padding.append((before, after) if axis in padded_axes else (0, 0))
    gaps = [draw.pick([0, 0, 0, 1, 2]) for _ in dims]
    interior = [gap if axis in padded_axes else 0 for axis, gap in enumerate(gaps)]
    flip = [axis for axis in sorted(padded_axes) if draw.chance(0.3)]
    value = draw.pick([0, 0, 3, -math.inf, math.nan])
    op = pl.Pad(draw.source(dims), padding=padding, interior=interior, flip=flip, value=value)
    return replace(op, dst=draw.tensor(op.dst.dims, [op.src.dtype]))


def gather(draw: Draw) -> Op:
    dims = draw.dims(1, 4)
    is_forward = draw.chance(0.5)
    axis = _axis(draw, dims)
    count = draw.size(20)
    is_copy = is_forward and draw.chance(0.6)
    dst_types = ("f32", "f16", "bf16") if is_forward else FLOATS
    source_types = ("s8", "u8", *INT4) if is_forward else FLOATS
    src = draw.tensor(dims, TYPES if is_copy else source_types)
    index_dims = draw.broadcast(dims)
    if draw.chance(0.5):  # whole rows, as an embedding takes them
        axis = 0
        index_dims = [1] * len(dims)
    indices = draw.tensor(_with_size(index_dims, axis, count), ["s32"])
    dst = draw.tensor(_with_size(dims, axis, count), [src.dtype] if is_copy else dst_types)
    kind = pl.Gather if is_forward else pl.GatherBackward
    return kind(src, indices, dst, axis=axis)


def random(draw: Draw) -> Op:
    dst = draw.tensor(draw.dims(), FLOATS)
    state = draw.weights([2], ["s32"])
    return pl.Random(state, dst, draw.pick([None, state]), sequence=draw.pick([0, 7, 2**32 - 1]))
