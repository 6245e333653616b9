"""Gives the same share of a tensor to the same core, launch after launch.

A driver hands work-groups to its threads in any order, so cached data would move between cores half of the time. Where
cores do not share their last cache, that doubles the time of a memory-bound kernel. So a work-group ignores its own
number, and claims the share that has the number of the core it runs on. The claims are flags in scratch, which a small
launch clears beforehand.
"""

from __future__ import annotations

from dataclasses import replace

from primlib.cl.device import Device
from primlib.cl.plan import Launch, in_scratch

WORTHWHILE = 2**22  # bytes; with fewer, the launch that clears the claims costs more than it saves


def with_affinity(*launches: Launch, device: Device) -> tuple[Launch, ...]:
    """The launches, with claims added to each one that gains from them.

    Their templates must take their share from the def `thread` of affinity.cl.mako.
    """
    scratch_end = max((tensor.scratch_end for launch in launches for tensor in launch.tensors), default=0)
    claims = in_scratch({"claims": (device.compute_units,)}, "s32", scratch_end)["claims"]
    result: list[Launch] = []
    for launch in launches:
        if gains_from_affinity(launch, device):
            result.append(Launch("cores/threads/affinity.cl.mako", None, (claims,), (1,), (1,)))
            result.append(replace(launch, tensors=(*launch.tensors, claims)))
        else:
            result.append(launch)
    return tuple(result)


def gains_from_affinity(launch: Launch, device: Device) -> bool:
    """Whether the launch has one work-group for each of several cores, and tensors that their caches may hold."""
    if device.family != "cpu" or device.compute_units == 1 or launch.grid != (device.compute_units,):
        return False
    return WORTHWHILE <= sum(tensor.desc.nbytes for tensor in launch.tensors) <= device.cache
