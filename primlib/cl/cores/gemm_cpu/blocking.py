"""The sizes of a GEMM's loops, from the registers outwards: MR and NR, then KC, NC and MC, then the threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.cl.codegen.printer import vector
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, power_of_two_from

LINE = 16  # floats in a cache line
SQUARE = 8  # the side of the pieces in which a matrix is packed or transposed

MAX_MR = 10  # each row of a tile takes a general register for its pointer
MANY_ROWS = 128  # from here on, the tile is the same for any number of rows
BUSY_ACCUMULATORS = 9  # with fewer, a step waits for the multiply-adds of the step before

# OpenCL reports only the last cache level. These sizes, in floats, suit a second level of 512 KB or more.
B_BLOCK = 36 * 1024  # KC * NC: the block of B, which every tile of a work-item reads
C_BLOCK = 48 * 1024  # MC * NC: the partial sums that a work-item keeps between blocks of K
MIN_NC = 128  # the fewest columns that repay fetching a tile's rows of A
MAX_KC = 1024  # so that a tile's rows of A stay in the first level
MAX_STRIDE = 128  # steps up to this long use a cache's sets and a page well

LAUNCH = 4000  # the time of one more launch, in steps of the micro-kernel


@dataclass(frozen=True)
class BlockingChoice:
    """What the tuner may vary about the blocking. Tuning files hold the label."""

    label: str = ""
    b_block: int = B_BLOCK
    c_block: int = C_BLOCK
    min_nc: int = MIN_NC
    max_stride: int = MAX_STRIDE  # an operand with longer steps along K is packed
    streams_b: bool = False  # for few rows: B is read in place whatever its stride, a few of its rows at a time
    prefetches_rows: bool = False  # for long blocks of K: the micro-kernel prefetches all of the next tile's rows of A


DEFAULT = BlockingChoice()
STREAMED = BlockingChoice("-streamed", streams_b=True)
WIDE = BlockingChoice("-wide", min_nc=2 * MIN_NC)
SHALLOW = BlockingChoice("-shallow", min_nc=8 * MIN_NC)
# The two tall choices need a second-level cache of 1 MB. Both pack B less often, and the wide one packs A less often.
TALL = BlockingChoice("-tall", b_block=128 * 1024, c_block=3 * C_BLOCK, prefetches_rows=True)
TALL_AND_WIDE = BlockingChoice("-tall-wide", c_block=3 * C_BLOCK, min_nc=2 * MIN_NC)
CHOICES = (
    DEFAULT,
    WIDE,
    BlockingChoice("-deep", min_nc=MIN_NC // 2),
    BlockingChoice("-small", b_block=B_BLOCK // 2),
    BlockingChoice("-large", b_block=2 * B_BLOCK),
    BlockingChoice("-copied", max_stride=LINE),
)


@dataclass(frozen=True)
class MicroTile:
    """The accumulators of the micro-kernel: `mr` rows, each of `vectors` registers with `lanes` lanes."""

    mr: int
    vectors: int
    lanes: int

    @property
    def nr(self) -> int:
        """The columns of a tile, and so of a panel of B."""
        return self.vectors * self.lanes

    @property
    def accumulators(self) -> int:
        return self.mr * self.vectors

    @property
    def type(self) -> str:
        """The C type of one register of floats."""
        return vector("float", self.lanes)


def choose_tile(
    device: Device, m: int, n: int, *, spare: int = 0, max_vectors: int = 0, repeats: bool = False
) -> MicroTile:
    """The tile for a C of `m` by `n`. NR depends on `n` alone, so that packed weights serve any number of rows.

    A step needs `spare` registers for values of its own. `max_vectors` replaces the usual limit on the tile's width.
    With `repeats`, the tile must also suit any multiple of `m` rows.
    """
    lanes = min(device.lanes, power_of_two_from(n))
    vectors = even_part(ceil_div(n, lanes), max_vectors or device.vector_registers // 8)
    # One register holds the broadcast element of A, and one for each vector holds the row of B.
    free_registers = device.vector_registers - 1 - vectors - spare
    tallest = min(MAX_MR, free_registers // vectors)
    if m >= MANY_ROWS:
        return MicroTile(tallest, vectors, lanes)

    def time(mr: int) -> float:
        """A tile is computed whole even where it passes the last row. Loading B costs about a third of a row."""
        return ceil_div(m, mr) * (max(mr * vectors, BUSY_ACCUMULATORS) + 0.3 * vectors)

    shortest = max(1, tallest - 1) if repeats else 1
    return MicroTile(min(range(shortest, tallest + 1), key=time), vectors, lanes)


@dataclass(frozen=True)
class CacheBlock:
    """What a work-item keeps in cache: KC by NC of B, and MC by NC of partial sums.

    K may be a nest of loops, such as a convolution's taps around its channels. A block of K is then some steps of one
    of those loops, each with all the loops inside it. For a matmul K is one loop, and the defaults say so.
    """

    kc: int
    panels: int  # NC / NR
    tiles: int  # MC / MR; 0 if K is a single block, which leaves no partial sums and so no limit on the rows
    k_level: int = 0  # the loop that the blocks cut, counted from the innermost
    k_step: int = 1  # the terms in one step of that loop
    k_period: int = 0  # the terms in that whole loop, which no block crosses; 0 for the outermost loop

    @property
    def k_granule(self) -> int:
        """Split-K divides a sum at multiples of this many terms."""
        return self.k_step if self.k_step > 1 else LINE


def choose_block(
    tile: MicroTile, n: int, k_loops: Sequence[int], max_kc: int, b_block: int, c_block: int, k_varies: bool
) -> CacheBlock:
    """The block with at most `max_kc` terms, `b_block` elements of B and `c_block` partial sums.

    `k_loops` are the sizes of K's loops, innermost first. With `k_varies`, the outermost may have any size.
    """
    level = max(level for level in range(len(k_loops)) if math.prod(k_loops[:level]) <= max_kc)
    step = math.prod(k_loops[:level])
    is_outermost = level == len(k_loops) - 1
    if k_varies and is_outermost:
        kc = max_kc // step * step
    elif step == 1:
        whole_lines = ceil_div(even_part(k_loops[level], max_kc), LINE) * LINE
        kc = min(whole_lines, k_loops[level], max_kc)
    else:
        kc = even_part(k_loops[level], max_kc // step) * step
    panels = even_part(ceil_div(n, tile.nr), max(1, b_block // (kc * tile.nr)))
    is_one_block = kc == math.prod(k_loops) and not k_varies
    tiles = 0 if is_one_block else max(1, c_block // (panels * tile.nr * tile.mr))
    period = 0 if is_outermost else step * k_loops[level]
    return CacheBlock(kc, panels, tiles, level, step, period)


class ThreadGrid(NamedTuple):
    """How many work-items share each axis of one GEMM of the batch."""

    along_n: int
    along_m: int
    splits: int  # along K


def choose_threads(
    device: Device, block: CacheBlock, batches: int, tiles: int, panels: int, k: int, may_split: bool
) -> ThreadGrid:
    """The grid that finishes soonest, among those in which no work-item has more than a block."""
    cores = device.compute_units
    granules = ceil_div(k, block.k_granule)

    def time(grid: ThreadGrid) -> float:
        """In steps of the micro-kernel. Fetching B costs about as much as two more tiles, and A as half a panel."""
        calls = (ceil_div(panels, grid.along_n) + 0.5) * (ceil_div(tiles, grid.along_m) + 2)
        steps = min(k, ceil_div(granules, grid.splits) * block.k_granule) + LINE
        rounds = ceil_div(math.prod(grid) * batches, cores)
        combining = LAUNCH + 16 * grid.splits * batches * tiles * panels / cores if grid.splits > 1 else 0
        return rounds * calls * steps + combining

    max_splits = min(cores, granules) if may_split else 1
    return min(_candidate_grids(block, tiles, panels, cores, max_splits), key=time)


def narrowed_for_cores(device: Device, block: CacheBlock, panels: int) -> CacheBlock:
    """The block, no wider than this one, whose width deals the panels out to the cores most evenly.

    With few rows, reading B takes the time. Cores that shared the rows of a block instead would each read all of it.
    """
    cores = device.compute_units

    def busiest(width: int) -> float:
        """The panels of the core that has the most. Starting a block costs about a tenth of one."""
        return ceil_div(ceil_div(panels, width), cores) * (width + 0.1)

    return replace(block, panels=min(range(block.panels, 0, -1), key=busiest))


def _candidate_grids(block: CacheBlock, tiles: int, panels: int, cores: int, max_splits: int) -> Iterator[ThreadGrid]:
    """The grids from the coarsest that the block allows up to those with about one more work-item for each core."""
    least_along_n = ceil_div(panels, block.panels)
    least_along_m = ceil_div(tiles, block.tiles) if block.tiles else 1
    for splits in {ceil_div(max_splits, parts) for parts in range(1, max_splits + 1)}:
        most_along_n = min(panels, least_along_n + cores // splits)
        for along_n in range(least_along_n, most_along_n + 1):
            spread = splits * (along_n - least_along_n + 1)
            most_along_m = min(tiles, least_along_m + ceil_div(cores, spread))
            for along_m in range(least_along_m, most_along_m + 1):
                yield ThreadGrid(along_n, along_m, splits)


def even_part(size: int, limit: int) -> int:
    """The size of the fewest equal parts of `size` that stay within `limit`."""
    return ceil_div(size, ceil_div(size, limit))
