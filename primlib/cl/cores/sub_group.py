"""Sub-groups: the neighbouring work-items that a GPU runs in step, and that can swap values without local memory.

NVIDIA calls one a warp, and AMD a wave. OpenCL C 1.2 has no word for the swap, so each vendor's own is used, but only
after a self-check on the device. A CPU device runs a portable twin, which swaps through local memory.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from primlib.cl.device import Device
from primlib.cl.index import power_of_two_within
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.layout import MemoryDesc

FEATURE = "shuffle"
PORTABLE_SIZE = 8
CHECKED_GROUP = 256  # work-items


@dataclass(frozen=True)
class SubGroup:
    """How sub_group.cl.mako swaps values."""

    kind: str  # "nvidia", "amd", "intel" or "portable"
    size: int  # work-items. The hardware's sub-group is this large, or a multiple of it.

    @property
    def distances(self) -> list[int]:
        """The steps after which each work-item has met all the others: 1, 2, 4 and so on."""
        return [1 << step for step in range(self.size.bit_length() - 1)]


def offered_sub_group(device: Device) -> SubGroup | None:
    """The swap that the device's compiler should have."""
    if "cl_intel_subgroups" in device.extensions and device.sub_group_sizes:
        return SubGroup("intel", min(device.sub_group_sizes))  # the compiler chooses among those sizes
    if device.is_cpu:
        return SubGroup("portable", PORTABLE_SIZE)
    if device.compute_capability >= 30:
        return SubGroup("nvidia", 32)
    return SubGroup("amd", 32) if device.architecture else None


def checked_sub_group(device: Device) -> SubGroup | None:
    """The swap that has passed its self-check on the device, if there is one."""
    sub_group = offered_sub_group(device)
    if sub_group is None or device.max_group < sub_group.size or device.why_unsupported(FEATURE):
        return None
    return sub_group


def check_sub_group(device: Device, run: Callable[[Plan, dict[str, np.ndarray]], np.ndarray]) -> str:
    """Have each work-item fetch the number of each of its partners. The result is why that fails, or ""."""
    sub_group = offered_sub_group(device)
    if sub_group is None:
        return "the device has no known way to swap values in a sub-group"
    group = min(CHECKED_GROUP, power_of_two_within(device.max_group))
    expected = np.bitwise_xor.outer(sub_group.distances, np.arange(group))
    dst = Tensor("dst", MemoryDesc(expected.shape), writes=True)
    launch = Launch("cores/sub_group_probe.cl.mako", sub_group, (dst,), grid=(1,), group=(group,))
    wrong = np.count_nonzero(run(Plan({"dst": dst.desc}, (launch,)), {}) != expected)
    return f"the sub-group swap is wrong in {wrong} of {expected.size} values" if wrong else ""
