"""A contraction on the register tile: `m` is the rows, `n` the columns, `a` the left factor and `b` the right.

The kernel reads a factor in place if its layout suits the tile. If not, each work-item copies the part that it needs
into its cache, converted to the arithmetic's type.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.cores.contraction import Contraction, Operand
from primlib.cl.cores.gemm_cpu.axes import Loop, Run, loops, stride_of
from primlib.cl.cores.gemm_cpu.blocking import (
    BLOCK_COLUMNS,
    LINE,
    MAX_DEPTH,
    RIGHT_BLOCK,
    SQUARE,
    CacheBlock,
    MicroTile,
    share_out,
)
from primlib.cl.cores.gemm_cpu.problem import CpuGemmProblem
from primlib.cl.cores.gemm_cpu.steps import Steps
from primlib.cl.cores.gemm_cpu.thin import sliced
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, lanes, var
from primlib.cl.plan import Launch
from primlib.planning.require import require

NEAR = 128  # floats; steps up to this long use a cache's sets and a page well
STREAMS = 8  # rows of a matrix that the processor prefetches at once


def require_vectors(device: Device) -> None:
    device.require_family("cpu")
    require(device.vector_registers >= 8, f"the device has {device.vector_registers} vector registers; needs 8")


@dataclass(frozen=True)
class BlockingChoice:
    """What a tuner may vary."""

    label: str = ""
    room: int = RIGHT_BLOCK
    columns: int = BLOCK_COLUMNS
    near: int = NEAR  # a factor with longer steps is copied
    streams: bool = False  # for few rows: the right factor is read in place, a few of its rows at a time


STREAMED = BlockingChoice("-streamed", streams=True)
WIDE, SHALLOW = (
    BlockingChoice("-wide", columns=2 * BLOCK_COLUMNS),
    BlockingChoice("-shallow", columns=8 * BLOCK_COLUMNS),
)
TACTICS = (
    BlockingChoice(),
    WIDE,
    BlockingChoice("-deep", columns=BLOCK_COLUMNS // 2),
    BlockingChoice("-small", room=RIGHT_BLOCK // 2),
    BlockingChoice("-large", room=2 * RIGHT_BLOCK),
    BlockingChoice("-copied", near=LINE),
)


@dataclass(frozen=True)
class CpuGemm:
    problem: CpuGemmProblem
    tile: MicroTile
    has_few_rows: bool = False  # so that reading the right factor is what takes time
    tactic: BlockingChoice = BlockingChoice()
    is_sliced: bool = False

    @property
    def sums(self) -> Contraction:
        return self.problem.sums

    @property
    def label(self) -> str:
        return f"{self.tile.rows}x{self.tile.width}{self.problem.arithmetic.dot}{self.tactic.label}"

    @property
    def panels(self) -> int:
        return ceil_div(self.sums.n, self.tile.width)

    @cached_property
    def left(self) -> str:
        """How the tile gets its rows: "in place", copied by "rows", or copied by "squares" where they lie abreast."""
        a, how = self.sums.a, self.problem.arithmetic
        is_linear = math.prod(loop.size for loop in self._nest) == self.problem.extent("k")
        is_far = abs(self._nest[0].stride) > self.tactic.near // 4 and self.panels > 2
        if self._is_plain(a) and is_linear and not is_far:
            return "in place"
        return "rows" if how.dot or self.skips or abs(self._nest[0].stride) == 1 else "squares"

    @cached_property
    def right_pitch(self) -> int:
        """Between the steps of a panel that is read in place, or 0. A partial panel must end inside the tensor."""
        b, width = self.sums.b, self.tile.width
        panel = b.offset.substitute(n=var("panel", self.panels) * width + lanes(width))
        if not (self._is_plain(b) and b.tensor and panel.is_contiguous(width)):
            return 0
        reach = panel.substitute(batch=var("batch", self.sums.batches), k=var("k", self.problem.extent("k"))).high
        pitch = stride_of(panel, "k") if "k" in panel.variables else width
        is_inside = self.sums.n % width == 0 or reach < b.tensor.desc.span
        return pitch if pitch and is_inside and (pitch <= max(width, self.tactic.near) or self.tactic.streams) else 0

    @property
    def is_streamed(self) -> bool:
        return self.right_pitch > max(self.tile.width, self.tactic.near)

    @cached_property
    def is_ragged(self) -> bool:
        """Whether the last tile may lack some rows, for some number of images."""
        return self.problem.grows == "" or self.problem.per_image("m") % self.tile.rows > 0

    @cached_property
    def row_offsets(self) -> list[int]:
        """Of a tile's rows from its first, if they are read in place and the same for every tile."""
        rows = [self.sums.a.offset.substitute(m=var("tile") * self.tile.rows + r) for r in range(self.tile.rows)]
        is_rigid = self.left == "in place" and not self.is_ragged and not any((row - rows[0]).terms for row in rows)
        return [(row - rows[0]).constant for row in rows] if is_rigid else []

    @property
    def may_overhang(self) -> bool:
        """Whether the right factor's last vector of columns stays inside the tensor at every term but the last."""
        b = self.sums.b
        return len(b.parts) == 1 and (stride_of(b.offset, "k") or 0) >= -self.sums.n % min(SQUARE, self.tile.lanes) > 0

    @cached_property
    def fetches(self) -> int:
        """Lines of the right factor that the tile itself prefetches in four steps."""
        is_run = self.right_pitch == self.tile.width and self.panel_pitch
        return ceil_div(self.tile.width, LINE) if self.has_few_rows and is_run else 0

    @property
    def panel_pitch(self) -> int | None:
        return stride_of(self.sums.b.offset.substitute(n=var("panel") * self.tile.width), "panel")

    @property
    def skips(self) -> bool:
        """Whether terms out of bounds must be left out, because 0 would count."""
        return bool(self.problem.arithmetic.semiring and self.sums.a.bounds)

    @cached_property
    def block(self) -> CacheBlock:
        tile, tactic, depth = self.tile, self.tactic, self.problem.extent("k")
        nest = {"in place": [loop.size for loop in self._nest], "rows": [self.segment], "squares": []}[self.left]
        nest += [depth // math.prod(nest)] * (math.prod(nest) < depth or not nest)
        columns = min(self.panels, ceil_div(tactic.columns, tile.width)) * tile.width
        limit, room = min(MAX_DEPTH // (1 + self.skips), tactic.room // columns), tactic.room
        if self.is_streamed:
            limit, room = STREAMS, STREAMS * 4096
        group = self.problem.arithmetic.group
        return CacheBlock.of(tile, self.sums.n, nest, limit * group, room * group, self.problem.grows == "k")

    @property
    def segment(self) -> int:
        """The terms of a row that are copied in one loop."""
        return self._nest[0].size

    @property
    def copy_width(self) -> int:
        """Of the vectors in which a segment is copied."""
        term = var("outer") * self.segment + var("term", self.segment)
        varies = any("term" in bound.value.substitute(k=term).variables for bound in self.sums.a.bounds)
        widest = min(16, self.tile.lanes * self.problem.arithmetic.group)
        return 1 if varies or self._nest[0].stride != 1 else min(widest, 1 << (self.segment.bit_length() - 1))

    @property
    def words(self) -> int:
        """The steps in a chunk, in whole cache lines."""
        return ceil_div(self.block.depth, LINE * self.problem.arithmetic.group) * LINE

    @cached_property
    def steps(self) -> Steps:
        steps = Steps(self.problem.arithmetic, right_pitch=self.right_pitch, flags=self.words * self.skips)
        if self.left == "in place":
            stride, inner = self._nest[self.block.level].stride, self._nest[: self.block.level]
            count = ceil_div(self.tile.rows, self.block.panels)
            is_paced = stride == 1 and not inner and count <= 2 and not self.has_few_rows and self.panels <= 8
            return replace(steps, stride=stride, inner=inner, rows=self.row_offsets, next_rows=count * bool(is_paced))
        return replace(steps, stride=SQUARE if self.left == "squares" else 1)

    @cached_property
    def output_run(self) -> Run | None:
        """Of the output's rows, if the sums are to be transposed on their way out."""
        if self.is_by_rows(self.output) or self.tile.lanes < SQUARE:
            return None
        return self.run(self.output, "m")

    @property
    def output(self) -> Operand:
        tensor = self.sums.epilogue.output
        return Operand(tensor, tensor.at(self.sums.coordinates))

    @property
    def strip(self) -> int:
        """The tiles that run down a panel together. Their rows are whole squares."""
        return SQUARE if self.left == "squares" or self.output_run else 1

    @property
    def unrolls_finish(self) -> bool:
        """It takes long to compile, and pays only for vector stores after short sums."""
        is_short = self.problem.grows != "k" and self.sums.k <= 256
        is_short &= self.sums.n % self.tile.lanes == 0 or self.sums.n < self.tile.lanes
        return is_short and self.strip == 1 and self.is_by_rows(self.output)

    def run(self, operand: Operand, axis: str, width: int = SQUARE) -> Run | None:
        """How the operand's vectors along an axis lie. Those along the depth start wherever a chunk does."""
        is_aligned = axis != "k" or math.gcd(self.block.depth, self.block.period, self.block.granule) % width == 0
        return Run.of(operand.offset, axis, self.problem.extent(axis), width, is_aligned)

    @cached_property
    def alternate_rows(self) -> Run | None:
        """Where the left factor's rows are every other element, as a stride of 2 makes them in NCHW."""
        a, extent = self.sums.a, self.problem.extent("m")
        line = loops([a.offset], "m", extent)[:1]
        is_alternate = line and line[0].stride == 2 and SQUARE <= line[0].size < extent and self._is_plain(a)
        return Run(SQUARE, line[0].size) if is_alternate else None

    def is_by_rows(self, operand: Operand) -> bool:
        """Whether neighbouring columns lie side by side."""
        width = self.tile.lanes
        return operand.offset.substitute(n=var("vector") * width + lanes(width)).is_contiguous(width)

    def launches(self, device: Device) -> Iterator[Launch]:
        problem, sums = self.problem, self.sums
        sizes = sums.batches, ceil_div(sums.m, self.tile.rows), self.panels, sums.k
        across, down, slices = share_out(device, self.block, *sizes, may_slice=problem.may_slice)
        product, after = self, list[Launch]()
        if slices > 1:
            problem, after = sliced(problem, slices, "n", device)
            product = replace(self, problem=problem, is_sliced=True)
        scalars = {"rows": sums.m} | ({"all_terms": sums.k, "slices": slices} if product.is_open else {})
        grid = across, down, sums.batches * slices
        yield Launch("cores/gemm_cpu/product.cl.mako", product, problem.tensors, grid, (1, 1, 1), scalars)
        yield from after

    @property
    def is_open(self) -> bool:
        """Whether a work-item learns its range of the depth only at launch."""
        return self.is_sliced or self.problem.grows == "k"

    @cached_property
    def _nest(self) -> list[Loop]:
        a = self.sums.a
        return loops([a.offset, *(bound.value for bound in a.bounds)], "k", self.problem.extent("k")) or [Loop(1, 1)]

    def _is_plain(self, operand: Operand) -> bool:
        is_f32 = operand.tensor is not None and operand.tensor.desc.dtype == "f32"
        return is_f32 and not operand.bounds and len(operand.parts) == 1


def tactics(products: Sequence[CpuGemm], first: Sequence[BlockingChoice] = ()) -> Iterator[BlockingChoice]:
    """Those that give these products distinct kernels, best first."""
    seen = []
    for tactic in (*first, *TACTICS):
        changed = [replace(product, tactic=tactic) for product in products]
        kernels = [(product.left, product.right_pitch, product.block) for product in changed]
        if kernels not in seen:
            seen.append(kernels)
            yield tactic
