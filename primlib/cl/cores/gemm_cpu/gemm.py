"""The planner of a GEMM on a CPU. `plan_gemm` takes every decision, and gemm.cl.mako prints the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_cpu import blocking, packing
from primlib.cl.cores.gemm_cpu.axes import Loop, addresses, covered, extent, loops
from primlib.cl.cores.gemm_cpu.blocking import LINE, SQUARE, BlockingChoice, CacheBlock, MicroTile, ThreadGrid
from primlib.cl.cores.gemm_cpu.direct_vector import direct_vector_launches
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.cores.gemm_cpu.packing import APacking, CopyByRows, CopyBySquares
from primlib.cl.cores.gemm_cpu.prefetch import APrefetch, BPrefetch, plan_a_prefetch, plan_b_prefetch
from primlib.cl.cores.gemm_cpu.split_k import can_split, split_k
from primlib.cl.cores.gemm_cpu.store import TileStore, plan_store
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, var
from primlib.cl.plan import Launch
from primlib.planning.require import require

STREAMED_KC = 8  # rows of a streamed B in one block: as many runs of memory as a processor prefetches at once
STREAMED_NC = 4096


@dataclass(frozen=True)
class CpuGemm:
    """The decisions for one GEMM kernel."""

    contraction: Contraction  # under split-K, its output is the scratch
    label: str  # names the plan in tuning files
    tile: MicroTile  # MR and NR
    block: CacheBlock  # KC, NC and MC
    micro_kernel: MicroKernel
    a_packing: APacking
    a_copy: CopyByRows | CopyBySquares | None  # None if A is read in place
    b_copy: CopyBySquares | None  # None if B is read in place
    packed_steps: int  # the steps along K that a packed row or panel has room for
    strip: int  # the tiles that are packed or stored together: 8 where their rows must make whole squares, else 1
    has_partial_tile: bool  # whether the last tile may pass the end of M
    has_partial_panel: bool  # whether the last panel passes the end of N
    store: TileStore
    a_prefetch: APrefetch
    b_prefetch: BPrefetch
    takes_k_range: bool  # whether K and its number of splits are launch arguments, as M always is
    threads: ThreadGrid
    combine: tuple[Launch, ...]  # under split-K, what adds up the parts
    short_kernels: tuple[MicroKernel, ...] = ()  # for a last tile with fewer rows, the shortest first

    @property
    def arithmetic(self) -> Arithmetic:
        return self.contraction.arithmetic

    @property
    def evens_out_tiles(self) -> bool:
        """Whether all tiles go to the tallest short kernel if that takes no more of them: 20 rows as 5 + 5 + 5 + 5.

        The tiles have equal shares of B to prefetch, and the last of 6 + 6 + 6 + 2 would have no time for its own.
        """
        return bool(self.short_kernels) and self.strip == 1

    @property
    def tile_rows(self) -> int | str:
        """The rows from one tile to the next, in C."""
        return "tile_rows" if self.evens_out_tiles else self.tile.mr

    @property
    def launches(self) -> tuple[Launch, ...]:
        return (self.launch_for(self.contraction, self.threads), *self.combine)

    def launch_for(self, contraction: Contraction, threads: ThreadGrid) -> Launch:
        """The kernel's launch for its own contraction, or for one that differs from that only in what varies."""
        scalars = {"m_size": contraction.m}
        if contraction.varies("n"):
            scalars["n_size"] = contraction.n
        if self.takes_k_range:
            scalars |= {"k_size": contraction.k, "splits": threads.splits}
        grid = threads.along_n, threads.along_m, contraction.batches * threads.splits
        template = "cores/gemm_cpu/gemm.cl.mako"
        return Launch(template, self, contraction.tensors, grid, (1, 1, 1), scalars, indices=contraction.indices)


def plan_gemm(
    contraction: Contraction,
    tile: MicroTile,
    device: Device,
    choice: BlockingChoice = blocking.DEFAULT,
    *,
    has_few_rows: bool = False,
    scratch: int = 0,
) -> CpuGemm:
    """The GEMM on `tile`. With `has_few_rows`, reading B is what takes time. Scratch is free from byte `scratch` on."""
    contraction.require_no_overflow()
    for zero_points in contraction.wide_zero_points:
        count = zero_points.desc.size
        require(count == 1, f"{zero_points.name} has {count} s32 values; needs one, or 8 bits")

    # 1. Read A and B in place if they suit the micro-kernel, and pack them if not.
    k_loops = _k_loops(contraction)
    a_packing = packing.choose_a_packing(contraction, tile, k_loops, choice)
    b_stride = packing.b_stride_in_place(contraction, tile, choice)  # 0 if B must be packed
    is_streamed = b_stride > max(tile.nr, choice.max_stride)

    # 2. Size the blocks for the caches.
    block = _choose_block(contraction, tile, k_loops, a_packing, choice, is_streamed)
    packed_steps = ceil_div(block.kc, LINE * contraction.arithmetic.terms_per_step) * LINE

    # 3. Share the blocks among threads, with split-K if C alone cannot keep them busy.
    tiles = ceil_div(contraction.m, tile.mr)
    panels = ceil_div(contraction.n, tile.nr)
    may_split = can_split(contraction)
    threads = blocking.choose_threads(device, block, contraction.batches, tiles, panels, contraction.k, may_split)
    combine: tuple[Launch, ...] = ()
    if threads.splits > 1:
        contraction, adding = split_k(contraction, threads.splits, scratch)
        combine = direct_vector_launches(adding, device)

    # 4. Choose how the sums are stored.
    store = plan_store(contraction, tile, is_single_tile=a_packing is not APacking.SQUARES)
    moves_squares = a_packing is APacking.SQUARES or store.column_run is not None

    # 5. Fit the micro-kernel to where A and B lie, and add the prefetches.
    kernel = _micro_kernel(contraction, tile, block, k_loops, a_packing, b_stride, packed_steps)
    a_prefetch = plan_a_prefetch(
        contraction, kernel, block, k_loops[0], a_packing, has_few_rows, is_streamed, choice.prefetches_rows
    )
    b_prefetch = plan_b_prefetch(contraction, kernel, has_few_rows, is_streamed)

    dot = contraction.arithmetic.dot
    return CpuGemm(
        contraction=contraction,
        label=f"{tile.mr}x{tile.nr}{dot.kind if dot else ''}{choice.label}",
        tile=tile,
        block=block,
        micro_kernel=replace(kernel, a_prefetches=a_prefetch.rows, b_prefetches=b_prefetch.addresses),
        a_packing=a_packing,
        a_copy=packing.plan_a_copy(contraction, tile, block, k_loops, a_packing),
        b_copy=None if b_stride else packing.plan_b_copy(contraction, tile, block),
        packed_steps=packed_steps,
        strip=SQUARE if moves_squares else 1,
        has_partial_tile=contraction.unit("m") % tile.mr != 0,
        has_partial_panel=contraction.n % tile.nr != 0,
        store=store,
        a_prefetch=a_prefetch,
        b_prefetch=b_prefetch,
        takes_k_range=threads.splits > 1 or contraction.varies("k"),
        threads=threads,
        combine=combine,
    )


