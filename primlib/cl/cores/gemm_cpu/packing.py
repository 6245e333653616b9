"""Packing: whether the micro-kernel reads A and B in place, and if not, how a work-item copies them into its cache.

Packing also converts, dequantizes and pads. packing.cl.mako prints the copies.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

from primlib.cl.cores.contraction import Contraction, Operand
from primlib.cl.cores.gemm_cpu.axes import ContiguousRun, Loop, covered, extent, find_run, loops
from primlib.cl.cores.gemm_cpu.blocking import SQUARE, BlockingChoice, CacheBlock, MicroTile
from primlib.cl.index import Index, ceil_div, lanes, power_of_two_within, var

MIN_NEST = 48  # terms; a call of the micro-kernel for fewer would cost more than packing them


class APacking(enum.Enum):
    """How the micro-kernel gets its rows of A."""

    IN_PLACE = "read in place"
    ROWS = "packed by rows"  # each row is contiguous along K
    SQUARES = "packed by squares"  # 8 rows lie side by side for each step along K


class SquareLoad(enum.Enum):
    """How a square of 8 rows or columns by 8 steps is loaded, where all of it lies inside the matrix."""

    ACROSS = enum.auto()  # a vector across the rows or columns for each step
    EVERY_OTHER = enum.auto()  # the same from every other element, as a stride of 2 leaves the pixels of NCHW
    ALONG_K = enum.auto()  # a vector along K for each row or column, and then a transpose
    WORDS_ALONG_K = enum.auto()  # the same for a dot product, whose words lie in memory as the micro-kernel takes them
    SCALARS = enum.auto()  # an element at a time


@dataclass(frozen=True)
class CopyBySquares:
    """The copy of an operand into vectors across `axis`, one for each step along K."""

    operand: Operand
    axis: str  # "m" for A, and "n" for B
    width: int  # of a vector
    pitch: int  # the packed elements from one step to the next
    load: SquareLoad
    run: ContiguousRun | None  # where the loaded vectors are contiguous
    may_overhang: bool  # whether a vector that passes the last column stays inside the tensor, except at K's end


@dataclass(frozen=True)
class CopyByRows:
    """The copy of A a row at a time. A row consists of segments, each of which is K's innermost loop."""

    segment: int  # terms
    width: int  # of the vectors in which a segment is copied
    writes_flags: bool  # whether each term also gets a flag that tells if it is in bounds
    is_open: bool  # whether the segment is all of a varying K, and so may have any length

    def terms(self, width: int) -> Index:
        """The positions along K of a vector that starts at the variable `term` of the current `segment`."""
        first = var("term") if self.is_open else var("term", self.segment - width + 1)
        return var("segment") * self.segment + first + lanes(width)


def needs_flags(contraction: Contraction) -> bool:
    """Whether terms out of bounds must be skipped, because under a semiring a 0 in their place would count."""
    return bool(contraction.arithmetic.semiring and contraction.a.bounds)


def choose_a_packing(
    contraction: Contraction, tile: MicroTile, k_loops: Sequence[Loop], choice: BlockingChoice
) -> APacking:
    """A is read in place if it is f32 or f64 and K is plain loops in it, unless long strides make a copy pay."""
    stride = abs(k_loops[0].stride)
    is_plain_nest = covered(k_loops) == extent(contraction, "k")
    if contraction.a.offset.arguments and covered(k_loops) >= MIN_NEST:
        is_plain_nest = True  # the loops outside have varying strides, and no block of K crosses them
    copy_pays = stride > choice.max_stride // 4 and ceil_div(contraction.n, tile.nr) > 2
    if contraction.a.is_plain_float and is_plain_nest and not copy_pays:
        return APacking.IN_PLACE
    has_varying_stride = k_loops[0].size == 1 and bool(contraction.a.offset.arguments)
    dot = contraction.arithmetic.dot
    is_transposed = stride != 1 and contraction.a.offset.stride_along("m") == 1 and not contraction.a.bounds
    if dot and dot.kind == "bf16" and is_transposed:  # a copy by rows would fetch a cache line for each element
        return APacking.SQUARES
    if (stride == 1 and not has_varying_stride) or dot or needs_flags(contraction):
        return APacking.ROWS
    return APacking.SQUARES


