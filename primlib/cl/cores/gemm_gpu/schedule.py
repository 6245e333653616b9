"""The cost model of the GPU's GEMM, which chooses a tile and a split of k.

A large tile reuses its loads best, but a small output has too few of them to occupy every compute unit. *Split-K* makes
more work-groups by giving each a part of the sum, at the price of a second kernel that adds the parts. The model
estimates how many clocks the busiest compute unit needs under each choice.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.tiles import DeviceClass
from primlib.cl.device import Device
from primlib.cl.index import ceil_div

SPLITS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256)
MAX_SCRATCH = 2**27  # bytes of partial sums
WORTH_TIMING = 1.3  # a tuner is offered further splits whose estimate is within this factor of the best

# These are estimates.
START_CLOCKS = 1500  # for a work-group to fill its pipeline
STORE_CLOCKS = 0.1  # for one compute unit to store one output
LAUNCH_CLOCKS = 6000
SATURATION = 256  # work-items that keep a compute unit busy


class UnitWork(NamedTuple):
    """The terms of the cost model. `tools/gpu-report` fits a tile's speed and the constants above to them."""

    product_clocks: float  # at the full rate of the compute unit
    stores: float
    waves: int  # of work-groups that run at once
    further_launches: int


@dataclass(frozen=True)
class GemmSchedule:
    """A kernel with its tile, and the number of work-groups that share the sum of each tile."""

    kernel: TileKernel
    splits: int

    @property
    def steps(self) -> int:
        """How many steps along k the whole sum takes."""
        return ceil_div(self.kernel.problem.k, self.kernel.depth)

    @property
    def split_steps(self) -> int:
        """How many steps one work-group takes."""
        return ceil_div(self.steps, self.splits)

    @property
    def tiles(self) -> tuple[int, int]:
        """How many tiles cover the output, along m and along n."""
        problem, tile = self.kernel.problem, self.kernel.tile
        return ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n)

    @property
    def groups(self) -> int:
        tiles_m, tiles_n = self.tiles
        return ceil_div(tiles_m * tiles_n * self.splits * self.kernel.problem.batches, self.kernel.tile.per_group)

    @property
    def partial_sums(self) -> int:
        """How many sums wait in scratch for the second kernel."""
        problem = self.kernel.problem
        return problem.batches * problem.m * problem.n * self.splits if self.splits > 1 else 0

    @property
    def has_empty_split(self) -> bool:
        return self.split_steps * (self.splits - 1) >= self.steps

    @property
    def tile_area(self) -> int:
        """How many outputs one work-group computes."""
        tile = self.kernel.tile
        return tile.m * tile.n * tile.per_group

    def work(self, device: Device, table: DeviceClass) -> UnitWork:
        """What the busiest compute unit has to do."""
        tile = self.kernel.tile
        units = ceil_div(device.compute_units, table.engines)
        groups_per_unit = ceil_div(self.groups, units)
        outputs = groups_per_unit * self.tile_area
        threads_at_once = min(groups_per_unit, tile.resident) * tile.group_size
        occupancy = min(1, threads_at_once / SATURATION) ** 0.5
        return UnitWork(
            product_clocks=outputs * self.split_steps * tile.k / (table.rate * occupancy),
            stores=outputs + 2 * self.partial_sums / units,  # each partial sum is written and read once
            waves=ceil_div(groups_per_unit, tile.resident),
            further_launches=int(self.splits > 1),
        )

    def clocks(self, device: Device, table: DeviceClass) -> float:
        """The estimated time."""
        work = self.work(device, table)
        overheads = work.stores * STORE_CLOCKS + work.waves * START_CLOCKS + work.further_launches * LAUNCH_CLOCKS
        return work.product_clocks / self.kernel.tile.speed + overheads

    def __str__(self) -> str:
        if self.splits == 1:
            return str(self.kernel.tile)
        return f"{self.kernel.tile} split {self.splits}"


def rank(kernels: list[TileKernel], device: Device, table: DeviceClass) -> list[GemmSchedule]:
    """The schedules in the order in which to try them.

    The best one is first. The best of each other tile follows, smaller tiles first, because they are the fallback when
    a driver refuses a launch. The last are the other splits that are worth a tuner's time.
    """

    def cost(schedule: GemmSchedule) -> float:
        return schedule.clocks(device, table)

    by_tile = [sorted(_possible_splits(kernel, device), key=cost) for kernel in kernels]
    by_tile.sort(key=lambda schedules: cost(schedules[0]))
    best = by_tile[0][0]
    other_tiles = [schedules[0] for schedules in by_tile[1:]]
    other_tiles.sort(key=lambda other: other.tile_area >= best.tile_area)
    other_splits = [schedule for schedules in by_tile for schedule in schedules[1:3]]
    return [best, *other_tiles, *(other for other in other_splits if cost(other) < WORTH_TIMING * cost(best))]


def _possible_splits(kernel: TileKernel, device: Device) -> list[GemmSchedule]:
    """The kernel's schedules that leave no split empty, and whose partial sums fit the scratch."""
    limit = min(MAX_SCRATCH, device.max_allocation)
    counts = SPLITS if kernel.problem.may_split else (1,)
    schedules = [GemmSchedule(kernel, splits) for splits in counts]
    return [schedule for schedule in schedules if not schedule.has_empty_split and schedule.partial_sums * 4 <= limit]
