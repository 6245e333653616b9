"""Operators that slide over an image: convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import primlib.graph as g
from primlib.errors import InvalidArgument, check_int
from primlib.graph import Value
from primlib.graph.ops.windows import deconv_weights, window_options, with_partial_window
from primlib.interop.onnx.operators.table import Context, as_wide_float, layer
from primlib.primitives.window import Axis

Sizes = Sequence[int]
AUTO_PAD = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_axes_of(
    context: Context, x: Value, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
) -> list[Axis]:
    """The window's spatial axes, from ONNX's attributes. An empty attribute has its default."""
    rank = len(kernel)
    strides = strides or [1] * rank
    dilations = dilations or [1] * rank
    if not pads or auto_pad != "NOTSET":
        pads = [0] * 2 * rank
    if not rank == x.ndim - 2 == len(strides) == len(dilations) or len(pads) != 2 * rank:
        raise InvalidArgument(f"the input has dims {x.dims}; kernel {kernel}, strides, dilations and pads must fit it")
    axes = []
    for i in range(rank):
        stride = check_int("a stride", strides[i], 1)
        axis = Axis(x.dims[2 + i], kernel[i], stride, dilations[i], before=pads[i], after=pads[rank + i])
        if auto_pad.startswith("SAME"):
            last_start = (axis.input - 1) // stride * stride
            axis = _with_padding(axis, max(0, context.assume.fixed(last_start + axis.extent - axis.input)), auto_pad)
        axes.append(axis)
    return axes


def _with_padding(axis: Axis, total: int, auto_pad: str) -> Axis:
    """The axis with `total` padding shared between its ends. SAME_UPPER puts an odd element after the image."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return replace(axis, before=before, after=total - before)


def _kernel(weights: Value, kernel_shape: Sizes) -> Sizes:
    if kernel_shape and tuple(kernel_shape) != weights.dims[2:]:
        raise InvalidArgument(f"kernel_shape is {kernel_shape}; the weights have {list(weights.dims[2:])}")
    return weights.dims[2:]


@layer("Conv", auto_pad=AUTO_PAD)
def conv(
    context: Context, x: Value, weights: Value, bias: Value | None = None, *, auto_pad: str = "NOTSET",
    dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Value:  # fmt: skip
    axes = window_axes_of(context, x, _kernel(weights, kernel_shape), strides, dilations, pads, auto_pad)
    return g.conv(x, weights, bias, groups=group, **window_options(axes))


@layer("ConvTranspose", auto_pad=AUTO_PAD)
def conv_transpose(
    context: Context, x: Value, weights: Value, bias: Value | None = None, *, auto_pad: str = "NOTSET",
    dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
    output_padding: Sizes = (), output_shape: Sizes = (),
) -> Value:  # fmt: skip
    kernel = _kernel(weights, kernel_shape)
    axes = window_axes_of(context, x, kernel, strides, dilations, pads if auto_pad == "NOTSET" else (), "NOTSET")
    image = output_shape[-len(axes) :]
    if not image and auto_pad.startswith("SAME"):
        image = [axis.input * axis.stride for axis in axes]
    for number, (axis, extra) in enumerate(zip(axes, output_padding or [0] * len(axes), strict=True)):
        if image:
            cropped = context.assume.fixed((axis.input - 1) * axis.stride + extra + axis.extent - image[number])
            axis = _with_padding(axis, cropped, auto_pad) if cropped > 0 else replace(axis, before=0, after=cropped)
        axes[number] = replace(axis, after=axis.after - extra)
    return g.deconv(x, deconv_weights(weights, check_int("group", group, 1)), bias, **window_options(axes))


def max_pool(x: Value, axes: Sequence[Axis], rounds_up: bool) -> Value:
    """The first result of MaxPool, which patches.py enters in the table."""
    return g.pool(x, "max", [axis.kernel for axis in axes], ceil_mode=rounds_up, **window_options(axes))


@layer("AveragePool", auto_pad=AUTO_PAD)
def average_pool(
    context: Context, x: Value, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (), count_include_pad: int = 0,
) -> Value:  # fmt: skip
    axes = window_axes_of(context, x, kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    return g.pool(x, algorithm, kernel_shape, ceil_mode=rounds_up, **window_options(axes))


@layer("GlobalAveragePool")
def global_average_pool(context: Context, x: Value) -> Value:
    return x.mean(range(2, x.ndim), keepdims=True)


@layer("GlobalMaxPool")
def global_max_pool(context: Context, x: Value) -> Value:
    return x.max(range(2, x.ndim), keepdims=True)


@layer("LpPool", auto_pad=AUTO_PAD)
def norm_pool(
    context: Context, x: Value, *, kernel_shape: Sizes, p: int = 2, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Value:  # fmt: skip
    axes = window_axes_of(context, x, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and auto_pad == "NOTSET":
        axes = [with_partial_window(axis) for axis in axes]
    means = g.pool(_powers(x, p), "avg_include_padding", kernel_shape, **window_options(axes))
    return g.pow(means * math.prod(kernel_shape), 1 / p)


@layer("GlobalLpPool")
def global_norm_pool(context: Context, x: Value, *, p: int = 2) -> Value:
    return g.pow(_powers(x, p).sum(range(2, x.ndim), keepdims=True), 1 / p)


def _powers(x: Value, p: int) -> Value:
    """|x| to the power p, in at least 32 bits."""
    return g.pow(abs(as_wide_float(x)), check_int("p", p, 1))
