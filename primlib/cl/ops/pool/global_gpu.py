"""The average of whole images on a GPU. Forward, a team of work-items shares each one; backward is a broadcast."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Part
from primlib.cl.cores.elementwise.sweep import Items, launch_sweeps
from primlib.cl.cores.threads.walk import VECTOR_BYTES, Walk, inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.expr import variable
from primlib.op import Descs
from primlib.primitives.pool import PoolBackward, PoolForward


@dataclass(frozen=True)
class GlobalPoolTeams:
    """A work-group takes `slots` items of the walk over dst, each with a team of `size` members.

    A vector runs along the channels if src does, and neighbouring work-items then have neighbouring slots.
    Otherwise it runs along the image, and they are members of one team.
    """

    walk: Walk
    src: Tensor
    epilogue: Epilogue
    width: int
    along_channels: bool
    slots: int
    size: int

    @property
    def pixels(self) -> int:
        return math.prod(self.src.desc.dims[2:])

    @property
    def steps(self) -> int:
        """The vectors that a team adds up."""
        return self.pixels if self.along_channels else self.pixels // self.width

    @property
    def source(self) -> tuple[Index, int, list[Bound]]:
        """The offset, width and bounds of the vector at `turn`."""
        pixel = var("turn") if self.along_channels else var("turn") * self.width + lanes(self.width)
        offset = self.src.at([*self.walk.coordinates[:2], *unravel(pixel, self.src.desc.dims[2:])])
        return offset, self.width, [Bound(var("item"), "items"), Bound(var("turn"), self.steps), *self.walk.bounds]


def forward_plans(op: PoolForward, attr: Attr, descs: Descs, device: Device) -> Iterator[Plan]:
    src, along_channels = Tensor("src", descs["src"]), inner_dim(descs["src"]) == 1
    width = math.gcd(VECTOR_BYTES // DTYPES[op.src.dtype].size, op.src.dims[1] if along_channels else op.taps)
    walk, epilogue = Walk.over(descs["dst"], width if along_channels else 1), Epilogue.of(descs, attr)
    group = 1 << min(256, device.max_group, max(1, device.local_memory // (4 * width))).bit_length() - 1
    steps, largest = (op.taps, max(1, group // 8)) if along_channels else (op.taps // width, group)
    for size in dict.fromkeys(min(largest, 1 << (steps // share).bit_length()) for share in (12, 24, 6)):
        plan = GlobalPoolTeams(walk, src, epilogue, width, along_channels, group // size, size)
        tensors, grid = (src, *epilogue.tensors), (ceil_div(walk.items, plan.slots),)
        launch = Launch("ops/pool/global_gpu.cl.mako", plan, tensors, grid, (group,), {"items": walk.items})
        yield Plan(descs, (launch,), f"team{size}")


def backward_plan(op: PoolBackward, attr: Attr, descs: Descs, device: Device) -> Plan:
    width = VECTOR_BYTES // DTYPES[op.diff_src.dtype].size
    epilogue = Epilogue.of(descs, attr, "diff_src", variable("diff_dst") / op.taps)
    return Plan(descs, (launch_sweeps([Items(Part.of(epilogue), width)], device),), "broadcast")
