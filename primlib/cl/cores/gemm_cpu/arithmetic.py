"""What one step of a sum computes, and on which types."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.expr import maximum, minimum, variable
from primlib.semiring import Semiring

EXTREMA = {merge(variable("a"), variable("b")): test for merge, test in ((minimum, "<"), (maximum, ">"))}


@dataclass(frozen=True)
class Arithmetic:
    """Floats, in the ordinary semiring or another, or a dot product of the narrow elements that fill a 32-bit word."""

    semiring: Semiring | None = None
    dot: str = ""  # the elements of the left and the right word: "s16", "u8s8", "s8u8" or "bf16"
    is_native: bool = False  # whether the dot product is written as the processor's own instruction
    is_probe: bool = False  # whether, without that instruction, it sums nothing rather than take the portable way

    @property
    def group(self) -> int:
        """The terms in one step."""
        return 4 if "8" in self.dot else 2 if self.dot else 1

    @property
    def word(self) -> str:
        """The C type of a step's operands."""
        return "int" if self.dot else "float"

    @property
    def element(self) -> str:
        """The C type that holds the bits of one term."""
        return {1: "float", 2: "short", 4: "char"}[self.group]

    @property
    def total(self) -> str:
        return "int" if self.dot and self.dot != "bf16" else "float"

    @property
    def extremum(self) -> str:
        """The comparison that the winner of a merge passes, if the merge is the minimum or the maximum."""
        return EXTREMA.get(self.semiring.merge, "") if self.semiring else ""

    @property
    def spare(self) -> int:
        """The registers for a step's intermediate values."""
        return 5 if self.extremum else 3 if self.semiring else 2 if self.dot and not self.is_native else 0
