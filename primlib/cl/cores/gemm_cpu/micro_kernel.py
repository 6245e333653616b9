"""The micro-kernel: a C function that multiplies MR rows of A by one panel of B, with the sums in registers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.gemm_cpu.axes import Loop, covered
from primlib.cl.cores.gemm_cpu.blocking import MicroTile

UNROLL = 4  # steps in one turn of the innermost loop
MAX_UNROLLED = 25  # steps; short inner loops of K, such as the taps of a 5x5 window, are written out whole


class KernelLoop(NamedTuple):
    """A loop along K that the micro-kernel does not write out."""

    name: str
    size: int | str  # a number, or the name of a parameter
    stride: int  # in A


@dataclass(frozen=True)
class MicroKernel:
    """What micro_kernel.cl.mako prints. By default, it multiplies contiguous rows of floats by a packed panel."""

    tile: MicroTile
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    name: str = "micro_kernel"
    a_space: str = "private"  # OpenCL's address space: "global" in place, and "private" once packed
    b_space: str = "private"
    a_stride: int = 1  # between the steps of the outermost loop along K, whose count is an argument
    b_stride: int = 0  # between the steps, if that is not NR
    inner_loops: tuple[Loop, ...] = ()  # the loops of K inside the outermost, innermost first
    row_offsets: tuple[int, ...] = ()  # each row's distance from the first, if that is fixed; one pointer then serves
    flag_offset: int = 0  # if not 0, a term counts only if the element this far after it in A is set
    a_prefetches: int = 0  # rows of the next tile that it prefetches as it goes
    b_prefetches: int = 0  # addresses of B's next block that it prefetches in each turn of `UNROLL` steps
    sums_pitch: int = 0  # the vectors from one row of the sums to the next, if the tile has fewer

    def shortened(self, rows: int) -> MicroKernel:
        """The micro-kernel for only the first `rows` rows of the same tile."""
        return replace(self, tile=replace(self.tile, mr=rows), name=f"{self.name}_{rows}x{self.tile.nr}")

    def narrowed(self, vectors: int) -> MicroKernel:
        """The micro-kernel for only the first `vectors` vectors of the same panel and the same sums."""
        tile = replace(self.tile, vectors=vectors)
        name = f"{self.name}_{tile.mr}x{tile.nr}"
        return replace(self, tile=tile, name=name, b_stride=self.b_step, sums_pitch=self.tile.vectors)

    @property
    def a_pointers(self) -> list[str]:
        """The names of the parameters that point at the rows of A."""
        count = 1 if self.row_offsets else self.tile.mr
        return [f"a_row{row}" for row in range(count)]

    @property
    def arguments(self) -> list[str]:
        """The names of the parameters after the first three. A caller passes variables of the same names."""
        names = ["b_panel"]
        if self.b_prefetches:
            names += ["b_next", "b_next_stride"]
        names += [f"a_next{row}" for row in range(self.a_prefetches)]
        return names + self.a_pointers

    @property
    def accumulators(self) -> dict[str, int]:
        """The names of the registers that hold the tile, row by row, each with its place in the sums."""
        rows, vectors = range(self.tile.mr), range(self.tile.vectors)
        pitch = self.sums_pitch or self.tile.vectors
        return {f"c{row}_{vector}": row * pitch + vector for row in rows for vector in vectors}

    @property
    def b_step(self) -> int:
        """The elements from one step's row of the panel to the next."""
        return self.b_stride or self.tile.nr

    @property
    def inner_steps(self) -> int:
        """The steps in one turn of the outermost loop."""
        return covered(self.inner_loops)

    @property
    def merges_in_pairs(self) -> bool:
        """Whether two steps of a minimum or maximum are taken together, so that they share their test for NaN."""
        return bool(self.arithmetic.extremum) and self.tile.lanes > 1 and not self.flag_offset

    @cached_property
    def unrolled_loops(self) -> tuple[Loop, ...]:
        """The inner loops that are written out whole."""
        unrolled = self.inner_loops
        while covered(unrolled) > MAX_UNROLLED:
            unrolled = unrolled[:-1]
        return unrolled

    @cached_property
    def unrolled_offsets(self) -> list[int]:
        """Where each step of the `unrolled_loops` lies in a row of A."""
        offsets = [0]
        for size, stride in self.unrolled_loops:
            offsets = [step * stride + offset for step in range(size) for offset in offsets]
        return offsets

    @cached_property
    def loops(self) -> list[KernelLoop]:
        """The other loops, outermost first."""
        loops = [KernelLoop("k0", "steps", self.a_stride)]
        for size, stride in reversed(self.inner_loops[len(self.unrolled_loops) :]):
            loops.append(KernelLoop(f"k{len(loops)}", size, stride))
        return loops

    def a_element(self, row: int, offset: int) -> str:
        """The C for the element of a row of A that lies `offset` after the current position of the `loops`."""
        if self.row_offsets:
            return f"a_row0[{self._position} + {offset + self.row_offsets[row]}]"
        return f"a_row{row}[{self._position} + {offset}]"

    @cached_property
    def _position(self) -> str:
        return " + ".join(f"{loop.name} * {loop.stride}" for loop in self.loops)
