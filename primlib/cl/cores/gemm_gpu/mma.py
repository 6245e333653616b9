"""The core on NVIDIA's matrix units: tiles stay in their storage type, and each warp multiplies 16 x 8 blocks.

One instruction takes 32 bytes of k. Its operands are made of blocks of 8 rows by 16 bytes, of which work-item `member`
holds the 32-bit word `member % 4` of row `member / 4`. A `uint4` fragment holds four such blocks: 16 rows by 32 bytes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from primlib.cl.codegen.emitter import is_whole
from primlib.cl.cores.gemm_gpu.kernel import MEMBER, TileKernel
from primlib.cl.cores.gemm_gpu.loader import Loader
from primlib.cl.index import Index, as_index
from primlib.planning.require import require

SLAB_SKEW = 8  # floats after each row of results in local memory, so that rows start in different banks


@dataclass(frozen=True)
class MmaOperand:
    """One operand in local memory, in lines that run the way it lies in global memory."""

    name: str
    loader: Loader
    depth: int
    chunk: int  # elements in 16 bytes
    start: int  # in a stage
    fragments: int  # for each warp
    first: Index  # the warp's first row

    @property
    def reads_matrices(self) -> bool:
        """`ldmatrix` transposes only 16-bit elements."""
        return self.loader.along_k or self.chunk == 8

    def place(self, row: Index, k: Index) -> Index:
        """A line's 16-byte chunks are permuted by the line's number, so that one block covers all the banks."""
        line, position, length = (row, k, self.depth) if self.loader.along_k else (k, row, self.loader.rows)
        chunk, period = position // self.chunk, min(8, length // self.chunk)
        twist = line // (8 // period) % period if self.reads_matrices else line % 4 * 2
        chunk = chunk // period * period + (chunk % period ^ twist)
        return self.start + line * length + chunk * self.chunk + position % self.chunk

    def line_of(self, member: Index, fragment: int, part: int) -> Index:
        """The 16 bytes that `member` points `ldmatrix` at: line `member % 8` of block `member / 8`."""
        row, k = self._block(member // 8, fragment, part)
        return self.place(row + member % 8, k) if self.loader.along_k else self.place(row, k + member % 8)

    def word_of(self, block: int, fragment: int, part: int) -> Index:
        """A work-item's own element of a block of 32-bit elements."""
        row, k = self._block(as_index(block), fragment, part)
        return self.place(row + MEMBER // 4, k + MEMBER % 4)

    def _block(self, block: Index, fragment: int, part: int) -> tuple[Index, Index]:
        """The instruction wants a's blocks rows first. A fragment of b serves two instructions, so its go k first."""
        down, along = (block % 2, block // 2) if self.name == "a" else (block // 2, block % 2)
        return self.first + fragment * 16 + down * 8, (part * 2 + along) * self.chunk


@dataclass(frozen=True)
class MmaKernel(TileKernel):
    kind: str  # "f16", "bf16" or "tf32"
    native: bool  # PTX, or the emulation of it in portable C
    template = "cores/gemm_gpu/mma.cl.mako"

    def __post_init__(self) -> None:
        early = [tensor.name for tensor in self.problem.inputs if tensor.name.endswith(("_scales", "_zero_points"))]
        require(not early, f"{' and '.join(early)} must be applied to each term; needs factors as they are stored")

    @property
    def element_size(self) -> int:
        return 4 if self.kind == "tf32" else 2

    @property
    def depth(self) -> int:
        return self.tile.k * 2 // self.element_size

    @property
    def parts(self) -> int:
        """Instructions along k in one step."""
        return self.tile.k // 16

    @cached_property
    def sides(self) -> tuple[MmaOperand, MmaOperand]:
        tile, chunk, origin = self.tile, 16 // self.element_size, self.warp_origin
        a, b = self._loaders(chunk)
        return (
            MmaOperand("a", a, self.depth, chunk, 0, tile.warp_m // 16, origin["m"]),
            MmaOperand("b", b, self.depth, chunk, tile.m * self.depth, tile.warp_n // 16, origin["n"]),
        )

    @property
    def stage_size(self) -> int:
        return (self.tile.m + self.tile.n) * self.depth

    def copies_during(self, part: int | None) -> list[tuple[MmaOperand, int]]:
        """All of a step's copies, or the share that is issued among the instructions of one part of it."""
        copies = [(side, number) for side in self.sides for number in range(len(side.loader.copies))]
        return copies if part is None else copies[part :: self.parts - 1]

    @property
    def slab_pitch(self) -> int:
        """Results leave through local memory, 16 rows of each warp at a time, to be stored in whole rows."""
        return self.tile.warp_n + SLAB_SKEW

    @cached_property
    def store_width(self) -> int:
        coordinates, bounds = self.output(4)
        return 4 if is_whole(self.problem.epilogue.output.at(coordinates), 4, bounds) else 1

    @property
    def local_bytes(self) -> int:
        slabs = self.tile.warps * 16 * self.slab_pitch * 4
        return max(self.tile.stages * self.stage_size * self.element_size, slabs)
