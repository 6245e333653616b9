"""Random numbers from Philox4x32-10, a counter-based generator."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field

from primlib import expr as e
from primlib.attr import ADDED_LATER
from primlib.errors import InvalidArgument, check_choice, check_int
from primlib.layout import MemoryDesc
from primlib.op import Changes, Input, Op, Output
from primlib.primitives.axis import infer_copy

ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
# How many random bits a value of each type gets: few enough that it never rounds up to 1.
BITS = {"f64": 32, "f32": 24, "f16": 11, "bf16": 8, "f8_e4m3": 4, "f8_e5m2": 3}
DISTRIBUTIONS = ("uniform", "normal")


@dataclass(frozen=True)
class Random(Op):
    """dst gets values that are uniform in [0, 1), or normal with mean 0 and variance 1.

    `state` holds (seed, step) as two s32 or two s64. `next_state`, which may be the same memory, gets (seed, step + 1).
    Uniform element i in row-major order is the top bits of word i % 4 of one block. That block's key is (low half of
    seed, high half of seed + sequence), and its counter is the low and high halves of i // 4 and then of step. The high
    half of an s32 is 0. Normal elements 2j and 2j + 1 are `box_muller` of the same two uniform ones.

    `bits` sets how many top bits are used. With it, dst may have any type, for post-ops that make a mask or integers.
    """

    state: MemoryDesc
    dst: MemoryDesc
    next_state: MemoryDesc | None = None
    _: KW_ONLY
    sequence: int = 0
    distribution: str = field(default="uniform", metadata=ADDED_LATER)
    bits: int | None = field(default=None, metadata=ADDED_LATER)

    family = "random"
    arguments = (Input("state"), Output("dst"), Output("next_state", optional=True, in_place="state"))
    takes_post_ops = True
    takes_s64 = True

    def validate(self) -> Changes:
        sequence = check_int("sequence", self.sequence, 0, 2**32 - 1)
        check_choice("distribution", self.distribution, DISTRIBUTIONS)
        check_state(self.state)
        if self.bits is None or self.dst.dtype == "s64":
            self.check_floats("dst")
        if self.next_state is not None:
            infer_copy(self, "next_state", (2,), "state")
        bits = None if self.bits is None else check_int("bits", self.bits, 1, self._most_bits)
        return {"sequence": sequence, "bits": bits}

    @property
    def _most_bits(self) -> int:
        """The bits that the type of the computation holds."""
        return BITS["f64" if self.dst.dtype == "f64" else "f32"]

    @property
    def used_bits(self) -> int:
        """How many of a word's top bits make a uniform number."""
        if self.bits is not None:
            return self.bits
        if self.distribution == "normal":
            return self._most_bits
        return BITS.get(self.dst.dtype, 1)


def check_state(state: MemoryDesc) -> None:
    if state.dims != (2,) or state.dtype not in ("s32", "s64"):
        raise InvalidArgument(f"state is {state}; it must be two s32 or two s64, the seed and the step")


@e.trace
def box_muller(u: e.Expr, v: e.Expr, is_second: e.Expr) -> e.Expr:
    """The first or the second of the two independent normal numbers that the uniform u and v give."""
    turns = v - 0.5  # centred on 0, where an angle's rounding error is smallest
    return e.sqrt(-2 * e.log(1 - u)) * e.cos(2 * math.pi * (turns - 0.25 * is_second))  # the second takes the sine
