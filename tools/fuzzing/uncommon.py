"""Generators for the implementations that take only problems which the other generators almost never draw."""

from __future__ import annotations

import primlib as pl
from primlib.op import Op
from tools.fuzzing.draws import FLOATS, Draw
from tools.fuzzing.products import window, window_arguments


def large_strides(draw: Draw) -> Op:
    """Draw the backward data pass of a convolution whose strides make too many phases for a launch each."""
    batch, inputs, outputs = draw.batch(2), draw.size(9, least=1), draw.size(33, least=1)
    strides = [draw.integer(5, 8) for _ in range(2)]
    kernel = [stride + draw.integer(0, 4) for stride in strides]
    image = [taps + draw.integer(0, 20) for taps in kernel]
    src, weights = draw.tensor([batch, inputs, *image], FLOATS), draw.weights([outputs, inputs, *kernel], FLOATS)
    return pl.ConvForward(src, weights, strides=strides, padding=draw.integer(0, 3)).backward("data")


def large_depthwise(draw: Draw) -> Op:
    """Draw a depthwise convolution for which it pays to copy the weights out of their row-major layout."""
    batch, groups, taps = draw.batch(2), draw.integer(30, 70), draw.pick([5, 7])
    src = pl.MemoryDesc([batch, groups, draw.integer(20, 30), draw.integer(20, 30)], draw.dtype(FLOATS), "axb")
    weights = pl.MemoryDesc([groups, 1, taps, taps], draw.dtype(FLOATS))
    op = pl.ConvForward(src, weights, groups=groups, padding=taps // 2)
    return op if draw.chance(0.6) else op.backward("data")


def narrow_groups(draw: Draw) -> Op:
    """Draw a convolution that has several groups in each vector."""
    axes, width, channels = window(draw), draw.pick([2, 4, 4, 8]), 16 * draw.integer(1, 3)
    src = pl.MemoryDesc([draw.batch(2), channels, *(axis.input for axis in axes)], "f32", "axb")
    weights = pl.MemoryDesc([channels, width, *(axis.kernel for axis in axes)], "f32", "any")
    return pl.ConvForward(src, weights, groups=channels // width, algorithm="direct", **window_arguments(axes))


def paired_terms(draw: Draw) -> Op:
    """Draw a convolution that suits Winograd's inner product."""
    axes, inputs, outputs = window(draw), 16 * draw.integer(1, 5), 32 * draw.integer(1, 3)
    src = pl.MemoryDesc([draw.batch(2), inputs, *(axis.input for axis in axes)], "f32", "axb")
    weights = pl.MemoryDesc([outputs, inputs, *(axis.kernel for axis in axes)], "f32", "any")
    return pl.ConvForward(src, weights, algorithm="winograd", **window_arguments(axes))


def reduction_into_s64(draw: Draw) -> Op:
    dims = draw.dims(2)
    axis = draw.integer(1, len(dims) - 1)
    src = draw.tensor(dims, ["s64"])
    dst = draw.tensor([*dims[:axis], 1, *dims[axis + 1 :]], ["s64"])
    return pl.Reduction(src, dst, algorithm=draw.pick(["sum", "max", "min"]), axes=[axis])


def binary_of_two_layouts(draw: Draw) -> Op:
    dims = _large_image(draw, channels=draw.integer(30, 50))
    first, second = (pl.MemoryDesc(dims, draw.dtype(), tag) for tag in draw.shuffled(["abx", "axb", "aBx16b"])[:2])
    return pl.Binary(first, second, draw.tensor(dims), algorithm=draw.pick(["add", "mul", "max"]))


def groups_across_blocks(draw: Draw) -> Op:
    """Draw a group normalization whose groups straddle the blocks of its channels."""
    groups = draw.integer(6, 9)
    dims = _large_image(draw, channels=groups * draw.pick([5, 6, 7]))
    src = pl.MemoryDesc(dims, draw.dtype(FLOATS), draw.channel_blocks())
    op = pl.GroupNormForward(src, groups=groups, training=True)
    return op if draw.chance(0.5) else op.backward("data")


def concat_inside_blocks(draw: Draw) -> Op:
    """Draw a concatenation of channels whose later sources start inside a block of dst."""
    batch, image = draw.batch(2), [draw.size(20, least=1), draw.size(20, least=1)]
    dtype, layout = draw.dtype(), draw.channel_blocks()
    channels = [draw.size(40, least=1) for _ in range(draw.integer(2, 3))]
    sources = [pl.MemoryDesc([batch, count, *image], dtype, layout) for count in channels]
    return pl.Concat(sources, pl.MemoryDesc([batch, sum(channels), *image], dtype, layout), axis=1)


def _large_image(draw: Draw, channels: int) -> list[int]:
    """Draw dims for which reorders around a fast kernel beat the generic one."""
    return [draw.batch(2), channels, draw.integer(34, 40), draw.integer(33, 40)]
