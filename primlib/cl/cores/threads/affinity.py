"""The same share of a tensor for the same core, launch after launch.

A driver gives work-groups to its threads in any order, so cached data would move between cores half of the time. Where
cores do not share their last cache, that doubles the time of a memory-bound kernel.
"""

from __future__ import annotations

from dataclasses import replace

from primlib.cl.device import Device
from primlib.cl.plan import Launch, in_scratch

WORTHWHILE = 2**22  # bytes; with fewer, the launch that clears the claims costs more than it saves


def with_affinity(*launches: Launch, device: Device) -> tuple[Launch, ...]:
    """For templates that take their share from `thread` of affinity.cl.mako, with one work-group for each core."""
    start = max((tensor.scratch_end for launch in launches for tensor in launch.tensors), default=0)
    claims = in_scratch({"claims": (device.compute_units,)}, "s32", start)["claims"]
    result: list[Launch] = []
    for launch in launches:
        is_cached = WORTHWHILE <= sum(tensor.desc.nbytes for tensor in launch.tensors) <= device.cache
        if device.family == "cpu" and is_cached and launch.grid == (device.compute_units,) != (1,):
            result.append(Launch("cores/threads/affinity.cl.mako", None, (claims,), (1,), (1,)))
            launch = replace(launch, tensors=(*launch.tensors, claims))
        result.append(launch)
    return tuple(result)
