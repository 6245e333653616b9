"""Operators that slide over an image: convolutions, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.errors import InvalidArgument, Unimplemented, check_int
from primlib.graph import Value
from primlib.graph.ops.movement import check_axes
from primlib.interop.onnx.operators.table import Context, check_table, layer
from primlib.layout import MemoryDesc
from primlib.primitives.deconv import DeconvForward
from primlib.primitives.resampling import ResamplingForward
from primlib.primitives.window import Axis, window_fields

Sizes = Sequence[int]
AUTO_PAD = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDING: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _axes(x: Value, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str) -> list[Axis]:
    rank = len(kernel)
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    if rank != x.ndim - 2 or len(pads) != 2 * rank or {len(strides), len(dilations)} - {0, rank}:
        raise InvalidArgument(f"the input has dims {x.dims}; kernel {kernel}, strides, dilations and pads must fit it")
    sizes = zip(x.dims[2:], kernel, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
    axes = [Axis(i, k, check_int("a stride", s, 1), d, before, after) for i, k, s, d, before, after in sizes]
    if auto_pad.startswith("SAME"):
        totals = (max(0, (axis.input - 1) // axis.stride * axis.stride + axis.extent - axis.input) for axis in axes)
        return [_split(axis, total, auto_pad) for axis, total in zip(axes, totals)]
    return axes


def _split(axis: Axis, total: int, auto_pad: str) -> Axis:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return replace(axis, before=before, after=total - before)


def _window(axes: Sequence[Axis]) -> dict[str, Any]:
    return {name: value for name, value in window_fields(tuple(axes)).items() if name != "axes"}


def _kernel(weights: Value, kernel_shape: Sizes) -> Sizes:
    if kernel_shape and tuple(kernel_shape) != weights.dims[2:]:
        raise InvalidArgument(f"kernel_shape is {kernel_shape}; the weights have {list(weights.dims[2:])}")
    return weights.dims[2:]


@layer("Conv", auto_pad=AUTO_PAD)
def conv(
    context: Context, x: Value, weights: Value, bias: Value | None = None, *, auto_pad: str = "NOTSET",
    dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Value:  # fmt: skip
    axes = _axes(x, _kernel(weights, kernel_shape), strides, dilations, pads, auto_pad)
    return g.conv(x, weights, bias, groups=group, **_window(axes))


@layer("ConvTranspose", auto_pad=AUTO_PAD)
def conv_transpose(
    context: Context, x: Value, weights: Value, bias: Value | None = None, *, auto_pad: str = "NOTSET",
    dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
    output_padding: Sizes = (), output_shape: Sizes = (),
) -> Value:  # fmt: skip
    (inputs, outputs), kernel = weights.dims[:2], _kernel(weights, kernel_shape)
    axes = _axes(x, kernel, strides, dilations, pads if auto_pad == "NOTSET" else (), "NOTSET")
    shape = output_shape[-len(axes) :] or [axis.input * axis.stride for axis in axes if auto_pad.startswith("SAME")]
    for number, (axis, extra) in enumerate(zip(axes, output_padding or [0] * len(axes), strict=True)):
        if shape:
            total = (axis.input - 1) * axis.stride + extra + axis.extent - shape[number]
            axis = _split(axis, total, auto_pad) if total > 0 else replace(axis, before=0, after=total)
        axes[number] = replace(axis, after=axis.after - extra)
    by_group = weights.reshape([group, inputs // check_int("group", group, 1), outputs, *kernel])
    swapped = by_group.transpose([0, 2, 1, *range(3, by_group.ndim)])
    tensors = {"src": x, "weights": swapped} | ({} if bias is None else {"bias": bias})
    op = DeconvForward(x.desc, swapped.desc, None if bias is None else bias.desc, **_window(axes))
    return g.apply(op, None, **tensors)["dst"]


def _with_ceiling(axis: Axis) -> Axis:
    """Padded for one more, partial window, if that starts before the padding after the image."""
    overhang = -(axis.before + axis.input + axis.after - axis.extent) % axis.stride
    longer = replace(axis, after=axis.after + overhang)
    return (
        longer
        if longer.source(longer.output - 1, 0) < axis.input
        else replace(longer, after=longer.after - axis.stride)
    )


@layer("MaxPool", auto_pad=AUTO_PAD)
def max_pool(
    context: Context, x: Value, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (), storage_order: int = 0,
) -> Value:  # fmt: skip
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    axes = [*map(_with_ceiling, axes)] if ceil_mode and auto_pad == "NOTSET" else axes
    return g.pool(x, "max", kernel_shape, **_window(axes))


@layer("AveragePool", auto_pad=AUTO_PAD)
def average_pool(
    context: Context, x: Value, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (), count_include_pad: int = 0,
) -> Value:  # fmt: skip
    declared = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    axes = [*map(_with_ceiling, declared)] if ceil_mode and auto_pad == "NOTSET" else declared
    if count_include_pad and any(axis.after > own.after for axis, own in zip(axes, declared)):
        if any(axis.dilation > 1 for axis in axes):
            raise Unimplemented(
                "ceil_mode, count_include_pad and dilations meet; ONNX's runtimes differ on the divisor"
            )
        # The declared padding counts, and the overhang does not.
        x, count_include_pad = g.pad(x, [0, 0, *((own.before, own.after) for own in declared)]), 0
        axes = [replace(axis, before=0, after=axis.after - own.after) for axis, own in zip(axes, declared)]
    return g.pool(
        x, "avg_include_padding" if count_include_pad else "avg_exclude_padding", kernel_shape, **_window(axes)
    )


@layer("GlobalAveragePool")
def global_average_pool(context: Context, x: Value) -> Value:
    return x.mean(range(2, x.ndim), keepdims=True)


@layer("GlobalMaxPool")
def global_max_pool(context: Context, x: Value) -> Value:
    return x.max(range(2, x.ndim), keepdims=True)


@layer(
    "Resize", known=[1, 2, 3], mode=("nearest", "linear"), coordinate_transformation_mode=COORDINATES,
    nearest_mode=_ROUNDING, antialias=[0], keep_aspect_ratio_policy=["stretch"],
)  # fmt: skip
def resize(
    context: Context, x: Value, roi: Any = None, scales: Any = None, sizes: Any = None, *, axes: Sizes | None = None,
    mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel", nearest_mode: str = "round_prefer_floor",
    antialias: int = 0, keep_aspect_ratio_policy: str = "stretch", cubic_coeff_a: float = 0, exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Value:  # fmt: skip
    """One axis at a time, by gathers, unless the resampling primitive computes the same."""
    chosen, is_sized = check_axes("axes", axes, x), sizes is not None and sizes.size
    if not is_sized and scales is None:
        raise InvalidArgument("scales and sizes are both missing; one must give the result's dims")
    if mode == "linear" and context.is_whole:
        raise Unimplemented(f"the input is {context.types[0]}; linear resizing needs floats")
    given = dict(zip(chosen, sizes if is_sized else scales, strict=True))
    if not all(0 <= value < math.inf for value in given.values()):
        raise InvalidArgument(
            f"the sizes or scales are {[*map(float, given.values())]}; none may be negative or infinite"
        )
    # A scale such as 0.7 is rounded to f32. Its product is rounded too, or 10 elements would give 6.
    lengths = {
        axis: value.item() if is_sized else float(value * np.float32(x.dims[axis])) for axis, value in given.items()
    }
    dims = tuple(math.floor(lengths.get(axis, size)) for axis, size in enumerate(x.dims))
    is_centred = coordinate_transformation_mode == "half_pixel" and all(length % 1 == 0 for length in lengths.values())
    if mode == "linear" and is_centred and 3 <= x.ndim <= 5 and dims[:2] == x.dims[:2]:
        return g.apply(ResamplingForward(x.desc, MemoryDesc(dims, x.dtype), algorithm="linear"), src=x)["dst"]
    for axis, length in [(axis, length) for axis, length in lengths.items() if length != x.dims[axis]]:
        check_table([dims[axis]])
        places = _places(coordinate_transformation_mode, x.dims[axis], length).clip(0, x.dims[axis] - 1)
        if mode == "nearest":
            x = g.gather(x, _ROUNDING[nearest_mode](places if is_sized else _snapped(places)).astype(int), axis)
        else:
            low, high = (g.gather(x, rounded(places).astype(int), axis) for rounded in (np.floor, np.ceil))
            share = (places % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
            x = g.elementwise(
                lambda low, high, share: low * (1 - share) + high * share, low, high, share, dtype=x.dtype
            )
    return x


def _snapped(places: np.ndarray) -> np.ndarray:
    """A place that misses an element or a midpoint only through the rounding of a scale is put on it."""
    nearest = np.rint(2 * places) / 2
    return np.where(abs(places - nearest) < 2**-22 * (places + 1), nearest, places)


def _places(mode: str, size: int, length: float) -> np.ndarray:
    """Where each output lies among the inputs."""
    outputs = np.arange(math.floor(length))
    if mode == "asymmetric":
        return outputs * size / length
    if len(outputs) <= 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return outputs * 0.0
    if mode == "align_corners":
        return outputs * (size - 1) / (len(outputs) - 1)
    offset = size / 2 * (1 - len(outputs) / length) if mode == "half_pixel_symmetric" else 0
    return offset + (outputs + 0.5) * size / length - 0.5
