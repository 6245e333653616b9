"""Which accesses of a GEMM get software prefetches, because a processor cannot foresee them.

Prefetches change no result. prefetch.cl.mako prints them.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_cpu.axes import Loop, is_contiguous
from primlib.cl.cores.gemm_cpu.blocking import LINE, CacheBlock
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.cores.gemm_cpu.packing import APacking, has_every_other_row
from primlib.cl.index import ceil_div, var
from primlib.dtypes import FOUR_BITS

FEW_ROWS = 256  # with fewer rows than this, a GEMM's time goes into reading B


class Fetch(enum.Enum):
    """Who prefetches an operand's next data."""

    NOBODY = enum.auto()
    MICRO_KERNEL = enum.auto()  # a little in each turn of its loop, where a burst would stall
    CALLER = enum.auto()  # a share before each call of the micro-kernel


@dataclass(frozen=True)
class APrefetch:
    """The prefetch of the next tile's rows of A."""

    by: Fetch
    rows: int = 0  # by the micro-kernel: how many rows each call takes
    terms: int = 0  # by the caller: how many terms at the start of each row
    rows_per_line: int = 0  # by the caller, if A is packed by squares: how many rows share a cache line


@dataclass(frozen=True)
class BPrefetch:
    """The prefetch of the next block of B."""

    by: Fetch
    addresses: int = 0  # by the micro-kernel: how many in each turn of its loop
    panel_stride: int = 0  # by the micro-kernel: the elements from one panel to the next
    is_by_rows: bool = False  # by the caller: whether B is contiguous along N


def plan_a_prefetch(
    contraction: Contraction,
    kernel: MicroKernel,
    block: CacheBlock,
    segment: Loop,
    packing: APacking,
    has_few_rows: bool,
    is_streamed: bool,
    prefetches_rows: bool,
) -> APrefetch:
    """`segment` is K's innermost loop. While B is streamed, blocks of K are so short that A needs no help."""
    panels = ceil_div(contraction.n, kernel.tile.nr)
    rows_per_call = ceil_div(kernel.tile.mr, block.panels)
    has_contiguous_rows = packing is APacking.IN_PLACE and kernel.a_stride == 1 and not kernel.inner_loops
    whole_rows_pay = rows_per_call <= 3 if prefetches_rows else rows_per_call <= 2 and panels <= 8
    if has_contiguous_rows and whole_rows_pay and not has_few_rows:
        return APrefetch(Fetch.MICRO_KERNEL, rows=rows_per_call)
    if is_streamed:
        return APrefetch(Fetch.NOBODY)
    if packing is APacking.SQUARES:
        return APrefetch(Fetch.CALLER, rows_per_line=LINE // 2 if has_every_other_row(contraction) else LINE)
    if segment.size >= 2 * LINE and kernel.loops[-1].stride == 1 and panels > 1:
        # Once a row has started, the processor's own prefetcher follows it.
        return APrefetch(Fetch.CALLER, terms=min(segment.size, block.kc, 4 * LINE))
    return APrefetch(Fetch.NOBODY)


def plan_b_prefetch(contraction: Contraction, kernel: MicroKernel, has_few_rows: bool, is_streamed: bool) -> BPrefetch:
    """A streamed B is left to the processor's own prefetcher, and an element of 4 bits has no address."""
    b = contraction.b
    tile = kernel.tile
    if has_few_rows and kernel.b_stride == tile.nr:
        panel_stride = b.offset.substitute(n=var("panel") * tile.nr).stride_along("panel")
        if panel_stride:
            lines = ceil_div(tile.nr * contraction.arithmetic.word_bytes, 4 * LINE)
            return BPrefetch(Fetch.MICRO_KERNEL, addresses=lines, panel_stride=panel_stride)
    if is_streamed or b.tensors[0].desc.dtype in FOUR_BITS:
        return BPrefetch(Fetch.NOBODY)
    return BPrefetch(Fetch.CALLER, is_by_rows=is_contiguous(b.offset, "n", tile.lanes))
