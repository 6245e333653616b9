"""Padding, cropping, dilation and flips."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from primlib.errors import InvalidArgument, check_int
from primlib.layout import MAX_ELEMENTS, MemoryDesc
from primlib.op import INFERRED, Input, Op, Output
from primlib.primitives.axis import check_axis, infer_copy


@dataclass(frozen=True)
class Pad(Op):
    """Reverses the axes in `flip`, puts `interior` values between neighbours, and then pads, or crops if negative.

    `padding` and `interior` are one int, or one for each dim. A dim's padding may be a (before, after) pair.
    """

    src: MemoryDesc
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    padding: Any = 0
    interior: Any = 0
    flip: Sequence[int] = ()
    value: float = 0.0

    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",)))

    def validate(self) -> None:
        if not isinstance(self.flip, (list, tuple)):
            raise InvalidArgument(f"flip is {self.flip!r}; it must be a list of axes")
        flip = sorted(check_axis(axis, self.src, "flip") for axis in self.flip)
        if len(set(flip)) < len(flip):
            raise InvalidArgument(f"flip is {self.flip}; it may name each axis only once")
        if isinstance(self.value, bool) or not isinstance(self.value, numbers.Real):
            raise InvalidArgument(f"value is {self.value!r}; it must be a number")
        pairs = _each("padding", self.padding, self.src.ndim)
        vars(self).update(
            padding=tuple(_sizes("padding", pair, 2, -MAX_ELEMENTS) for pair in pairs),
            interior=_sizes("interior", self.interior, self.src.ndim, 0),
            flip=tuple(flip),
            value=math.nan if math.isnan(self.value) else float(self.value) + 0.0,  # equal ops must compute the same
        )
        spread = [size + max(0, size - 1) * gap for size, gap in zip(self.src.dims, self.interior)]
        dims = [size + sum(pair) for size, pair in zip(spread, self.padding)]
        if min(dims) < 0:
            raise InvalidArgument(f"padding is {self.padding}; it may crop no more than the {tuple(spread)} there are")
        infer_copy(self, "dst", dims, "src")


def _each(name: str, given: Any, count: int) -> Sequence[Any]:
    if not isinstance(given, (list, tuple)):
        return [given] * count
    if len(given) != count:
        raise InvalidArgument(f"{name} has {len(given)} values in {given}; it needs {count}")
    return given


def _sizes(name: str, given: Any, count: int, low: int) -> tuple[int, ...]:
    return tuple(check_int(name, size, low, MAX_ELEMENTS) for size in _each(name, given, count))
