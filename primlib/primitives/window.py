"""The geometry of a sliding window, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from primlib.dims import upper_bound
from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.primitives.parameters import spread

MAX_STEP = 2**28  # of a kernel, stride, dilation or padding; keeps every coordinate inside a kernel's index type

PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class Axis:
    """One spatial axis."""

    input: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def output(self) -> int:
        return (self.before + self.input + self.after - self.extent) // self.stride + 1

    @property
    def is_padded(self) -> bool:
        """Whether any tap falls outside the input."""
        return self.before > 0 or self.source(self.output - 1, self.kernel - 1) >= self.input

    def source(self, output: Any, tap: Any) -> Any:
        """The input coordinate that `tap` reads for `output`."""
        return output * self.stride + tap * self.dilation - self.before


def per_axis(name: str, value: PerAxis, rank: int) -> tuple[int, ...]:
    return tuple(check_int(name, item, 1, MAX_STEP) for item in spread(name, value, rank, "spatial axes"))


def window_axes(
    inputs: Sequence[Any], kernel: Sequence[int], strides: PerAxis, dilation: PerAxis, padding: Padding, slack: int = 0
) -> tuple[Axis, ...]:
    """Axes with valid parameters. The padding after an axis may be as low as `1 - stride - slack`."""
    rank, axes = len(inputs), []
    steps = zip(per_axis("strides", strides, rank), per_axis("dilation", dilation, rank))
    pairs = spread("padding", padding, rank, "spatial axes, which may be a (before, after) pair")
    for size, taps, (stride, spacing), pair in zip(inputs, kernel, steps, pairs):
        before, after = spread("the padding of an axis", pair, 2, "ends")
        before = check_int("padding before an axis", before, 0, MAX_STEP)
        after = check_int(f"padding after an axis of stride {stride}", after, 1 - stride - slack, MAX_STEP)
        axes.append(Axis(size, taps, stride, spacing, before, after))
    return tuple(axes)


def is_empty(dst: MemoryDesc | None) -> bool:
    return dst is not None and 0 in dst.dims


def check_windows_fit(axes: Sequence[Axis], dst: MemoryDesc | None) -> None:
    """An image that yields no window is taken for a mistake, unless it is empty or an empty `dst` was given."""
    for number, axis in enumerate(axes):
        if upper_bound(axis.output) < (0 if is_empty(dst) or axis.input == 0 else 1):
            raise InvalidArgument(
                f"kernel {tuple(each.kernel for each in axes)} with dilation {axis.dilation} spans {axis.extent} on "
                f"spatial axis {number}; it must fit the input of {axis.input} with padding {(axis.before, axis.after)}"
            )


def window_fields(axes: tuple[Axis, ...]) -> dict[str, Any]:
    """An op's window parameters in their stored form, so that equal problems compare equal."""
    return {
        "axes": axes,
        "strides": tuple(axis.stride for axis in axes),
        "dilation": tuple(axis.dilation for axis in axes),
        "padding": tuple((axis.before, axis.after) for axis in axes),
    }
