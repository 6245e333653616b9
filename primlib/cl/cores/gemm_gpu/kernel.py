"""What the two variants of the core share: a work-group's place in the problem, its loaders and its output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_gpu.loader import Loader, plan_loader
from primlib.cl.cores.gemm_gpu.tiles import WARP, GpuTile
from primlib.cl.index import Bound, Index, lanes, var

MEMBER = var("member", WARP)  # a work-item's number in its warp


@dataclass(frozen=True)
class TileKernel:
    problem: Contraction
    tile: GpuTile
    template: ClassVar[str]

    @property
    def depth(self) -> int:
        """Terms in one step."""
        return self.tile.k

    @property
    def local_bytes(self) -> int:
        raise NotImplementedError

    @property
    def tile_order(self) -> tuple[str, str]:
        """Work-groups run along the shorter side first, so that the larger operand is read from memory once."""
        return ("n", "m") if self.problem.n <= self.problem.m else ("m", "n")

    @property
    def warp_origin(self) -> dict[str, Index]:
        """Where a warp's outputs start in the tile."""
        tile = self.tile
        warp, across = var("warp", tile.warps), tile.n // tile.warp_n
        return {"m": warp // across * tile.warp_m, "n": warp % across * tile.warp_n}

    def output(self, width: int) -> tuple[list[Index], list[Bound]]:
        """Coordinates and bounds of the outputs in row `m` and the vector number `column`."""
        problem, first = self.problem, var("column") * width
        bounds = [Bound(var("m"), "m_size")] if problem.m % self.tile.m else []
        if problem.n % self.tile.n:
            bounds.append(Bound(first + lanes(width) if problem.n % width else first, "n_size"))
        return [coordinate.substitute(n=first + lanes(width)) for coordinate in problem.coordinates], bounds

    def _loaders(self, widest: int) -> tuple[Loader, Loader]:
        problem, tile = self.problem, self.tile
        return (
            plan_loader(problem.a, "m", (problem.m, problem.k), (tile.m, self.depth), tile.threads, widest),
            plan_loader(problem.b, "n", (problem.n, problem.k), (tile.n, self.depth), tile.threads, widest),
        )