def b_stride_in_place(contraction: Contraction, tile: MicroTile, choice: BlockingChoice) -> int:
    """The elements between the steps of a panel of B where it lies, or 0 if B has to be packed."""
    b = contraction.b
    if not b.is_plain_float or contraction.varies("n"):
        return 0
    panel = b.offset.substitute(n=var("panel", ceil_div(contraction.n, tile.nr)) * tile.nr + lanes(tile.nr))
    if not panel.is_contiguous(tile.nr):
        return 0
    if contraction.n % tile.nr:
        # The micro-kernel reads the last panel whole, so that must end inside the tensor.
        if b.tensors[0].desc.varying:
            return 0
        batch = var("batch") if contraction.varies("batch") else var("batch", contraction.batches)
        reach = panel.substitute(batch=batch, k=var("k", extent(contraction, "k"))).high
        if reach >= b.tensors[0].desc.span:
            return 0
    stride = panel.stride_along("k") if "k" in panel.variables else tile.nr
    if not stride:
        return 0
    return stride if choice.streams_b or stride <= max(tile.nr, choice.max_stride) else 0


def plan_a_copy(
    contraction: Contraction, tile: MicroTile, block: CacheBlock, k_loops: Sequence[Loop], packing: APacking
) -> CopyByRows | CopyBySquares | None:
    if packing is APacking.IN_PLACE:
        return None
    if packing is APacking.ROWS:
        return _row_copy(contraction, tile, k_loops[0])
    load, run = _choose_load(contraction, block, contraction.a, "m", SQUARE)
    return CopyBySquares(contraction.a, "m", SQUARE, SQUARE, load, run, may_overhang=False)


def plan_b_copy(contraction: Contraction, tile: MicroTile, block: CacheBlock) -> CopyBySquares:
    b = contraction.b
    width = min(SQUARE, tile.lanes)
    load, run = _choose_load(contraction, block, b, "n", width)
    overhang = -contraction.n % width
    next_row = b.offset.stride_along("k") or 0
    may_overhang = len(b.parts) == 1 and 0 < overhang <= next_row and not contraction.varies("n")
    return CopyBySquares(b, "n", width, tile.nr, load, run, may_overhang)


def has_every_other_row(contraction: Contraction) -> bool:
    """Whether A's rows are every other element of lines that are long enough for a square."""
    size = extent(contraction, "m")
    nest = loops([contraction.a.offset], "m", size)
    is_plain_f32 = contraction.a.is_plain_float and contraction.a.tensors[0].desc.dtype == "f32"
    return bool(nest) and nest[0].stride == 2 and SQUARE <= nest[0].size < size and is_plain_f32


def _row_copy(contraction: Contraction, tile: MicroTile, segment: Loop) -> CopyByRows:
    term = var("outer") * segment.size + var("term", segment.size)
    has_bounds_inside = any("term" in bound.value.substitute(k=term).variables for bound in contraction.a.bounds)
    if has_bounds_inside or segment.stride != 1:
        width = 1
    else:
        fits_segment = power_of_two_within(segment.size)
        width = min(16, tile.lanes * contraction.arithmetic.terms_per_step, fits_segment)
    is_open = contraction.varies("k") and segment.size == extent(contraction, "k")
    return CopyByRows(segment.size, width, needs_flags(contraction), is_open)


def _choose_load(
    contraction: Contraction, block: CacheBlock, operand: Operand, axis: str, width: int
) -> tuple[SquareLoad, ContiguousRun | None]:
    size = extent(contraction, axis)
    across = find_run(operand.offset, axis, size, width) if width > 1 else None
    if across:
        return SquareLoad.ACROSS, across
    if axis == "m" and has_every_other_row(contraction):
        line = loops([operand.offset], "m", size)[0]
        return SquareLoad.EVERY_OTHER, ContiguousRun(SQUARE, line.size)
    if width == SQUARE and not contraction.arithmetic.dot:
        # A vector along K starts wherever a block does.
        is_aligned = math.gcd(block.kc, block.k_period, block.k_granule) % SQUARE == 0
        along = find_run(operand.offset, "k", extent(contraction, "k"), SQUARE, is_aligned)
        if along:
            return SquareLoad.ALONG_K, along
    dot = contraction.arithmetic.dot
    is_plain = len(operand.parts) == 1 and not operand.bounds and operand.offset.stride_along("k") == 1
    if width == SQUARE and dot and dot.kind != "s16" and is_plain:
        return SquareLoad.WORDS_ALONG_K, None
    return SquareLoad.SCALARS, None
