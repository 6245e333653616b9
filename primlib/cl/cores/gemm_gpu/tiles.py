"""Tile shapes, and the table of those worth trying on each class of device."""

from __future__ import annotations

from dataclasses import dataclass

WARP = 32  # work-items that share a warp tile. On hardware with another width, this only shapes the accesses.


@dataclass(frozen=True)
class GpuTile:
    """A work-group computes m x n outputs, k terms at a step. Each of its warps owns warp_m x warp_n of them."""

    m: int
    n: int
    k: int  # for matrix units, in 16-bit elements
    warp_m: int
    warp_n: int
    speed: float  # the share of the class's `rate` that a full compute unit reaches
    resident: int  # work-groups that fit one compute unit
    stages: int = 2  # buffers in local memory

    @property
    def warps(self) -> int:
        return self.m // self.warp_m * (self.n // self.warp_n)

    @property
    def threads(self) -> int:
        return self.warps * WARP

    def __str__(self) -> str:
        """For example 128x256x64/64x64/3s: the tile, a warp's share of it, and the stages if there are over two."""
        shape = f"{self.m}x{self.n}x{self.k}/{self.warp_m}x{self.warp_n}"
        return f"{shape}/{self.stages}s" if self.stages > 2 else shape


@dataclass(frozen=True)
class DeviceClass:
    """The tiles to choose from on one vendor's devices."""

    rate: int  # multiply-adds that one compute unit starts in a clock
    tiles: tuple[GpuTile, ...]


_SMALL = (
    GpuTile(64, 64, 16, warp_m=32, warp_n=32, speed=0.55, resident=4),
    GpuTile(32, 64, 16, warp_m=16, warp_n=32, speed=0.4, resident=6),
    GpuTile(64, 32, 16, warp_m=16, warp_n=32, speed=0.4, resident=6),
    GpuTile(32, 32, 16, warp_m=16, warp_n=32, speed=0.35, resident=8),
    GpuTile(16, 32, 8, warp_m=16, warp_n=32, speed=0.25, resident=16),
)
_LARGE = (
    GpuTile(128, 128, 8, warp_m=32, warp_n=64, speed=0.7, resident=2),
    GpuTile(128, 64, 16, warp_m=32, warp_n=64, speed=0.68, resident=3),
    GpuTile(64, 128, 16, warp_m=32, warp_n=64, speed=0.68, resident=3),
)
_HUGE = (  # 16 x 8 sums for each work-item, which takes all of its 255 registers
    GpuTile(128, 256, 8, warp_m=64, warp_n=64, speed=0.74, resident=1),
    GpuTile(128, 128, 16, warp_m=64, warp_n=64, speed=0.73, resident=2),
)

# The speeds are estimates: `tools/gpu-report --plans 20` shows how the tiles really rank on a device.
FMA_CLASSES = {
    "nvidia": DeviceClass(128, _HUGE + _LARGE + _SMALL),
    "amd": DeviceClass(64, _LARGE + _SMALL),
    "intel": DeviceClass(8, _SMALL),  # a compute unit is one vector engine, whose registers an 8x8 tile can overflow
    "arm": DeviceClass(32, _SMALL[1:]),
    "apple": DeviceClass(128, _SMALL),
    "unknown": DeviceClass(64, _SMALL),
}

MMA_CLASS = DeviceClass(
    2048,
    (
        GpuTile(128, 256, 64, warp_m=64, warp_n=64, speed=0.55, resident=1, stages=3),
        GpuTile(128, 128, 64, warp_m=64, warp_n=64, speed=0.52, resident=2, stages=3),
        GpuTile(128, 128, 32, warp_m=64, warp_n=64, speed=0.45, resident=2, stages=3),
        GpuTile(128, 64, 32, warp_m=64, warp_n=32, speed=0.35, resident=3, stages=4),
        GpuTile(64, 128, 32, warp_m=32, warp_n=64, speed=0.35, resident=3, stages=4),
        GpuTile(64, 64, 64, warp_m=32, warp_n=32, speed=0.28, resident=4, stages=3),
        GpuTile(32, 32, 32, warp_m=16, warp_n=32, speed=0.12, resident=8, stages=3),
    ),
)
