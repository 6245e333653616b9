"""What dropout and stochastic rounding do with uniform random numbers."""

from __future__ import annotations

from dataclasses import dataclass

from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_float, check_type
from primlib.expr import Expr, Value
from primlib.layout import MemoryDesc

UNIFORM_BITS = 24  # of the numbers that they draw, which is all that an f32 holds
STATE = MemoryDesc((2,), "s64")  # the seed and the offset
PROBABILITY = MemoryDesc((1,))
ROUNDING_MODES = ("nearest", "stochastic")
ROUNDING_SEQUENCE = 1  # dropout's is 0, so the two draw other numbers even from one state
MAX_ROUNDED_BITS = 16  # of an output that is rounded stochastically, from an f32


@dataclass(frozen=True)
class FusedDropout:
    """Each element of the result becomes 0 with a probability p, and the others are divided by 1 - p.

    `execute` takes p as `dropout_probability`, and (seed, offset) as `dropout_state`. With `mask`, it also takes the
    output `dropout_mask`, a u8 in the layout of dst that is 1 where an element was kept.
    """

    mask: bool = False

    def __post_init__(self) -> None:
        check_type("mask", self.mask, bool)


def mask_like(dst: MemoryDesc) -> MemoryDesc:
    """The descriptor of the dropout mask of `dst`."""
    return MemoryDesc(dst.dims, "u8").like(dst)


def check_probability(name: str, number: float) -> float:
    if not 0 <= check_float(name, number) <= 1:
        raise InvalidArgument(f"{name} is {number!r}; a probability must be from 0 to 1")
    return float(number)


def is_kept(value: Expr, probability: Value) -> Expr:
    """Whether dropout keeps the element that drew this uniform value."""
    return value >= probability


def dropped(value: Expr, mask: Expr, probability: Value) -> Expr:
    """The value after dropout."""
    if isinstance(probability, Expr):
        return e.where(mask, value * (1 / (1 - probability)), 0)
    return e.where(mask, value * (1 / (1 - probability) if probability < 1 else 0), 0)


def dropped_in_f32(value: Expr, mask: Expr, probability: Expr) -> Expr:
    """As `dropped`, with each rounding of an f32 kernel spelled out, so that later post-ops agree on any engine."""
    scale = e.call("to_f32", 1 / e.call("to_f32", 1 - probability))
    return e.where(mask, e.call("to_f32", value * scale), 0)


def rounded_stochastically(uniform: Expr, x: Expr, dtype: str) -> Expr:
    """One of the two values of `dtype` around the f32 x. The nearer one is the likelier, so that the mean is x.

    Every step is exact. A value beyond the type's range stays as it is, for the store to convert as usual.
    """
    if not DTYPES[dtype].is_float:
        return e.where(x < 0, -_whole(-x, uniform), _whole(x, uniform))
    import ml_dtypes  # too slow to load with the package

    facts = ml_dtypes.finfo(DTYPES[dtype].numpy)
    steps = 2.0**facts.nmant  # the values from one power of 2 up to the next
    power = e.maximum(e.call("binade", x), float(facts.smallest_normal))
    magnitude = _whole(abs(x) / power * steps, uniform) * (1 / steps) * power
    is_in_range = (abs(x) < DTYPES[dtype].highest) & e.not_equal(x, 0)
    return e.where(is_in_range, e.where(x < 0, -magnitude, magnitude), x)


def _whole(magnitude: Expr, uniform: Expr) -> Expr:
    """The magnitude, rounded up with the probability of its fraction, and else down."""
    below = e.floor(magnitude)
    return below + (uniform < magnitude - below)
