"""Padding, cropping, dilation and flips."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from primlib.dims import Size, upper_bound
from primlib.errors import InvalidArgument, check_int
from primlib.layout import MAX_ELEMENTS, MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.axis import check_axes, infer_copy
from primlib.primitives.parameters import spread


@dataclass(frozen=True)
class Pad(Op):
    """dst is src with the axes in `flip` reversed, `interior` copies of `value` between neighbours, and `padding`.

    A negative padding crops.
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
    takes_s64 = True
    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",)))

    def validate(self) -> Changes:
        pairs = spread("padding", self.padding, self.src.ndim, "dims, which may be a (before, after) pair")
        padding = tuple(_sizes("padding", spread("a dim's padding", pair, 2, "ends"), -MAX_ELEMENTS) for pair in pairs)
        interior = _sizes("interior", spread("interior", self.interior, self.src.ndim, "dims"), 0)
        flip = check_axes("flip", self.flip, self.src)
        value = _check_value(self.value)
        loses_digits = isinstance(self.value, numbers.Integral) and int(self.value) != min(value, 2**63 - 1)
        if loses_digits and self.src.dtype == "s64":
            raise InvalidArgument(f"value is {self.value}; it must be a number that f64 holds exactly")
        dilated = [_dilated(size, gap) for size, gap in zip(self.src.sizes, interior)]
        dims = [size + before + after for size, (before, after) in zip(dilated, padding)]
        if any(upper_bound(size) < 0 for size in dims):
            raise InvalidArgument(f"padding is {padding}; it may crop no more than the {tuple(dilated)} there are")
        if math.prod(max(1, size) for size in dims if isinstance(size, int)) > MAX_ELEMENTS:
            raise InvalidArgument(
                f"padding is {padding} and interior is {interior}; "
                f"dst would have dims {tuple(dims)}, past the limit of {MAX_ELEMENTS} elements"
            )
        infer_copy(self, "dst", dims, "src")
        return {"padding": padding, "interior": interior, "flip": flip, "value": value}


def _dilated(size: Size, gap: int) -> Size:
    """Return the size with `gap` values between neighbours. A symbolic size is taken not to be 0."""
    return 0 if size == 0 else size + (size - 1) * gap


def _sizes(name: str, sizes: Sequence[Any], low: int) -> tuple[int, ...]:
    return tuple(check_int(name, size, low, MAX_ELEMENTS) for size in sizes)


def _check_value(value: Any) -> float:
    """Return the value in f64, which holds those of every type, with one NaN and one zero so that equal ops agree."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or (isinstance(value, int) and abs(value) > sys.float_info.max):
        raise InvalidArgument(f"value is {value!r}; it must be a number that f64 holds")
    return math.nan if math.isnan(value) else float(value) + 0.0
