"""The core on ordinary arithmetic: 32-bit tiles in local memory, and a register tile for each work-item."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from primlib.cl.cores.gemm_gpu.kernel import MEMBER, TileKernel
from primlib.cl.cores.gemm_gpu.loader import Loader
from primlib.cl.device import BANKS
from primlib.cl.index import Index

# A warp is 4 x 8 work-items in Z-order. Neighbours then share an address in both operands, which halves the cost of a
# 16-byte read of local memory on NVIDIA's hardware.
_MEMBERS = {"m": (4, MEMBER % 2 + MEMBER // 16 * 2), "n": (8, MEMBER // 2 % 8)}


@dataclass(frozen=True)
class FmaOperand:
    """One operand in local memory, as [k][row], and the float4s of it that a work-item multiplies."""

    name: str
    loader: Loader
    depth: int
    vectors: int  # in the register tile
    spacing: int  # rows between them
    first: Index  # the row of the first

    def place(self, row: Index | int, k: Index | int) -> Index:
        """Loads along k are transposed as they are stored. A skew gives each work-item's k its own banks."""
        loader = self.loader
        skew = BANKS // loader.across if loader.along_k else 0
        return Index() + k * loader.rows + k // loader.width * skew + row

    @property
    def floats(self) -> int:
        return self.place(self.loader.rows, self.depth - 1).constant


@dataclass(frozen=True)
class FmaKernel(TileKernel):
    zigzag: bool  # scalar products in an order that suits NVIDIA's registers, or float4 ones for everyone else
    template = "cores/gemm_gpu/fma.cl.mako"

    @cached_property
    def sides(self) -> tuple[FmaOperand, ...]:
        sides = []
        for name, loader, rows in zip("ab", self._loaders(4), (self.tile.warp_m, self.tile.warp_n)):
            count, member = _MEMBERS[loader.axis]
            first = self.warp_origin[loader.axis] + member * 4
            sides.append(FmaOperand(name, loader, self.depth, rows // (4 * count), 4 * count, first))
        return tuple(sides)

    @property
    def marked(self) -> str:
        """Under a semiring, the side whose values also say which terms to skip."""
        return "ab"[self.problem.is_swapped] if self.problem.semiring else ""

    @property
    def local_bytes(self) -> int:
        return 2 * 4 * sum(side.floats for side in self.sides)
