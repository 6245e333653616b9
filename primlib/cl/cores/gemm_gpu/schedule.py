"""Choosing a tile and a split of k: a model of how long each choice keeps the busiest compute unit busy."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.device import Device
from primlib.cl.index import ceil_div

SPLITS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256)
MAX_SCRATCH = 2**27  # bytes of partial sums

# Estimates, in clocks.
START = 1500  # for a work-group to fill its pipeline and to store, beyond the bytes
STORE = 0.1  # for each output, on one compute unit
LAUNCH = 6000
SATURATION = 256  # work-items that keep a compute unit busy


@dataclass(frozen=True)
class GemmSchedule:
    kernel: TileKernel
    splits: int

    @property
    def steps(self) -> int:
        return ceil_div(self.kernel.problem.k, self.kernel.depth)

    @property
    def split_steps(self) -> int:
        return ceil_div(self.steps, self.splits)

    @property
    def tiles(self) -> tuple[int, int]:
        problem, tile = self.kernel.problem, self.kernel.tile
        return ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n)

    @property
    def groups(self) -> int:
        return self.tiles[0] * self.tiles[1] * self.splits * self.kernel.problem.batches

    @property
    def partial_sums(self) -> int:
        problem = self.kernel.problem
        return problem.batches * problem.m * problem.n * self.splits if self.splits > 1 else 0

    def clocks(self, device: Device, rate: int) -> float:
        tile, groups = self.kernel.tile, ceil_div(self.groups, device.compute_units)
        filled = min(1, min(groups, tile.resident) * tile.threads / SATURATION) ** 0.5
        work = tile.m * tile.n * (self.split_steps * tile.k / (rate * tile.speed * filled) + STORE)
        combine = LAUNCH + self.partial_sums * 2 * STORE / device.compute_units if self.splits > 1 else 0
        return groups * work + ceil_div(groups, tile.resident) * START + combine

    def __str__(self) -> str:
        return f"{self.kernel.tile}" + f" split {self.splits}" * (self.splits > 1)


def rank(kernels: list[TileKernel], device: Device, rate: int) -> list[GemmSchedule]:
    """The best schedule; then each smaller tile's best, to fall back on; then the rest that are worth timing."""

    def cost(schedule: GemmSchedule) -> float:
        return schedule.clocks(device, rate)

    by_tile = sorted(
        (sorted(_splittings(kernel, device), key=cost) for kernel in kernels), key=lambda own: cost(own[0])
    )
    best, *others = (own[0] for own in by_tile)
    others.sort(key=lambda other: _footprint(other) >= _footprint(best))
    return [best, *others, *(schedule for own in by_tile for schedule in own[1:3] if cost(schedule) < 1.3 * cost(best))]


def _splittings(kernel: TileKernel, device: Device) -> list[GemmSchedule]:
    """Those that leave no split empty."""
    limit = min(MAX_SCRATCH, device.max_allocation)
    schedules = (GemmSchedule(kernel, splits) for splits in (SPLITS if kernel.problem.may_split else [1]))
    return [
        own for own in schedules if own.split_steps * (own.splits - 1) < own.steps and own.partial_sums * 4 <= limit
    ]


def _footprint(schedule: GemmSchedule) -> int:
    return schedule.kernel.tile.m * schedule.kernel.tile.n