def distinct_plans(
    plan: Callable[[BlockingChoice], Sequence[CpuGemm]], first: Sequence[BlockingChoice] = ()
) -> Iterator[Sequence[CpuGemm]]:
    """The GEMMs that `plan` gives for each blocking choice, those of `first` first, without repeats."""
    seen = []
    for choice in (*first, *blocking.CHOICES):
        gemms = plan(choice)
        decisions = [(gemm.a_packing, gemm.micro_kernel.b_stride, gemm.block) for gemm in gemms]
        if decisions not in seen:
            seen.append(decisions)
            yield gemms


def fixed_row_offsets(contraction: Contraction, tile: MicroTile) -> tuple[int, ...]:
    """How far each row of a tile lies from its first in A, if that is the same for every tile; otherwise nothing."""
    if contraction.unit("m") % tile.mr:
        return ()
    rows = [contraction.a.offset.substitute(m=var("tile") * tile.mr + row) for row in range(tile.mr)]
    distances = [row - rows[0] for row in rows]
    if any(distance.variables for distance in distances):
        return ()
    return tuple(distance.constant for distance in distances)


def _k_loops(contraction: Contraction) -> tuple[Loop, ...]:
    """K as nested loops through A, innermost first. A matmul has one, and a convolution up to one for each axis."""
    return loops(addresses(contraction.a), "k", extent(contraction, "k")) or (Loop(1, 1),)


def _choose_block(
    contraction: Contraction,
    tile: MicroTile,
    k_loops: Sequence[Loop],
    a_packing: APacking,
    choice: BlockingChoice,
    is_streamed: bool,
) -> CacheBlock:
    # A block keeps to the loops that the reader of A runs: the micro-kernel all of them, and a copy of rows the first.
    if a_packing is APacking.IN_PLACE:
        followed = k_loops
    elif a_packing is APacking.ROWS:
        followed = k_loops[:1]
    else:
        followed = ()
    sizes = [loop.size for loop in followed]
    rest = extent(contraction, "k") // covered(followed)
    if rest > 1 or not sizes:
        sizes.append(rest)

    if is_streamed:
        max_steps = STREAMED_KC
        b_words = STREAMED_KC * STREAMED_NC
    else:
        min_nc = ceil_div(min(contraction.n, choice.min_nc), tile.nr) * tile.nr
        room_for_a = blocking.MAX_KC // 2 if packing.needs_flags(contraction) else blocking.MAX_KC
        max_steps = min(room_for_a, choice.b_block // min_nc)
        b_words = choice.b_block
    if a_packing is APacking.IN_PLACE and rest > 1:  # the micro-kernel cannot take a step of the loop outside
        max_steps = min(max_steps, covered(followed))
    terms = contraction.arithmetic.terms_per_step
    floats = contraction.arithmetic.word_bytes // 4  # the limits count floats, so they hold half as many doubles
    max_kc = max_steps if is_streamed else max_steps // floats
    block = blocking.choose_block(
        tile, contraction.n, sizes, max_kc * terms, b_words * terms // floats, choice.c_block, contraction.varies("k")
    )
    return replace(block, tiles=ceil_div(block.tiles, floats))


def _micro_kernel(
    contraction: Contraction,
    tile: MicroTile,
    block: CacheBlock,
    k_loops: tuple[Loop, ...],
    a_packing: APacking,
    b_stride: int,
    packed_steps: int,
) -> MicroKernel:
    kernel = MicroKernel(tile, contraction.arithmetic, b_space="global" if b_stride else "private", b_stride=b_stride)
    if a_packing is APacking.SQUARES:
        return replace(kernel, a_stride=SQUARE)
    if a_packing is APacking.ROWS:
        return replace(kernel, flag_offset=packed_steps if packing.needs_flags(contraction) else 0)
    k_loops = (*k_loops, Loop(1, 0))  # a block may be all of the loops, and one step of what lies outside them
    return replace(
        kernel,
        a_space="global",
        a_stride=k_loops[block.k_level].stride,
        inner_loops=k_loops[: block.k_level],
        row_offsets=fixed_row_offsets(contraction, tile),
    )
