"""The GPU's GEMM on ordinary multiply-adds: 32-bit tiles in local memory, and a register tile for each work-item."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.loader import Loader
from primlib.cl.cores.gemm_gpu.tensor_core import MEMBER
from primlib.cl.device import BANKS
from primlib.cl.index import Index, var

# A warp is 4 x 8 work-items in Z-order. Neighbours then share an address in both operands, which halves the cost of a
# 16-byte read of local memory on NVIDIA's hardware.
_MEMBERS_ALONG = {"m": 4, "n": 8}
_POSITION_ALONG = {"m": MEMBER % 2 + MEMBER // 16 * 2, "n": MEMBER // 2 % 8}


@dataclass(frozen=True)
class FmaOperand:
    """One operand's tile in local memory, stored as [k][row], and the vectors of 4 rows that a work-item multiplies."""

    name: str  # "a" or "b"
    loader: Loader
    depth: int  # terms in one step
    vectors: int  # how many vectors of 4 rows one work-item multiplies
    spacing: int  # how many rows lie from the start of one of them to the next
    first_row: Index  # where the first of them starts

    @property
    def factors(self) -> int:
        """How many of the operand's values one work-item multiplies for each term."""
        return 4 * self.vectors

    @property
    def size(self) -> int:
        """How many elements the tile takes in local memory."""
        return self.place(self.loader.rows, self.depth - 1).constant

    def place(self, row: Index | int, k: Index | int) -> Index:
        """An element's offset in the tile.

        Vectors that were loaded along k are transposed as they are stored. A skew then gives the k of each work-item
        its own banks.
        """
        loader = self.loader
        skew = max(4, BANKS // loader.across) if loader.along_k else 0  # a multiple of 4 keeps the vectors aligned
        return Index() + k * loader.rows + k // loader.width * skew + row


@dataclass(frozen=True)
class FmaKernel(TileKernel):
    """What fma.cl.mako needs."""

    zigzag: bool  # true for scalar products in an order that suits NVIDIA's registers, and false for float4 ones
    # Under a semiring no value is neutral, so a term that is not there travels as a NaN with these bits.
    absent = "0x7fc0dead"
    template = "cores/gemm_gpu/fma.cl.mako"

    def __post_init__(self) -> None:
        assert self.slice_depth % 2 == 0, "two sets of factors take turns, and each step must end on the second"

    @cached_property
    def operands(self) -> tuple[FmaOperand, FmaOperand]:
        a_loader, b_loader = self.loaders(widest=4)
        return self._operand("a", a_loader, self.tile.warp_m), self._operand("b", b_loader, self.tile.warp_n)

    def _operand(self, name: str, loader: Loader, warp_rows: int) -> FmaOperand:
        spacing = 4 * _MEMBERS_ALONG[loader.axis]
        first_row = self.warp_origin[loader.axis] + _POSITION_ALONG[loader.axis] * 4
        return FmaOperand(name, loader, self.depth, warp_rows // spacing, spacing, first_row)

    @property
    def marked(self) -> str:
        """Under a semiring, the operand whose values also say which terms to skip: "a" or "b". Otherwise empty."""
        if not self.problem.arithmetic.semiring:
            return ""
        return "b" if self.problem.arithmetic.is_swapped else "a"

    @property
    def product_loops(self) -> list[tuple[str, int]]:
        """The variables and counts of the outer and the inner loop over a work-item's accumulators `sums[i][j]`."""
        a, b = self.operands
        loops = [("i", a.factors), ("j", b.factors)]
        return loops[::-1] if self.marked == "b" else loops

    @property
    def slice_depth(self) -> int:
        """How many terms of a step one slice multiplies."""
        return self.depth // self.tile.slices

    @property
    def term(self) -> Index:
        """The term of the step that a work-item reads in its turn `k`."""
        return var("slice", self.tile.slices) * self.slice_depth + var("k", self.slice_depth)

    @property
    def local_bytes(self) -> int:
        """Two buffers of each operand, and the sums of all slices but the first."""
        buffers = 2 * sum(operand.size for operand in self.operands)
        return 4 * (buffers + (self.tile.slices - 1) * self.tile.m * self.tile.n)
