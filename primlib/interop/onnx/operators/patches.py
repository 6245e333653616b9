"""Operators that move the windows of an image element by element: unpooling, Col2Im and deformable convolution."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.errors import InvalidArgument, check_int
from primlib.graph import Value
from primlib.graph.ops.movement import taken_along
from primlib.graph.ops.windows import with_partial_window
from primlib.graph.views import check_size
from primlib.interop.onnx.operators.indexing import next_digit, scattered
from primlib.interop.onnx.operators.reductions import position_finder
from primlib.interop.onnx.operators.table import Context, as_wide_float, check_table, layer
from primlib.interop.onnx.operators.windows import AUTO_PAD, Sizes, max_pool, window_axes_of
from primlib.primitives.window import Axis


def _fixed_axes(context: Context, x: Value, kernel: Sizes, *attributes: Any) -> list[Axis]:
    """`window_axes_of`, for an image of a fixed size."""
    for size in x.dims[2:]:
        context.assume.fixed(size)
    return window_axes_of(context, x, kernel, *attributes)


def _coordinates(axes: Sequence[Axis]) -> np.ndarray:
    """Along each axis, where each tap of each window lies, as (axes, taps, windows). It may lie in the padding."""
    kernel, outputs = [axis.kernel for axis in axes], [axis.output for axis in axes]
    check_table([len(axes), *kernel, *outputs])
    taps, windows = (np.indices(dims).reshape(len(axes), -1) for dims in (kernel, outputs))
    return np.stack([axis.source(window, tap[:, None]) for axis, window, tap in zip(axes, windows, taps)])


def _pixels(axes: Sequence[Axis], order: Any = "C") -> np.ndarray:
    """The place in the flattened image of each tap of each window, or -1 for one in the padding."""
    coordinates = _coordinates(axes)
    image = [axis.input for axis in axes]
    is_inside = ((coordinates >= 0) & (coordinates < np.reshape(image, (-1, 1, 1)))).all(0)
    return np.where(is_inside, np.ravel_multi_index(tuple(coordinates), image, "clip", order), -1)


@layer("MaxPool", outputs=2, auto_pad=AUTO_PAD)
def max_pool_with_indices(
    context: Context, x: Value, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (), storage_order: int = 0,
) -> list[Value]:  # fmt: skip
    axes = window_axes_of(context, x, kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    peaks = max_pool(x, axes, rounds_up)
    if context.outputs == 1:
        return [peaks]
    axes = _fixed_axes(context, x, kernel_shape, strides, dilations, pads, auto_pad)
    axes = [with_partial_window(axis) for axis in axes] if rounds_up else axes
    planes, area = math.prod(x.dims[:2]), math.prod(x.dims[2:])
    pixels = _pixels(axes)
    taps = g.gather(x.reshape([planes, area]), pixels, 1)

    def is_peak(tap: e.Expr, peak: e.Expr, is_inside: e.Expr) -> e.Expr:
        return is_inside & (e.equal(tap, peak) | e.not_equal(tap, tap))

    hits = g.elementwise(is_peak, taps, peaks.reshape([planes, 1, -1]), pixels >= 0, dtype="f32")
    first_hits = position_finder("max")(context, hits, axis=1, keepdims=0).astype("s64")
    places = context.graph.constant(_pixels(axes, "F" if storage_order else "C"), "s64")
    indices = taken_along(places, first_hits, 0) + context.positions(planes)[:, None] * area
    return [peaks, indices.reshape(peaks.dims)]


@layer("MaxUnpool", host_inputs=[2])
def unpool(
    context: Context, x: Value, indices: Value, shape: Any = None, *, kernel_shape: Sizes, pads: Sizes = (),
    strides: Sizes = (),
) -> Value:  # fmt: skip
    context.assume.match(x.dims, indices.dims)
    axes = window_axes_of(context, x, kernel_shape, strides, (), pads, "NOTSET")
    image = [(axis.input - 1) * axis.stride + axis.kernel - axis.before - axis.after for axis in axes]
    dims = [*x.dims[:2], *image] if shape is None else [check_size("a size", size) for size in shape.tolist()]
    context.limit_indices(indices, math.prod(dims))
    zeros = g.fill(context.graph, [math.prod(dims)], 0, x.dtype)
    return scattered(context, zeros, indices.reshape([-1]), x.reshape([-1]), 0, "none").reshape(dims)


@layer("Col2Im", host_inputs=[1, 2])
def columns_to_image(
    context: Context, x: Value, image_shape: np.ndarray, block_shape: np.ndarray, *, dilations: Sizes = (),
    pads: Sizes = (), strides: Sizes = (),
) -> Value:  # fmt: skip
    image = [check_int("a size in image_shape", context.assume.fixed(size), 1) for size in image_shape.tolist()]
    kernel = [check_int("a size in block_shape", context.assume.fixed(size), 1) for size in block_shape.tolist()]
    batch, rows, windows = x.dims
    channels = context.assume.fixed(rows) // math.prod(kernel)
    zeros = g.fill(context.graph, [batch, channels, *image], 0, x.dtype)
    pixels = _pixels(window_axes_of(context, zeros, kernel, strides, dilations, pads, "NOTSET"))
    if (rows, context.assume.fixed(windows)) != (channels * len(pixels), pixels.shape[1]):
        raise InvalidArgument(f"the input needs {len(pixels)} rows for each channel, and {pixels.shape[1]} columns")
    places = context.graph.constant(pixels.reshape(1, 1, -1), "s64")
    flat = zeros.reshape([batch, channels, math.prod(image)])
    return scattered(context, flat, places, x.reshape([batch, channels, pixels.size]), 2, "add").reshape(zeros.dims)


@layer("DeformConv")
def deformable_conv(
    context: Context, x: Value, weights: Value, offsets: Value, bias: Value | None = None, mask: Value | None = None, *,
    dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), offset_group: int = 1, pads: Sizes = (),
    strides: Sizes = (),
) -> Value:  # fmt: skip
    """Each tap is sampled linearly where its offset moves it, and the samples are multiplied by the weights."""
    axes = _fixed_axes(context, x, weights.dims[2:], strides, dilations, pads, "NOTSET")
    batch, channels, *image = x.dims
    starts = _coordinates(axes)
    _, taps, windows = starts.shape
    outputs = [axis.output for axis in axes]
    context.assume.match(offsets.dims, [batch, offset_group * taps * len(axes), *outputs])
    moves = offsets.reshape([batch, offset_group, 1, taps, len(axes), windows])
    moves = as_wide_float(moves)
    moved = [moves[..., axis, :] + start for axis, start in enumerate(starts.astype("f4"))]
    places = [each.reshape([batch, offset_group, 1, taps * windows]) for each in moved]
    pixels = x.reshape([batch, offset_group, channels // check_int("offset_group", offset_group, 1), math.prod(image)])
    samples = _sampled(pixels, places, image)
    if mask is not None:
        context.assume.match(mask.dims, [batch, offset_group * taps, *outputs])
        samples = samples * mask.reshape([batch, offset_group, 1, taps * windows])
    matrices = weights.reshape([check_int("group", group, 1), weights.dims[0] // group, -1]).astype(samples.dtype)
    result = (matrices @ samples.reshape([batch, group, -1, windows])).reshape([batch, weights.dims[0], *outputs])
    return result if bias is None else result + bias.reshape([-1, *[1] * len(axes)])


def _sampled(pixels: Value, places: Sequence[Value], image: Sizes) -> Value:
    """Linear samples of flattened images, which have zeros around them. `places` has the coordinates on each axis."""
    terms = []
    for corner in itertools.product((0, 1), repeat=len(image)):
        flat: Any = 0
        weight: Any = 1
        for place, side, size in zip(places, corner, image):
            index = g.elementwise(lambda place, side: e.floor(place) + side, place, side, dtype="s64")
            flat = g.elementwise(next_digit, flat, index, size)
            weight = weight * g.elementwise(lambda place, side: 1 - abs(place - e.floor(place) - side), place, side)
        terms.append(taken_along(pixels, flat, 3) * weight)
    return sum(terms[1:], terms[0])
