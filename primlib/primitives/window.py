"""The geometry of a sliding window, which convolution and pooling share. A tap is one position within the window."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from primlib.dims import Size, upper_bound
from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.primitives.parameters import spread

MAX_STEP = 2**28  # of a kernel, stride, dilation or padding; keeps every coordinate inside a kernel's index type

PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class Axis:
    """How a window of `kernel` taps slides along one spatial axis of `input` elements, padded `before` and `after`."""

    input: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        """The number of elements from a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def output(self) -> int:
        """The number of windows."""
        return (self.before + self.input + self.after - self.extent) // self.stride + 1

    @property
    def is_padded(self) -> bool:
        """Whether any tap falls outside the input."""
        return self.before > 0 or self.source(self.output - 1, self.kernel - 1) >= self.input

    def source(self, output: Any, tap: Any) -> Any:
        """Return the input coordinate that `tap` reads for `output`."""
        return output * self.stride + tap * self.dilation - self.before


def per_axis(name: str, value: PerAxis, rank: int) -> tuple[int, ...]:
    """Return a positive parameter for each of `rank` spatial axes, from as many or from one."""
    return tuple(check_int(name, item, 1, MAX_STEP) for item in spread(name, value, rank, "spatial axes"))


def window_axes(
    inputs: Sequence[Any], kernel: Sequence[int], strides: PerAxis, dilation: PerAxis, padding: Padding, slack: int = 0
) -> tuple[Axis, ...]:
    """Check a window's parameters, and return its axes. The padding after an axis may be `1 - stride - slack`."""
    rank = len(inputs)
    steps = per_axis("strides", strides, rank)
    spacings = per_axis("dilation", dilation, rank)
    pairs = spread("padding", padding, rank, "spatial axes, which may be a (before, after) pair")
    axes = []
    for size, taps, stride, spacing, pair in zip(inputs, kernel, steps, spacings, pairs):
        before, after = spread("the padding of an axis", pair, 2, "ends")
        before = check_int("padding before an axis", before, 0, MAX_STEP)
        after = check_int(f"padding after an axis of stride {stride}", after, 1 - stride - slack, MAX_STEP)
        axes.append(Axis(size, taps, stride, spacing, before, after))
    return tuple(axes)


def is_too_small(output: Size, axis: Axis, dst: MemoryDesc | None) -> bool:
    """Return whether an output size is a mistake. 0 is one, unless the input is empty or an empty `dst` was given."""
    may_be_empty = axis.input == 0 or (dst is not None and 0 in dst.dims)
    return upper_bound(output) < (0 if may_be_empty else 1)


def check_windows_fit(axes: Sequence[Axis], dst: MemoryDesc | None) -> None:
    for number, axis in enumerate(axes):
        if is_too_small(axis.output, axis, dst):
            raise InvalidArgument(
                f"kernel {tuple(each.kernel for each in axes)} with dilation {axis.dilation} spans {axis.extent} on "
                f"spatial axis {number}; it must fit the input of {axis.input} with padding {(axis.before, axis.after)}"
            )


def window_fields(axes: tuple[Axis, ...]) -> dict[str, Any]:
    """Return an op's window parameters in their stored form, so that equal problems compare equal."""
    return {
        "axes": axes,
        "strides": tuple(axis.stride for axis in axes),
        "dilation": tuple(axis.dilation for axis in axes),
        "padding": tuple((axis.before, axis.after) for axis in axes),
    }
