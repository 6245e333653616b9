"""The rows of src on their way into a product: the prologue, and the rounding by dynamic scales."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.cores.contraction import Operand
from primlib.cl.index import Bound, Index, lanes, round_up, var
from primlib.cl.plan import Tensor
from primlib.prologue import Prologue

MAX_HELD = 128  # the terms of a group that a work-item of a team holds; it computes those of a longer group twice


@dataclass(frozen=True)
class Activations:
    """What activations.cl.mako prints. The offsets of `src` and of the `operands` depend on `m` and `k`."""

    src: Operand
    operands: tuple[Operand, ...]  # of the prologue
    prologue: Prologue | None
    k: int
    width: int  # of the vectors along K
    group: int = 0  # the terms that share a dynamic scale, a multiple of `width`; 0 without dynamic scales
    team: int = 1  # the work-items that share a row

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(tensor for operand in (self.src, *self.operands) for tensor in operand.tensors)

    @property
    def indices(self) -> tuple[Index, ...]:
        return tuple(operand.offset for operand in (self.src, *self.operands))

    @property
    def are_stored(self) -> bool:
        """Whether the product multiplies src as it lies in memory."""
        return not self.prologue and not self.group

    @property
    def norm(self) -> str | None:
        return self.prologue.norm if self.prologue else None

    @property
    def padded_k(self) -> int:
        """The length of a prepared row, which zeros fill up to whole vectors and groups."""
        return round_up(self.k, self.group or self.width)

    @property
    def vectors(self) -> int:
        return self.padded_k // self.width

    @property
    def vectors_in_group(self) -> int:
        return self.group // self.width

    @property
    def holds_group(self) -> bool:
        return self.team == 1 or self.group <= MAX_HELD

    @property
    def position(self) -> Index:
        """The places along K of the lanes of vector number `vector`."""
        return var("vector", self.vectors) * self.width + lanes(self.width)

    @property
    def bounds(self) -> list[Bound]:
        """The test that `position` lies inside the row. It is one test for all lanes where that is possible."""
        tested = self.position if self.k % self.width else self.position.at(0)
        return [Bound(tested, self.k)]
