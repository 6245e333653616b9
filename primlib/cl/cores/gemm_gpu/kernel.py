"""What the variants of the GPU's GEMM share: a work-group's place in the problem, its loaders and its output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_gpu.loader import Loader, plan_loader
from primlib.cl.cores.gemm_gpu.tiles import GpuTile
from primlib.cl.index import Bound, Index, lanes, var

SHORT_FORMULA = 24  # an epilogue with more nodes than this counts as long
# So does an epilogue with one of these functions, each of which takes dozens of instructions.
LONG_FUNCTIONS = frozenset({"exp", "expm1", "log", "log1p", "tanh", "pow", "sin", "cos"})


@dataclass(frozen=True)
class TileKernel:
    """A kernel in which each work-group computes one `tile` of the problem's output."""

    problem: Contraction
    tile: GpuTile
    template: ClassVar[str]

    @property
    def depth(self) -> int:
        """How many terms of each sum one step of the main loop adds."""
        return self.tile.k

    @property
    def local_bytes(self) -> int:
        raise NotImplementedError

    @property
    def fits_registers(self) -> bool:
        """False if the kernel is known to spill, so that the planner leaves its tile out."""
        return True

    @property
    def options(self) -> str:
        """What the compiler needs to be told for this kernel."""
        return ""

    @property
    def tile_order(self) -> tuple[str, str]:
        """Work-groups run along the shorter side first, so that the larger operand is read from memory once."""
        return ("n", "m") if self.problem.n <= self.problem.m else ("m", "n")

    @property
    def warp(self) -> Index:
        """The number of a work-item's warp in its slice."""
        return var("thread", self.tile.threads) // self.tile.members % self.tile.warps

    @property
    def warp_origin(self) -> dict[str, Index]:
        """Where a warp's outputs start in the tile, along "m" and along "n"."""
        tile = self.tile
        warp = var("warp", tile.warps)
        warps_across = tile.n // tile.warp_n
        return {"m": warp // warps_across * tile.warp_m, "n": warp % warps_across * tile.warp_n}

    @property
    def sums_floats(self) -> bool:
        """Whether the accumulators are ordinary sums of floats."""
        return not self.problem.arithmetic.semiring and not self.problem.arithmetic.is_integer

    @property
    def has_long_epilogue(self) -> bool:
        operations = [node.op for node in self.problem.epilogue.formula.nodes()]
        return len(operations) > SHORT_FORMULA or not LONG_FUNCTIONS.isdisjoint(operations)

    @property
    def output_phases(self) -> tuple[str, ...]:
        """The passes that a work-item makes over its outputs.

        A sum post-op reads the output. No load can pass a store to the same tensor, so in a single pass each load would
        wait out its whole latency. One pass therefore loads, and a second one stores.
        """
        if self.problem.epilogue.reads_output and not self.problem.arithmetic.is_integer:
            return "load", "store"
        return ("whole",)

    def output(self, width: int) -> tuple[list[Index], list[Bound]]:
        """The coordinates and the bounds of the `width` outputs in row `m` and the vector number `column`."""
        problem = self.problem
        first = var("column") * width
        columns = first + lanes(width)
        bounds = []
        if problem.m % self.tile.m:
            bounds.append(Bound(var("m"), "m_size"))
        if problem.n % self.tile.n:
            edge_cuts_a_vector = problem.n % width != 0
            bounds.append(Bound(columns if edge_cuts_a_vector else first, "n_size"))
        return [coordinate.substitute(n=columns) for coordinate in problem.coordinates], bounds

    def loaders(self, widest: int) -> tuple[Loader, Loader]:
        """The loaders of A and of B, whose vectors have at most `widest` elements."""
        problem, tile = self.problem, self.tile
        return (
            plan_loader(problem.a, "m", (problem.m, problem.k), (tile.m, self.depth), tile.threads, widest),
            plan_loader(problem.b, "n", (problem.n, problem.k), (tile.n, self.depth), tile.threads, widest),
        )
