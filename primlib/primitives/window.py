"""The geometry of a sliding window, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from primlib.errors import InvalidArgument, check_int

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
    return tuple(check_int(name, item, 1, MAX_STEP) for item in _spread(name, value, rank))


def window_axes(
    inputs: Sequence[int], kernel: Sequence[int], strides: PerAxis, dilation: PerAxis, padding: Padding, slack: int = 0
) -> tuple[Axis, ...]:
    """Validated axes. The padding after an axis may be as low as `1 - stride - slack`."""
    rank = len(inputs)
    if isinstance(padding, (list, tuple)) and len(padding) != rank:
        raise InvalidArgument(f"padding is {padding!r}; it needs one integer or pair for each of {rank} spatial axes")
    axes: list[Axis] = []
    steps = zip(per_axis("strides", strides, rank), per_axis("dilation", dilation, rank))
    for size, taps, (stride, spacing), pads in zip(inputs, kernel, steps, _spread("padding", padding, rank)):
        before, after = _spread("a (before, after) pair of padding", pads, 2)
        before = check_int("padding before an axis", before, 0, MAX_STEP)
        after = check_int(f"padding after an axis of stride {stride}", after, 1 - stride - slack, MAX_STEP)
        axis = Axis(size, taps, stride, spacing, before, after)
        if axis.output < min(1, size):
            raise InvalidArgument(
                f"kernel {tuple(kernel)} spans {axis.extent} on spatial axis {len(axes)}; "
                f"it must fit the input of {size} with padding {(before, after)}"
            )
        axes.append(axis)
    return tuple(axes)


def window_fields(axes: tuple[Axis, ...]) -> dict[str, Any]:
    """An op's window parameters in their stored form, so that equal problems compare equal."""
    return {
        "axes": axes,
        "strides": tuple(axis.stride for axis in axes),
        "dilation": tuple(axis.dilation for axis in axes),
        "padding": tuple((axis.before, axis.after) for axis in axes),
    }


def _spread(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, (list, tuple)):
        return [value] * count
    if len(value) != count:
        raise InvalidArgument(f"{name} is {value!r}; it must be one integer, or a sequence of {count}")
    return value
