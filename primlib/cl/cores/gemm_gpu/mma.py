"""The GPU's GEMM on NVIDIA's tensor cores, for factors that they multiply as they are stored.

Tiles are copied straight to local memory, several steps ahead, and warps multiply fragments of them.
tensor_core.py says what a fragment is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.loader import Copy, Loader
from primlib.cl.cores.gemm_gpu.slab import Slab
from primlib.cl.cores.gemm_gpu.tensor_core import FRAGMENT_ROWS, MEMBER, TensorCore
from primlib.cl.cores.gemm_gpu.tiles import GpuTile
from primlib.cl.index import Index, as_index

MAX_PADDED_COPIES = 4  # the most copies from a padded image that fit a work-item's registers beside the largest tile


@dataclass(frozen=True)
class MmaOperand:
    """One operand's tile in local memory. It is stored in lines that run the way the operand lies in global memory."""

    name: str  # "a" or "b"
    unit: TensorCore
    loader: Loader
    depth: int  # terms in one step
    start: int  # where the tile starts in a stage
    fragments: int  # how many fragments one warp needs for one instruction's depth
    first_row: Index  # the warp's first row in the tile

    @property
    def uses_ldmatrix(self) -> bool:
        """`ldmatrix` can transpose only 16-bit elements."""
        return self.loader.along_k or self.unit.element_size == 2

    def place(self, row: Index, k: Index) -> Index:
        """An element's offset in a stage.

        The 16-byte chunks of a line are permuted by the line's number (a swizzle), so that the 8 lines of a block fall
        into different banks.
        """
        if self.loader.along_k:
            line, position, line_length = row, k, self.depth
        else:
            line, position, line_length = k, row, self.loader.rows
        size = self.unit.chunk
        period = min(8, line_length // size)
        if self.uses_ldmatrix:
            twist = line // (8 // period) % period
        else:  # four members read the same position of four different lines
            twist = line // (4 // self.unit.element_size) % 4 * 2 % period
        chunk = position // size
        swizzled = chunk // period * period + (chunk % period ^ twist)
        return self.start + line * line_length + swizzled * size + position % size

    def line_of(self, fragment: int, part: int) -> Index:
        """The offset at which `member` points `ldmatrix`, for one fragment and one part of the step."""
        row, k = self.unit.line_origin(self.name, self.loader.along_k)
        return self._place_in(fragment, part, row, k)

    def word_of(self, block: int, fragment: int, part: int) -> list[Index]:
        """The offsets of the elements in `member`'s own word of a block, for an operand that `ldmatrix` cannot read."""
        row, k = self.unit.block_origin(self.name, as_index(block))
        count = 4 // self.unit.element_size
        return [self._place_in(fragment, part, row + MEMBER // 4, k + MEMBER % 4 * count + i) for i in range(count)]

    def _place_in(self, fragment: int, part: int, row: Index, k: Index) -> Index:
        return self.place(self.first_row + fragment * FRAGMENT_ROWS + row, part * self.unit.depth + k)


@dataclass(frozen=True)
class MmaKernel(TileKernel):
    """A step along k has several *parts*, each as deep as one instruction."""

    unit: TensorCore
    template = "cores/gemm_gpu/mma.cl.mako"

    @staticmethod
    def of(problem: Contraction, tile: GpuTile, unit: TensorCore) -> MmaKernel:
        """Bytes may be signed in one factor only, so the unit takes its types from the problem as it is oriented."""
        if unit.is_integer:
            a_type, b_type = (operand.tensors[0].desc.dtype for operand in (problem.a, problem.b))
            unit = replace(unit, a_type=a_type, b_type=b_type)
        return MmaKernel(problem, tile, unit)

    @property
    def depth(self) -> int:
        return self.parts * self.unit.depth

    @property
    def parts(self) -> int:
        return self.tile.k // 16

    @cached_property
    def operands(self) -> tuple[MmaOperand, MmaOperand]:
        tile, origin = self.tile, self.warp_origin
        a_loader, b_loader = self.loaders(widest=self.unit.chunk)
        b_start = tile.m * self.depth
        return (
            MmaOperand("a", self.unit, a_loader, self.depth, 0, tile.warp_m // FRAGMENT_ROWS, origin["m"]),
            MmaOperand("b", self.unit, b_loader, self.depth, b_start, tile.warp_n // FRAGMENT_ROWS, origin["n"]),
        )

    @property
    def fits_registers(self) -> bool:
        """Each copy from a padded image keeps its position in registers. The largest warp tile leaves room for few."""
        padded_copies = sum(
            len(operand.loader.copies)
            for operand, source in zip(self.operands, (self.problem.a, self.problem.b))
            if source.bounds
        )
        return self.tile.warp_m * self.tile.warp_n < 64 * 64 or padded_copies <= MAX_PADDED_COPIES

    @property
    def stage_size(self) -> int:
        """How many elements one stage of the pipeline holds: a tile of A and a tile of B."""
        return (self.tile.m + self.tile.n) * self.depth

    @property
    def copies(self) -> list[tuple[MmaOperand, Copy]]:
        """The copies with which one work-item fills its share of a stage."""
        return [(operand, copy) for operand in self.operands for copy in operand.loader.copies]

    def copies_during(self, part: int) -> list[tuple[MmaOperand, Copy]]:
        """The copies are spread among the instructions of all the parts of a step but the last."""
        return self.copies[part :: self.parts - 1]

    @cached_property
    def slab(self) -> Slab:
        return Slab.of(self, FRAGMENT_ROWS)

    @property
    def local_bytes(self) -> int:
        stages = self.tile.stages * self.stage_size * self.unit.element_size
        return max(stages, self.slab.group_bytes)
