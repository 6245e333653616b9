"""Uniform random numbers from Philox4x32-10, a counter-based generator."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.op import Changes, Input, Op, Output
from primlib.primitives.axis import infer_copy

ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
# How many random bits a value of each type gets: few enough that it never rounds up to 1.
BITS = {"f64": 32, "f32": 24, "f16": 11, "bf16": 8, "f8_e4m3": 4, "f8_e5m2": 3}


@dataclass(frozen=True)
class Random(Op):
    """dst gets uniform values in [0, 1).

    `state` holds (seed, step), and `next_state`, which may be the same memory, gets (seed, step + 1).
    Element i in row-major order is the top bits of word i % 4 of the block with the key (seed, sequence) and the
    counter (low and high half of i // 4, step, 0).
    """

    state: MemoryDesc
    dst: MemoryDesc
    next_state: MemoryDesc | None = None
    _: KW_ONLY
    sequence: int = 0

    family = "random"
    arguments = (Input("state"), Output("dst"), Output("next_state", optional=True, in_place="state"))
    takes_post_ops = True

    def validate(self) -> Changes:
        sequence = check_int("sequence", self.sequence, 0, 2**32 - 1)
        if self.state.dims != (2,) or self.state.dtype != "s32":
            raise InvalidArgument(f"state is {self.state}; it must be two s32, the seed and the step")
        self.check_floats("dst")
        if self.next_state is not None:
            infer_copy(self, "next_state", (2,), "state")
        return {"sequence": sequence}
