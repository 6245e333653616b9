"""Convolution and pooling. Their gradients come from the graph's own differentiation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.dims import Size, dims_of
from primlib.errors import NeedsFixedSize
from primlib.graph import Value
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.maps import EXACT_IN_F32
from primlib.graph.ops.shapes import with_rank
from primlib.graph.ops.windows import deconv_weights, window_options, with_partial_window
from primlib.interop.torch.aten.products import need_one_float_type
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import widened
from primlib.primitives.pool import PoolForward
from primlib.primitives.window import Axis, window_axes

PerAxis = Sequence[int]


def _gradients(function: Callable[..., Value], dy: Value, *xs: Value) -> list[Value]:
    """The gradient of each of a function's arguments. What nothing reads of this is dropped, as the function is."""
    apart = [g.copy(x) for x in xs]  # or a gradient would also flow from one to another that it is computed from
    y = function(*apart)
    return g.gradients(y, apart, g.reshape(dy, y.dims))


def _per_axis(values: PerAxis, rank: int) -> list[int]:
    """A value for each of `rank` spatial axes. ATen lets one value stand for all."""
    return [*values] * rank if len(values) == 1 else [*values]


def _need_fixed(sizes: Sequence[Size], purpose: str) -> None:
    if dims_of(*sizes):
        raise NeedsFixedSize(f"the image is {tuple(sizes)}; {purpose} needs one of a fixed size", dims_of(*sizes))


# Convolution


@rule("convolution")
def convolution(
    call: Call, x: Value, weight: Value, bias: Value | None, stride: PerAxis, padding: PerAxis, dilation: PerAxis,
    transposed: bool, output_padding: PerAxis, groups: int,
) -> Value:  # fmt: skip
    need_one_float_type(x, weight, bias)
    rank = x.ndim - 2
    bias = None if bias is None else widened(bias)
    window = {"strides": _per_axis(stride, rank), "dilation": _per_axis(dilation, rank)}
    if not transposed:
        return g.conv(x, weight, bias, padding=_per_axis(padding, rank), groups=groups, **window)
    cropped = [(both, both - extra) for both, extra in zip(_per_axis(padding, rank), _per_axis(output_padding, rank))]
    return g.deconv(x, deconv_weights(weight, groups), bias, padding=cropped, **window)


@rule("convolution_backward")
def convolution_backward(call: Call, dy: Value, x: Value, weight: Value, bias_dims: Any, *rest: Any) -> list[Value]:
    *window, (_, wants_weight, wants_bias) = rest

    def forward(x: Value, weight: Value, bias: Value | None = None) -> Value:
        return convolution(call, x, weight, bias, *window)

    if wants_weight and wants_bias:  # one kernel gives both
        return _gradients(forward, dy, x, weight, g.fill(call.graph, dy.dims[1:2], 0, x.dtype))
    return [*_gradients(forward, dy, x, weight), dy.sum([0, *range(2, dy.ndim)])]


# Pooling. An image may lack its batch dim.


def _max_axes(
    image: Sequence[Size], kernel: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis, ceil_mode: bool
) -> Sequence[Axis]:
    kernel, stride, padding, dilation = (
        _per_axis(x, len(image)) for x in (kernel, stride or kernel, padding, dilation)
    )
    axes = window_axes(image, kernel, stride, dilation, padding)
    if not ceil_mode:
        return axes
    _need_fixed(image, "ceil_mode")
    return [with_partial_window(axis) for axis in axes]


def _maxima(x: Value, axes: Sequence[Axis], training: bool) -> dict[str, Value]:
    need_one_float_type(x)
    options = {"algorithm": "max", "kernel": [axis.kernel for axis in axes], "training": training}
    return apply_kind(PoolForward, options | window_options(axes), src=with_rank(x, len(axes) + 2))


