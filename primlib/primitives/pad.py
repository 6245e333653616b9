"""Padding, cropping, dilation and flips."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from primlib.dims import upper_bound
from primlib.errors import InvalidArgument, check_int
from primlib.layout import MAX_ELEMENTS, MemoryDesc
from primlib.op import INFERRED, Input, Op, Output
from primlib.primitives.axis import check_axes, infer_copy
from primlib.primitives.parameters import spread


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

    family = "pad"
    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",)))

    def validate(self) -> None:
        pairs = spread("padding", self.padding, self.src.ndim, "dims, which may be a (before, after) pair")
        vars(self).update(
            padding=tuple(
                _sizes("padding", spread("a dim's padding", pair, 2, "ends"), -MAX_ELEMENTS) for pair in pairs
            ),
            interior=_sizes("interior", spread("interior", self.interior, self.src.ndim, "dims"), 0),
            flip=check_axes("flip", self.flip, self.src),
            value=_check_value(self.value),
        )
        dilated = [size + (size and size - 1) * gap for size, gap in zip(self.src.sizes, self.interior)]
        dims = [size + sum(pair) for size, pair in zip(dilated, self.padding)]
        if min(map(upper_bound, dims)) < 0:
            raise InvalidArgument(f"padding is {self.padding}; it may crop no more than the {tuple(dilated)} there are")
        if math.prod(size or 1 for size in dims if isinstance(size, int)) > MAX_ELEMENTS:
            raise InvalidArgument(
                f"padding is {self.padding} and interior is {self.interior}; "
                f"dst would have dims {tuple(dims)}, past the limit of {MAX_ELEMENTS} elements"
            )
        infer_copy(self, "dst", dims, "src")


def _sizes(name: str, sizes: Sequence[Any], low: int) -> tuple[int, ...]:
    return tuple(check_int(name, size, low, MAX_ELEMENTS) for size in sizes)


def _check_value(value: Any) -> float:
    """In f64, which holds every value of every type. There is one NaN and one zero, as equal ops compute the same."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or (isinstance(value, int) and abs(value) > sys.float_info.max):
        raise InvalidArgument(f"value is {value!r}; it must be a number that f64 holds")
    return math.nan if math.isnan(value) else float(value) + 0.0
