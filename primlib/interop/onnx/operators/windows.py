"""Operators that slide over an image: convolutions, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.dims import Size, SymbolicSize, exact_quotient
from primlib.errors import InvalidArgument, Unimplemented, check_int
from primlib.graph import Value
from primlib.graph.ops.shapes import check_axes
from primlib.graph.ops.windows import deconv_weights, window_options
from primlib.interop.onnx.operators.table import Context, check_table, layer
from primlib.layout import MemoryDesc
from primlib.primitives.resampling import ResamplingForward
from primlib.primitives.window import Axis

Sizes = Sequence[int]
AUTO_PAD = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDING: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _axes(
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
    axes = _axes(context, x, _kernel(weights, kernel_shape), strides, dilations, pads, auto_pad)
    return g.conv(x, weights, bias, groups=group, **window_options(axes))


@layer("ConvTranspose", auto_pad=AUTO_PAD)
def conv_transpose(
    context: Context, x: Value, weights: Value, bias: Value | None = None, *, auto_pad: str = "NOTSET",
    dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
    output_padding: Sizes = (), output_shape: Sizes = (),
) -> Value:  # fmt: skip
    kernel = _kernel(weights, kernel_shape)
    axes = _axes(context, x, kernel, strides, dilations, pads if auto_pad == "NOTSET" else (), "NOTSET")
    image = output_shape[-len(axes) :]
    if not image and auto_pad.startswith("SAME"):
        image = [axis.input * axis.stride for axis in axes]
    for number, (axis, extra) in enumerate(zip(axes, output_padding or [0] * len(axes), strict=True)):
        if image:
            cropped = context.assume.fixed((axis.input - 1) * axis.stride + extra + axis.extent - image[number])
            axis = _with_padding(axis, cropped, auto_pad) if cropped > 0 else replace(axis, before=0, after=cropped)
        axes[number] = replace(axis, after=axis.after - extra)
    return g.deconv(x, deconv_weights(weights, check_int("group", group, 1)), bias, **window_options(axes))


@layer("MaxPool", auto_pad=AUTO_PAD)
def max_pool(
    context: Context, x: Value, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (), storage_order: int = 0,
) -> Value:  # fmt: skip
    axes = _axes(context, x, kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    return g.pool(x, "max", kernel_shape, ceil_mode=rounds_up, **window_options(axes))


@layer("AveragePool", auto_pad=AUTO_PAD)
def average_pool(
    context: Context, x: Value, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (), count_include_pad: int = 0,
) -> Value:  # fmt: skip
    axes = _axes(context, x, kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    return g.pool(x, algorithm, kernel_shape, ceil_mode=rounds_up, **window_options(axes))


@layer("GlobalAveragePool")
def global_average_pool(context: Context, x: Value) -> Value:
    return x.mean(range(2, x.ndim), keepdims=True)


@layer("GlobalMaxPool")
def global_max_pool(context: Context, x: Value) -> Value:
    return x.max(range(2, x.ndim), keepdims=True)


@layer(
    "Resize", host_inputs=[1, 2, 3], mode=("nearest", "linear"), coordinate_transformation_mode=COORDINATES,
    nearest_mode=_ROUNDING, antialias=[0], keep_aspect_ratio_policy=["stretch"],
)  # fmt: skip
def resize(
    context: Context, x: Value, roi: Any = None, scales: Any = None, sizes: Any = None, *, axes: Sizes | None = None,
    mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel", nearest_mode: str = "round_prefer_floor",
    antialias: int = 0, keep_aspect_ratio_policy: str = "stretch", cubic_coeff_a: float = 0, exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Value:  # fmt: skip
    """The resampling primitive resizes x if it computes the same. Otherwise gathers do, one axis at a time."""
    chosen = check_axes("axes", axes, x)
    is_sized = sizes is not None and sizes.size > 0
    if not is_sized and scales is None:
        raise InvalidArgument("scales and sizes are both missing; one must give the result's dims")
    if mode == "linear" and context.has_integers:
        raise Unimplemented(f"the input is {context.types[0]}; linear resizing needs floats")
    lengths = _lengths(context, x, dict(zip(chosen, (sizes if is_sized else scales).tolist(), strict=True)), is_sized)
    dims = tuple(lengths.get(axis, size) // 1 for axis, size in enumerate(x.dims))
    dims = tuple(int(size) if isinstance(size, float) else size for size in dims)

    is_centred = coordinate_transformation_mode == "half_pixel" and all(length % 1 == 0 for length in lengths.values())
    if mode == "linear" and is_centred and 3 <= x.ndim <= 5 and dims[:2] == x.dims[:2]:
        return g.apply(ResamplingForward(x.desc, MemoryDesc(dims, x.dtype), algorithm="linear"), src=x)["dst"]
    for axis, length in lengths.items():
        if length == x.dims[axis]:
            continue
        factor = exact_quotient(dims[axis], x.dims[axis]) if isinstance(length, SymbolicSize) else None
        if mode == "nearest" and isinstance(factor, int) and _repeats(coordinate_transformation_mode, nearest_mode):
            x = _repeated(x, factor, axis)
            continue
        size = context.assume.fixed(x.dims[axis])
        check_table([context.assume.fixed(dims[axis])])
        places = _places(coordinate_transformation_mode, size, length).clip(0, size - 1)
        if mode == "nearest":
            nearest = _ROUNDING[nearest_mode](places if is_sized else _snapped(places))
            x = g.gather(x, nearest.astype(int), axis)
        else:
            x = _interpolated(x, places, axis)
    return x


def _lengths(context: Context, x: Value, given: dict[int, Any], is_sized: bool) -> dict[int, Any]:
    """The new length of each resized axis, from its size or its scale. A scale may give a fraction."""
    numbers = [context.assume.value(value) if is_sized else value for value in given.values()]
    if not all(0 <= number < math.inf for number in numbers):
        raise InvalidArgument(f"the sizes or scales are {numbers}; none may be negative or infinite")
    return given if is_sized else {axis: _scaled(context, x.dims[axis], scale) for axis, scale in given.items()}


def _scaled(context: Context, size: Size, scale: float) -> Any:
    if isinstance(size, SymbolicSize) and scale.is_integer():
        return size * int(scale)
    # A scale such as 0.7 is rounded to f32. Its product is rounded too, or 10 elements would give 6.
    return float(np.float32(scale) * np.float32(context.assume.fixed(size)))


def _repeats(coordinates: str, rounding: str) -> bool:
    """Whether nearest resizing by a whole factor repeats each element that many times."""
    if coordinates == "asymmetric":
        return rounding == "floor"
    return "half_pixel" in coordinates and rounding.startswith("round")


def _repeated(x: Value, count: int, axis: int) -> Value:
    """x with each element `count` times in a row along an axis."""
    before, size, after = x.dims[:axis], x.dims[axis], x.dims[axis + 1 :]
    copies = g.broadcast(x.reshape([*before, size, 1, *after]), [*before, size, count, *after])
    return copies.reshape([*before, size * count, *after])


def _interpolated(x: Value, places: np.ndarray, axis: int) -> Value:
    """The values of x at fractional `places` along an axis, each a linear blend of its two neighbours."""
    low = g.gather(x, np.floor(places).astype(int), axis)
    high = g.gather(x, np.ceil(places).astype(int), axis)
    share = (places % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
    return g.elementwise(lambda low, high, share: low * (1 - share) + high * share, low, high, share, dtype=x.dtype)


def _snapped(places: np.ndarray) -> np.ndarray:
    """A place that misses an element or a midpoint only through the rounding of a scale is put on it."""
    nearest = np.rint(2 * places) / 2
    return np.where(abs(places - nearest) < 2**-22 * (places + 1), nearest, places)


def _places(mode: str, size: int, length: float) -> np.ndarray:
    """Where each of the `length` outputs lies among the `size` inputs, under a coordinate transformation `mode`."""
    outputs = np.arange(math.floor(length))
    if mode == "asymmetric":
        return outputs * size / length
    if len(outputs) <= 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return outputs * 0.0
    if mode == "align_corners":
        return outputs * (size - 1) / (len(outputs) - 1)
    offset = size / 2 * (1 - len(outputs) / length) if mode == "half_pixel_symmetric" else 0
    return offset + (outputs + 0.5) * size / length - 0.5