def _indices_of(winners: Value, axes: Sequence[Axis]) -> Value:
    """Where each window's winning tap lies in its image, counted in row-major order."""
    image = [axis.input for axis in axes]
    _need_fixed(image, "the index of a maximum")
    need(math.prod(image) < EXACT_IN_F32, "the image has 2^24 pixels or more")
    corners = np.zeros((), np.float32)
    for axis in axes:
        corners = corners[..., None] * axis.input + np.arange(axis.output) * axis.stride - axis.before

    def index(tap: e.Expr, corner: e.Expr) -> e.Expr:
        pitch = 1
        for axis in reversed(axes):
            outer_taps = e.floor((tap + 0.5) / axis.kernel)
            corner = corner + (tap - outer_taps * axis.kernel) * (axis.dilation * pitch)
            tap = outer_taps
            pitch *= axis.input
        return corner

    return g.elementwise(index, winners, winners.graph.constant(corners, "f32"), dtype="s64")


def _max_pool(rank: int, call: Call, x: Value, *window: Any) -> list[Value | None]:
    axes = _max_axes(x.dims[-rank:], *window)
    wants_indices = call.results[1] is not None
    outputs = _maxima(x, axes, training=wants_indices)
    return [outputs["dst"], _indices_of(outputs["workspace"], axes) if wants_indices else None]


def max_pool_backward(rank: int, call: Call, dy: Value, x: Value, *window: Any) -> Value:
    """The maxima are found again, which costs less than reading ATen's indices of 8 bytes each."""
    axes = _max_axes(x.dims[-rank:], *window[:5])
    return _gradients(lambda x: _maxima(x, axes, training=False)["dst"], dy, x)[0]


def _average_pool(
    rank: int, call: Call, x: Value, kernel: PerAxis, stride: PerAxis, padding: PerAxis, ceil_mode: bool,
    count_include_pad: bool, divisor_override: int | None,
) -> Value:  # fmt: skip
    need_one_float_type(x)
    images = with_rank(x, rank + 2)
    kernel = _per_axis(kernel, rank)
    if divisor_override is not None:
        axes = _max_axes(x.dims[-rank:], kernel, stride, padding, [1], ceil_mode)
        means = g.pool(widened(images), "avg_include_padding", kernel, **window_options(axes))
        return means * (math.prod(kernel) / divisor_override)
    algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    window = {"strides": _per_axis(stride or kernel, rank), "padding": _per_axis(padding, rank)}
    return g.pool(images, algorithm, kernel, ceil_mode=ceil_mode, **window)


def _average_pool_backward(rank: int, call: Call, dy: Value, x: Value, *window: Any) -> Value:
    return _gradients(lambda x: _average_pool(rank, call, x, *window), dy, x)[0]


def _adaptive_average_pool(rank: int, call: Call, x: Value, sizes: Sequence[int]) -> Value:
    need_one_float_type(x)
    image = x.dims[-rank:]
    _need_fixed([*image, *sizes], "adaptive pooling")
    need(0 not in (*image, *sizes), "an image is empty")
    if all(size % count == 0 for size, count in zip(image, sizes)):
        kernel = [size // count for size, count in zip(image, sizes)]
        return g.pool(with_rank(x, rank + 2), "avg_include_padding", kernel, strides=kernel)
    x = widened(x)
    for axis, count in enumerate(sizes, x.ndim - rank):
        x = _uneven_means(x, axis, count)
    return x


def _uneven_means(x: Value, axis: int, count: int) -> Value:
    """The means of `count` windows that cover an axis, and may overlap and differ in length."""
    size = x.dims[axis]
    starts = np.arange(count) * size // count
    lengths = -(-np.arange(1, count + 1) * size // count) - starts
    taps = np.arange(lengths.max())
    indices = np.where(taps < lengths[:, None], starts[:, None] + taps, -1)  # an index of -1 gathers 0
    sums = g.gather(x, indices, axis).sum(axis + 1)
    return sums / x.graph.constant(lengths.reshape([-1] + [1] * (x.ndim - axis - 1)), x.dtype)


def _adaptive_average_pool_backward(rank: int, call: Call, dy: Value, x: Value) -> Value:
    return _gradients(lambda x: _adaptive_average_pool(rank, call, x, dy.dims[-rank:]), dy, x)[0]


_POOLS: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": max_pool_backward,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_average_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_average_pool_backward,
}
for _name, _build in _POOLS.items():
    for _rank in 2, 3:
        rule(_name.format(_rank))(functools.partial(_build, _rank))
