"""The GPU's GEMM without local memory: each work-item loads the factors of its own small tile.

That pays where a work-group has little to share, as in a convolution with 4 channels in each group or a product with
one row. It also suits a GPU whose local memory is ordinary memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from primlib.cl.cores.contraction import pitch
from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.loader import Loader
from primlib.cl.index import Bound


class LoadedFactor(NamedTuple):
    """The C expression for one loaded element, and the bounds outside which its term is not there."""

    value: str
    bounds: tuple[Bound, ...]


@dataclass(frozen=True)
class RegisterKernel(TileKernel):
    """What registers.cl.mako needs."""

    template = "cores/gemm_gpu/registers.cl.mako"

    @cached_property
    def operands(self) -> dict[str, Loader]:
        return dict(zip("ab", self.loaders(widest=4)))

    @property
    def local_bytes(self) -> int:
        return 0

    @property
    def walk_order(self) -> list[tuple[str, str]]:
        """The variables that a work-item's number counts through, fastest first, each with its count.

        Neighbouring work-items take neighbouring outputs. With channels last, those are in the next group.
        """
        problem = self.problem
        offset = problem.output.offset
        rows, batches = ("tile_m", "tiles_m"), ("batch", "batches")
        is_batch_nearer = pitch(offset, "batch", problem.batches) < pitch(offset, "m", problem.m)
        return [("tile_n", "tiles_n"), *((batches, rows) if is_batch_nearer else (rows, batches))]

    def factors(self, name: str) -> dict[tuple[int, int], LoadedFactor]:
        """The elements of the operand "a" or "b" in one step, by their row and term."""
        loader = self.operands[name]
        found = {}
        for number, copy in enumerate(loader.copies):
            for lane in range(loader.width):
                row, k = copy.row.constant, copy.k.constant
                place = (row, k + lane) if loader.along_k else (row + lane, k)
                component = f".s{lane}" if loader.width > 1 else ""
                found[place] = LoadedFactor(f"{name}{number}{component}", copy.source.bounds)
        return found

    def skipped_unless(self, a: LoadedFactor, b: LoadedFactor) -> tuple[Bound, ...]:
        """The bounds of a product. Zeros stand in for missing terms, except under a semiring."""
        return a.bounds + b.bounds if self.problem.arithmetic.semiring else ()
