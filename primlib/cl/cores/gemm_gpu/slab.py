"""How the sums of a matrix unit leave a work-group: through local memory, so that they are stored in whole rows."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.codegen.emitter import is_whole
from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.tiles import GpuTile

SKEW = 8  # sums after each row, so that the rows start in different banks


@dataclass(frozen=True)
class Slab:
    """The local memory in which one warp puts `rows` rows of its sums."""

    tile: GpuTile
    rows: int
    width: int  # how many neighbouring outputs one work-item stores at once

    @staticmethod
    def of(kernel: TileKernel, rows: int) -> Slab:
        coordinates, bounds = kernel.output(4)
        is_contiguous = is_whole(kernel.problem.epilogue.output.at(coordinates), 4, bounds)
        return Slab(kernel.tile, rows, 4 if is_contiguous else 1)

    @property
    def pitch(self) -> int:
        return self.tile.warp_n + SKEW

    @property
    def size(self) -> int:
        """How many sums it has room for."""
        return self.rows * self.pitch

    @property
    def rounds(self) -> int:
        """How many stores of each member empty it."""
        return self.rows * self.tile.warp_n // (self.tile.members * self.width)

    @property
    def group_bytes(self) -> int:
        """The size of the slabs of all warps."""
        return self.tile.warps * self.size * 4
