"""Operations that slide a window over an image. Keyword arguments are those of the descriptor, and `attr`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from primlib.dims import SymbolicSize, dims_of
from primlib.errors import NeedsFixedSize, Unimplemented, check_type
from primlib.graph.ir import Value
from primlib.graph.ops.elementwise import Operand
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.movement import pad
from primlib.graph.ops.shapes import reshape, swap_axes
from primlib.primitives.conv import ConvForward
from primlib.primitives.deconv import DeconvForward
from primlib.primitives.pool import PoolForward
from primlib.primitives.window import Axis, per_axis, window_axes


def conv(x: Operand, weights: Operand, bias: Operand | None = None, **options: Any) -> Value:
    """Convolution: x is (N, IC, ...), and weights are (OC, IC / groups, ...)."""
    return apply_kind(ConvForward, options, src=x, weights=weights, bias=bias)["dst"]


def deconv(x: Operand, weights: Operand, bias: Operand | None = None, **options: Any) -> Value:
    """Transposed convolution. Weights are (OC, IC / groups, ...) as for `conv`, and padding crops the result."""
    return apply_kind(DeconvForward, options, src=x, weights=weights, bias=bias)["dst"]


def deconv_weights(weights: Value, groups: int) -> Value:
    """ONNX's and PyTorch's weights (IC, OC / groups, ...) as `deconv` takes them: (G, OC / G, IC / G, ...)."""
    inputs, *rest = weights.dims
    return swap_axes(reshape(weights, [groups, inputs // groups, *rest]), 1, 2)


def pool(x: Value, algorithm: str, kernel: int | Sequence[int], *, ceil_mode: bool = False, **options: Any) -> Value:
    """The maximum or the average of each window.

    With `ceil_mode`, a last window that overhangs the padding counts too, if it starts before the image ends.
    """
    if ceil_mode:
        return _pool_rounding_up(check_type("x", x, Value), algorithm, kernel, **options)
    return apply_kind(PoolForward, options | {"algorithm": algorithm, "kernel": kernel}, src=x)["dst"]


def _pool_rounding_up(
    x: Value,
    algorithm: str,
    kernel: int | Sequence[int],
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    **options: Any,
) -> Value:
    image = x.dims[2:]
    if any(isinstance(size, SymbolicSize) for size in image):
        raise NeedsFixedSize(f"x has dims {x.dims}; ceil_mode needs an image of a fixed size", dims_of(*image))
    declared = window_axes(image, per_axis("kernel", kernel, len(image)), strides, dilation, padding)
    axes = [with_partial_window(axis) for axis in declared]
    overhangs = [axis.after - own.after for axis, own in zip(axes, declared)]
    if algorithm == "avg_include_padding" and any(overhang > 0 for overhang in overhangs):
        if any(axis.dilation > 1 for axis in axes):
            raise Unimplemented("an average has ceil_mode, padding that counts, and dilation; its divisor is undefined")
        # The declared padding counts in the divisor, and the overhang does not.
        x = pad(x, [0, 0, *((own.before, own.after) for own in declared)])
        algorithm = "avg_exclude_padding"
        axes = [replace(axis, before=0, after=overhang) for axis, overhang in zip(axes, overhangs)]
    return pool(x, algorithm, kernel, **window_options(axes), **options)


def with_partial_window(axis: Axis) -> Axis:
    """The axis, padded for a last partial window. A last window that would start after the image is dropped."""
    overhang = -(axis.before + axis.input + axis.after - axis.extent) % axis.stride
    longer = replace(axis, after=axis.after + overhang)
    last_start = longer.source(longer.output - 1, 0)
    if last_start < axis.input:
        return longer
    return replace(longer, after=longer.after - axis.stride)


def window_options(axes: Sequence[Axis]) -> dict[str, Any]:
    """The keyword arguments that give a window these axes."""
    return {
        "strides": [axis.stride for axis in axes],
        "dilation": [axis.dilation for axis in axes],
        "padding": [(axis.before, axis.after) for axis in axes],
    }
