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
    members: int = WARP  # of a warp
    slices: int = 1  # sets of warps that each take a part of every step, and add their sums at the end
    per_group: int = 1  # tiles that one work-group computes, if each needs only one work-item

    @property
    def warps(self) -> int:
        return self.m // self.warp_m * (self.n // self.warp_n)

    @property
    def threads(self) -> int:
        """How many work-items compute one tile."""
        return self.warps * self.members * self.slices

    @property
    def group_size(self) -> int:
        return self.threads * self.per_group

    def __str__(self) -> str:
        """For example 128x256x64/64x64/3s: the tile, a warp's share of it, and the stages if there are over two."""
        if self.per_group > 1:
            return f"{self.m}x{self.n}x{self.k} in registers"
        shape = f"{self.m}x{self.n}x{self.k}/{self.warp_m}x{self.warp_n}"
        if self.slices > 1:
            return f"{shape} in {self.slices} slices"
        return f"{shape}/{self.stages}s" if self.stages > 2 else shape


@dataclass(frozen=True)
class DeviceClass:
    """The tiles to choose from on one vendor's devices."""

    rate: int  # multiply-adds that one compute unit, or its `engines` together, start in a clock
    tiles: tuple[GpuTile, ...]
    engines: int = 1  # how many of the compute units that the driver reports share one work-group and its local memory


def _in_registers(m: int, n: int, k: int, speed: float) -> GpuTile:
    return GpuTile(m, n, k, warp_m=m, warp_n=n, speed=speed, resident=8, members=1, per_group=64)


_REGISTERS = (
    _in_registers(8, 4, 4, speed=0.18),
    _in_registers(4, 8, 4, speed=0.18),
    _in_registers(4, 4, 4, speed=0.14),
    _in_registers(1, 4, 8, speed=0.03),
)
_SLICED = (
    GpuTile(64, 64, 16, warp_m=32, warp_n=32, speed=0.5, resident=2, slices=2),
    GpuTile(32, 32, 32, warp_m=16, warp_n=32, speed=0.33, resident=2, slices=4),
    GpuTile(16, 32, 32, warp_m=16, warp_n=32, speed=0.25, resident=4, slices=4),
)
_SMALL = (
    GpuTile(64, 64, 16, warp_m=32, warp_n=32, speed=0.55, resident=4),
    GpuTile(32, 64, 16, warp_m=16, warp_n=32, speed=0.4, resident=6),
    GpuTile(64, 32, 16, warp_m=16, warp_n=32, speed=0.4, resident=6),
    GpuTile(32, 32, 16, warp_m=16, warp_n=32, speed=0.35, resident=8),
    GpuTile(16, 32, 8, warp_m=16, warp_n=32, speed=0.25, resident=16),
    *_SLICED,
    *_REGISTERS,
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
    "amd_rdna": DeviceClass(128, _LARGE + _SMALL),  # the driver reports a pair of units as one
    "intel": DeviceClass(128, _SMALL, engines=16),  # 8 x 8 sums can overflow a work-item's registers
    "arm": DeviceClass(32, _SMALL[1:]),
    "qualcomm": DeviceClass(32, _SMALL[1:]),
    "no_local_memory": DeviceClass(32, _REGISTERS),
    "apple": DeviceClass(128, _SMALL),
    "unknown": DeviceClass(64, _SMALL),
}
