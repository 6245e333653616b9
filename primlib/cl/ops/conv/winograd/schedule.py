"""How a CPU's threads share the tiles and the columns, and a model of how long each way takes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from primlib.cl.cores.gemm_cpu.blocking import LINE, MicroTile
from primlib.cl.cores.gemm_cpu.product import require_vectors
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.conv.winograd.matrices import TAPS
from primlib.cl.ops.conv.winograd.tiling import Tiling
from primlib.planning.require import require

SUMS = 108 * 1024  # floats in a thread's private memory
CHUNK = 128  # terms that are summed in registers. Short sums keep the weights in the first cache, and the error small
BLOCK_COLUMNS = 64
GROUPS = (1, 2, 3, 5, 8)  # register tiles down a block
SHORTER = 2  # rows that a register tile may lack

# Estimates, in the time that a core takes for one vector's multiply-add at its peak.
PRODUCT = 1.1
CALL = 40  # of the register tile
INPUT, OUTPUT = 16, 12  # to transform one vector, for each position
WEIGHT = 6  # to transform and store one float
CACHED, UNCACHED = 0.45, 1.1  # for one float of the weights to arrive
DIRECT = 1.2  # a product of the direct kernel
LAUNCH = 60_000
MARGIN = 1.15  # by which these must favour Winograd


def require_cpu(device: Device) -> None:
    require_vectors(device)
    require(device.lanes >= 4, f"the device has {device.lanes} lanes; needs 4")


def register_tile(device: Device, columns: int) -> MicroTile:
    """The tallest for these columns, in whole vectors."""
    return MicroTile.of(device, 2**31, max(columns, device.lanes))


def odd_lines(floats: int) -> int:
    """At least `floats`, as a stride whose multiples fall in different sets of a cache."""
    return (ceil_div(floats, LINE) | 1) * LINE


@dataclass(frozen=True)
class WinogradSchedule:
    """A thread has a share of the tiles and of the panels, which it takes in blocks."""

    tiling: Tiling
    device: Device
    tile: MicroTile
    grid: tuple[int, int]  # threads across the panels, and down the tiles
    block_panels: int
    block_tiles: int

    @property
    def panels(self) -> int:
        return ceil_div(self.tiling.columns, self.tile.width)

    @property
    def share(self) -> tuple[int, int]:
        """The most panels and tiles that a thread has."""
        return ceil_div(self.panels, self.grid[0]), ceil_div(self.tiling.tiles, self.grid[1])

    @property
    def groups(self) -> int:
        """Register tiles down a block."""
        return ceil_div(self.block_tiles, self.tile.rows)

    @property
    def fetches(self) -> int:
        """Lines of the next weights that a register tile must fetch in 4 terms, for the block's to fetch them all."""
        return ceil_div(4 * self.tile.width, LINE * self.groups)

    @property
    def block_rows(self) -> int:
        """Its tiles, or more if they are too few for the shortest register tiles."""
        return max(self.block_tiles, self.groups * (self.tile.rows - SHORTER))

    @property
    def sums_step(self) -> int:
        """Floats from one position's sums to the next's."""
        return odd_lines(self.block_panels * self.block_rows * self.tile.width)

    @property
    def inputs_step(self) -> int:
        return odd_lines(self.block_rows * odd_lines(self.tiling.channels))

    @cached_property
    def time(self) -> float:
        tiling, tile, (panels, tiles) = self.tiling, self.tile, self.share
        blocks, depth = ceil_div(tiles, self.block_tiles), tiling.channels
        calls = self.groups * ceil_div(depth, CHUNK)
        products = self.block_rows * depth * tile.vectors * PRODUCT + calls * CALL
        stream = depth * tile.width * _fetch_time(self.device, tiling.positions * depth * tiling.columns)
        transforms = tiles * (ceil_div(depth, tile.lanes) * INPUT + panels * tile.vectors * OUTPUT)
        return tiling.positions * (blocks * panels * _overlapped(products, stream) + transforms)

    def __str__(self) -> str:
        block = f"{self.block_tiles}x{self.block_panels * self.tile.width}"
        return f"{self.tiling} blocks {block} threads {self.grid[1]}x{self.grid[0]}"


def ranked(tiling: Tiling, device: Device) -> list[WinogradSchedule]:
    return sorted(_schedules(tiling, device), key=lambda schedule: schedule.time)


def grids(tiling: Tiling, tile: MicroTile, device: Device) -> list[tuple[int, int]]:
    """The threads across the panels and down the tiles that are worth considering."""
    panels, units = ceil_div(tiling.columns, tile.width), device.compute_units
    across = sorted({ceil_div(panels, ceil_div(panels, threads)) for threads in range(1, units + 1)})
    return [(threads, min(tiling.tiles, units // threads)) for threads in across]


def _schedules(tiling: Tiling, device: Device) -> Iterator[WinogradSchedule]:
    tile = register_tile(device, tiling.columns)
    for across, down in grids(tiling, tile, device):
        panels, tiles = ceil_div(tiling.columns, tile.width), ceil_div(tiling.tiles, down)
        block_panels = min(ceil_div(panels, across), ceil_div(BLOCK_COLUMNS, tile.width))
        for limit in sorted({ceil_div(tiles, ceil_div(tiles, groups * tile.rows)) for groups in GROUPS}):
            schedule = WinogradSchedule(tiling, device, tile, (across, down), block_panels, limit)
            if tiling.positions * schedule.sums_step <= SUMS:
                yield schedule


def require_gain(tiling: Tiling, time: float, device: Device) -> None:
    """Decline unless `time` clearly beats the direct kernel's."""
    gain = _direct_time(tiling, device) / (time + LAUNCH)
    require(gain > MARGIN, f"algorithm is auto, and the estimated speed is {gain:.2f} of direct; needs {MARGIN}")


def _direct_time(tiling: Tiling, device: Device) -> float:
    weights = TAPS**2 * tiling.channels * tiling.columns
    pixels = tiling.batch * math.prod(axis.output for axis in tiling.axes)
    products = pixels * weights / tiling.columns * ceil_div(tiling.columns, device.lanes) * DIRECT
    return _overlapped(products, weights * _fetch_time(device, weights)) / device.compute_units


def weights_time(tiling: Tiling, device: Device) -> float:
    """To transform the weights, in a launch of its own."""
    floats = tiling.positions * tiling.channels * tiling.columns
    return LAUNCH + floats * WEIGHT / device.compute_units


def _fetch_time(device: Device, floats: int) -> float:
    return CACHED if 4 * floats <= device.cache / 2 else UNCACHED


def _overlapped(first: float, second: float) -> float:
    return math.hypot(first, second)
