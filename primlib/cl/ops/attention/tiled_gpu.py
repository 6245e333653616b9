"""Attention for GPUs. A work-group holds a block of queries in local memory, and passes runs of keys and values by it.

A work-item has 4 queries as one vector. A team of them shares those 4, and splits first the keys and then the columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.attention.head import Head
from primlib.cl.plan import Launch, Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements
from primlib.primitives.attention import Attention

BLOCKS = ((16, 8, 64), (16, 8, 32), (8, 16, 32), (4, 16, 32), (1, 32, 32), (2, 16, 16))  # teams, members and keys
MAX_COLUMNS = 16  # for a work-item, each of which takes 4 registers


@dataclass(frozen=True)
class QueryBlock:
    head: Head
    teams: int
    members: int
    run: int  # keys at a time

    @property
    def threads(self) -> int:
        return self.teams * self.members

    @property
    def columns(self) -> int:
        """In a work-item."""
        return ceil_div(self.head.columns, self.members)

    @property
    def pitch(self) -> int:
        """Of the rows that hold keys and then values. It is odd, so that a team's keys lie in different banks."""
        return max(self.head.depth, self.columns * self.members) | 1

    @property
    def local_bytes(self) -> int:
        return 16 * self.teams * (self.head.depth + self.run + self.members) + 4 * self.run * self.pitch

    def fits(self, device: Device) -> bool:
        is_small = self.threads <= device.max_group and self.local_bytes <= device.local_memory
        return is_small and self.columns <= MAX_COLUMNS


@implementation("cl:attention:tiled_gpu")
def attention_gpu(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_elements(op)
    head = Head.of(op, attr)
    blocks = [block for block in (QueryBlock(head, *sizes) for sizes in BLOCKS) if block.fits(device)]
    limits = f"{device.max_group} work-items and {device.local_memory} bytes of local memory"
    require(blocks, f"keys have {head.depth} elements and values {head.columns}; no block of them fits {limits}")
    for block in sorted(blocks, key=lambda block: block.teams > 1 and 2 * block.teams >= head.queries):
        count = ceil_div(head.queries, 4 * block.teams)
        sizes = (count * head.count,), (block.threads,)
        launch = Launch("ops/attention/tiled_gpu.cl.mako", block, head.tensors, *sizes, {"blocks": count})
        yield Plan(head.descs, (launch,), f"{4 * block.teams}x{block.run}")
