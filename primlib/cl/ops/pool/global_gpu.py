"""The global average on a GPU. Forward, a team of work-items shares each image. Backward, it is a broadcast.

Teams are placed as in the rows core, but the kernel is not that core's. Images are mostly tiny, such as 7 x 7. With
that size in the source, all of a member's loads are in flight at once, and a team meets at one barrier instead of a
tree of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Part
from primlib.cl.cores.elementwise.sweep import WorkItemSweep, launch_sweeps
from primlib.cl.cores.threads.walk import VECTOR_BYTES, Walk, inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, power_of_two_within, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.expr import variable
from primlib.op import Descs
from primlib.primitives.pool import PoolBackward, PoolForward

GROUP = 256  # work-items
MOST_VECTORS_PER_MEMBER = (12, 24, 6)  # each gives a size of team for tuning to try; the first is the default
FEWEST_INTERLEAVED_TEAMS = 8  # in a work-group, so that the loads of neighbouring channels coalesce


@dataclass(frozen=True)
class GpuGlobalAverage:
    """The plan of global_gpu.cl.mako. A team takes one item of the walk over dst.

    Vectors lie along the channels if those are innermost in src, and otherwise along the pixels.
    """

    walk: Walk
    src: Tensor
    epilogue: Epilogue
    along_channels: bool
    width: int
    vectors: int  # that a team adds up
    group: int
    team_size: int

    @property
    def pixels(self) -> int:
        return math.prod(self.src.desc.dims[2:])

    @property
    def src_offset(self) -> Index:
        """Where the item's vector number `vector` lies."""
        pixel = var("vector") if self.along_channels else var("vector") * self.width + lanes(self.width)
        return self.src.at([*self.walk.coordinates[:2], *unravel(pixel, self.src.desc.dims[2:])])

    @property
    def src_bounds(self) -> list[Bound]:
        return [Bound(var("item"), "items"), Bound(var("vector"), self.vectors), *self.walk.bounds]


def forward_plans(op: PoolForward, attr: Attr, descs: Descs, device: Device) -> Iterator[Plan]:
    src = Tensor("src", descs["src"])
    epilogue = Epilogue.of(descs, attr)
    along_channels = inner_dim(src.desc) == 1
    widest = VECTOR_BYTES // DTYPES[src.desc.dtype].size
    width = math.gcd(widest, src.desc.dims[1] if along_channels else op.taps)
    sums_that_fit = max(1, device.local_memory // (width * DTYPES["f32"].size))
    group = power_of_two_within(min(GROUP, device.max_group, sums_that_fit))
    if along_channels:
        walk = Walk.over(descs["dst"], width)
        vectors = op.taps
        largest_team = max(1, group // FEWEST_INTERLEAVED_TEAMS)
    else:
        walk = Walk.over(descs["dst"])
        vectors = op.taps // width
        largest_team = group

    team_sizes = (min(largest_team, 1 << (vectors // most).bit_length()) for most in MOST_VECTORS_PER_MEMBER)
    for team_size in dict.fromkeys(team_sizes):
        plan = GpuGlobalAverage(walk, src, epilogue, along_channels, width, vectors, group, team_size)
        grid = (ceil_div(walk.items, group // team_size),)
        tensors = (src, *epilogue.tensors)
        launch = Launch("ops/pool/global_gpu.cl.mako", plan, tensors, grid, (group,), {"items": walk.items})
        yield Plan(descs, (launch,), f"team{team_size}")


def backward_plan(op: PoolBackward, attr: Attr, descs: Descs, device: Device) -> Plan:
    width = VECTOR_BYTES // DTYPES[op.diff_src.dtype].size
    epilogue = Epilogue.of(descs, attr, "diff_src", variable("diff_dst") / op.taps)
    return Plan(descs, (launch_sweeps([WorkItemSweep(Part.of(epilogue), width)], device),), "broadcast")
