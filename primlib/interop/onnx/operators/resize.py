"""Resize. The resampling primitive computes it where it can. Otherwise gathers do, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.dims import Size, SymbolicSize, exact_quotient
from primlib.errors import InvalidArgument, Unimplemented
from primlib.graph import Value
from primlib.graph.ops.maps import EXACT_IN_F32
from primlib.graph.ops.shapes import check_axes
from primlib.interop.onnx.operators.table import Context, check_table, layer
from primlib.interop.onnx.operators.windows import Sizes
from primlib.layout import MemoryDesc
from primlib.primitives.resampling import ResamplingForward

CROPPING = "tf_crop_and_resize"
COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", CROPPING)
_ROUNDING: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@layer(
    "Resize", host_inputs=[1, 2, 3], mode=("nearest", "linear", "cubic"), coordinate_transformation_mode=COORDINATES,
    nearest_mode=_ROUNDING, keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)  # fmt: skip
def resize(
    context: Context, x: Value, roi: Any = None, scales: Any = None, sizes: Any = None, *, axes: Sizes | None = None,
    mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel", nearest_mode: str = "round_prefer_floor",
    antialias: int = 0, keep_aspect_ratio_policy: str = "stretch", cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0, extrapolation_value: float = 0,
) -> Value:  # fmt: skip
    coordinates = coordinate_transformation_mode
    chosen = check_axes("axes", axes, x)
    is_sized = sizes is not None and sizes.size > 0
    if not is_sized and scales is None:
        raise InvalidArgument("scales and sizes are both missing; one must give the result's dims")
    if mode != "nearest" and context.has_integers:
        raise Unimplemented(f"the input is {context.types[0]}; {mode} resizing needs floats")
    lengths = _lengths(context, x, dict(zip(chosen, (sizes if is_sized else scales).tolist(), strict=True)), is_sized)
    counts = {axis: math.floor(length) if isinstance(length, float) else length for axis, length in lengths.items()}
    if is_sized and keep_aspect_ratio_policy != "stretch":
        lengths = _in_proportion(context, x, lengths, min if keep_aspect_ratio_policy == "not_larger" else max)
        counts = {axis: math.floor(length + 0.5) for axis, length in lengths.items()}
    dims = tuple(counts.get(axis, size) for axis, size in enumerate(x.dims))

    is_plain = mode == "linear" and coordinates == "half_pixel" and lengths == counts and not antialias
    if is_plain and 3 <= x.ndim <= 5 and dims[:2] == x.dims[:2]:
        return g.apply(ResamplingForward(x.desc, MemoryDesc(dims, x.dtype), algorithm="linear"), src=x)["dst"]
    crops = _crops(roi, chosen) if coordinates == CROPPING else {}
    outsides = []
    for axis, length in lengths.items():
        crop = crops.get(axis, (0.0, 1.0))
        if length == x.dims[axis] and crop == (0, 1):
            continue
        factor = exact_quotient(length, x.dims[axis]) if isinstance(length, SymbolicSize) else None
        if mode == "nearest" and isinstance(factor, int) and _repeats(coordinates, nearest_mode):
            x = _repeated(x, factor, axis)
            continue
        size = context.assume.fixed(x.dims[axis])
        check_table([context.assume.fixed(dims[axis])])
        places = _places(coordinates, size, length, dims[axis], crop)
        if mode == "nearest":
            inside = places.clip(0, size - 1)
            x = g.gather(x, _ROUNDING[nearest_mode](inside if is_sized else _snapped(inside)).astype(int), axis)
        elif mode == "linear" and not antialias:
            x = _interpolated(x, places.clip(0, size - 1), axis)
        else:
            stretch = max(1, size / length) if antialias and length else 1
            x = _filtered(x, axis, *_taps(places, size, mode, stretch, cubic_coeff_a, bool(exclude_outside)))
        if crop != (0, 1):
            outsides.append(_along((places < 0) | (places > size - 1), axis, x))
    for is_outside in outsides:
        x = g.where(is_outside, extrapolation_value, x)
    return x


def _crops(roi: Any, axes: Sizes) -> dict[int, tuple[float, float]]:
    """Where the result starts and ends along each axis, as shares of the input."""
    if roi is None or roi.size != 2 * len(axes):
        raise InvalidArgument(f"roi is {roi}; {CROPPING} needs a start and an end for each of {len(axes)} axes")
    return dict(zip(axes, zip(*roi.reshape(2, -1).tolist())))


def _in_proportion(context: Context, x: Value, lengths: dict[int, Any], choose: Callable[..., Any]) -> dict[int, Any]:
    """The lengths that the least or the greatest of the axes' scales gives to all of them."""
    sizes = {axis: context.assume.fixed(x.dims[axis]) for axis in lengths}
    scale = choose(Fraction(context.assume.fixed(length), sizes[axis]) for axis, length in lengths.items())
    return {axis: float(scale * size) for axis, size in sizes.items()}


