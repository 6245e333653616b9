"""How a CPU's threads share Winograd's tiles and columns, and in which blocks they take them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from primlib.cl.cores.gemm_cpu.blocking import LINE, MicroTile, even_part
from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.conv.winograd import costs
from primlib.cl.ops.conv.winograd.products import BLOCK_COLUMNS, SHORTER, odd_lines, tallest_tile
from primlib.cl.ops.conv.winograd.tiling import Tiling

MAX_SUMS = 108 * 1024  # floats in a thread's private memory
MAX_KC = 128  # short sums keep the weights in the first cache level, and the rounding error small
GROUP_COUNTS = (1, 2, 3, 5, 8)  # the numbers of groups of rows in a block that are worth trying


class WinogradThreads(NamedTuple):
    """How many threads share the panels of output channels, and how many the tiles."""

    along_panels: int
    along_tiles: int

    def __str__(self) -> str:
        return f"threads {self.along_tiles}x{self.along_panels}"


@dataclass(frozen=True)
class WinogradSchedule:
    """A thread has a share of the tiles and of the panels, and takes them a block at a time."""

    tiling: Tiling
    device: Device
    tile: MicroTile
    threads: WinogradThreads
    block_panels: int
    block_tiles: int

    @property
    def groups(self) -> int:
        """The calls of the micro-kernel that cover a block's tiles."""
        return ceil_div(self.block_tiles, self.tile.mr)

    @property
    def b_prefetches(self) -> int:
        """The lines that a micro-kernel must prefetch in each turn, for the groups to get all the next weights."""
        return ceil_div(UNROLL * self.tile.nr, LINE * self.groups)

    @property
    def block_rows(self) -> int:
        """The rows of a block's GEMMs: its tiles, or more if they are too few for the shortest micro-kernel."""
        return max(self.block_tiles, self.groups * (self.tile.mr - SHORTER))

    @property
    def sums_step(self) -> int:
        """The floats from one position's sums to the next's."""
        return odd_lines(self.block_panels * self.block_rows * self.tile.nr)

    @property
    def inputs_step(self) -> int:
        """The floats from one position's transformed inputs to the next's."""
        return odd_lines(self.block_rows * odd_lines(self.tiling.channels))

    @cached_property
    def time(self) -> float:
        """The estimate for the thread with the largest share."""
        tiling, tile = self.tiling, self.tile
        panels = ceil_div(ceil_div(tiling.columns, tile.nr), self.threads.along_panels)
        tiles = ceil_div(tiling.tiles, self.threads.along_tiles)
        blocks = ceil_div(tiles, self.block_tiles)
        # For one position of one block and one panel, the weights arrive while the products run.
        calls = self.groups * ceil_div(tiling.channels, MAX_KC)
        products = self.block_rows * tiling.channels * tile.vectors * costs.PRODUCT + calls * costs.CALL
        all_weights = tiling.positions * tiling.channels * tiling.columns
        fetching = tiling.channels * tile.nr * costs.fetch_time(tiling.op, self.device, all_weights)
        each_tile = ceil_div(tiling.channels, tile.lanes) * costs.INPUT + panels * tile.vectors * costs.OUTPUT
        return tiling.positions * (blocks * panels * costs.overlapped(products, fetching) + tiles * each_tile)

    def __str__(self) -> str:
        return f"{self.tiling} blocks {self.block_tiles}x{self.block_panels * self.tile.nr} {self.threads}"


def ranked(tiling: Tiling, device: Device) -> list[WinogradSchedule]:
    """The schedules of a tiling, fastest first."""
    return sorted(_schedules(tiling, device), key=lambda schedule: schedule.time)


def thread_grids(tiling: Tiling, tile: MicroTile, device: Device) -> list[WinogradThreads]:
    """The ways to share the work among at most one thread for each core that are worth considering."""
    panels = ceil_div(tiling.columns, tile.nr)
    cores = device.compute_units
    shares = {ceil_div(panels, threads) for threads in range(1, cores + 1)}
    counts = sorted({ceil_div(panels, share) for share in shares})
    return [WinogradThreads(count, min(tiling.tiles, cores // count)) for count in counts]


def _schedules(tiling: Tiling, device: Device) -> Iterator[WinogradSchedule]:
    tile = tallest_tile(device, tiling.columns)
    for threads in thread_grids(tiling, tile, device):
        panels = ceil_div(ceil_div(tiling.columns, tile.nr), threads.along_panels)
        tiles = ceil_div(tiling.tiles, threads.along_tiles)
        block_panels = min(panels, ceil_div(BLOCK_COLUMNS, tile.nr))
        for block_tiles in sorted({even_part(tiles, groups * tile.mr) for groups in GROUP_COUNTS}):
            schedule = WinogradSchedule(tiling, device, tile, threads, block_panels, block_tiles)
            if tiling.positions * schedule.sums_step <= MAX_SUMS:
                yield schedule