def _lengths(context: Context, x: Value, given: dict[int, Any], is_sized: bool) -> dict[int, Any]:
    """The new length of each resized axis, from its size or its scale. A scale may give a fraction."""
    numbers = [context.assume.value(value) if is_sized else value for value in given.values()]
    if not all(0 <= number < math.inf for number in numbers):
        raise InvalidArgument(f"the sizes or scales are {numbers}; none may be negative or infinite")
    return given if is_sized else {axis: _scaled(context, x.dims[axis], scale) for axis, scale in given.items()}


def _scaled(context: Context, size: Size, scale: float) -> Any:
    if isinstance(size, SymbolicSize) and scale.is_integer():
        return size * int(scale)
    if isinstance(size, SymbolicSize) and 0 < scale < 1:
        # If a scale is this near to 1 / divisor, its rounded product with a multiple of the divisor is the quotient.
        divisor = round(1 / scale)
        quotient = exact_quotient(size, divisor)
        if quotient is not None and abs(scale * divisor - 1) < 2**-25 and context.assume.at_most(size, EXACT_IN_F32):
            return quotient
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
    share = _along(places % 1, axis, x)
    return g.elementwise(lambda low, high, share: low * (1 - share) + high * share, low, high, share, dtype=x.dtype)


def _along(values: np.ndarray, axis: int, x: Value) -> np.ndarray:
    """The values, with dims that broadcast along this axis of x."""
    return values.reshape(-1, *[1] * (x.ndim - axis - 1))


def cubic_weight(distance: Any, a: float, where: Callable[..., Any] = np.where) -> Any:
    """Keys's cubic filter at a distance of at least 0. With `expr.where` it takes a formula."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _taps(
    places: np.ndarray, size: int, mode: str, stretch: float, a: float, excludes_outside: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each place a row of the inputs that a filter covers, and a row of their weights. `stretch` widens it."""
    reach = math.ceil((2 if mode == "cubic" else 1) * stretch)
    check_table([len(places), 2 * reach])
    inputs = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    distances = abs(inputs - places[:, None]) / stretch
    weights = cubic_weight(distances, a) if mode == "cubic" else np.maximum(0, 1 - distances)
    if excludes_outside:
        weights = np.where((inputs < 0) | (inputs >= size), 0, weights)
    totals = weights.sum(1, keepdims=True)
    return inputs.clip(0, size - 1).astype(int), weights / np.where(totals == 0, 1, totals)


def _filtered(x: Value, axis: int, inputs: np.ndarray, weights: np.ndarray) -> Value:
    """Each result along an axis is the sum of a row of `inputs` times a row of `weights`."""
    taken = g.gather(x, inputs, axis)
    spread = weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    return (taken * spread).sum(axis + 1).astype(x.dtype)


def _snapped(places: np.ndarray) -> np.ndarray:
    """A place that misses an element or a midpoint only through the rounding of a scale is put on it."""
    nearest = np.rint(2 * places) / 2
    return np.where(abs(places - nearest) < 2**-22 * (places + 1), nearest, places)


def _places(mode: str, size: int, length: float, count: int, crop: tuple[float, float]) -> np.ndarray:
    """Where each of `count` outputs lies among `size` inputs. `length` is the count before it was rounded."""
    outputs = np.arange(count)
    if mode == CROPPING:
        start, end = crop
        shares = start + outputs * (end - start) / (count - 1) if count > 1 else outputs + (start + end) / 2
        return shares * (size - 1)
    if mode == "asymmetric":
        return outputs * size / length
    if len(outputs) <= 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return outputs * 0.0
    if mode == "align_corners":
        return outputs * (size - 1) / (len(outputs) - 1)
    offset = size / 2 * (1 - len(outputs) / length) if mode == "half_pixel_symmetric" else 0
    return offset + (outputs + 0.5) * size / length - 0.5
