"""Attention's gradient on a GPU's multiply-adds.

A work-group holds a block of rows in local memory, and passes runs of the other side's rows by it. A *team* of
work-items shares four held rows, which each *member* has as one vector. The members divide first a run's rows among
them, and then the columns of the results. The side that holds queries makes an earlier pass for their statistics.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, var
from primlib.cl.ops.attention.backward.side import Side
from primlib.cl.plan import Launch, Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements
from primlib.primitives.attention import AttentionBackward

BLOCKS = ((16, 8, 32), (8, 16, 32), (8, 16, 16), (4, 16, 16), (8, 8, 8), (4, 8, 8), (2, 16, 16))  # teams, members, run
MAX_COLUMNS = 16  # of each result for a work-item, each of which takes 4 registers


@dataclass(frozen=True)
class HeldBlock:
    """What tiled_gpu.cl.mako needs: the shape of one work-group's share of a head."""

    side: Side
    teams: int
    members: int  # of each team
    run: int  # passing rows at a step

    rows = var("quartet") * 4 + lanes(4)  # a team's four held rows

    @property
    def threads(self) -> int:
        return self.teams * self.members

    @property
    def held_rows(self) -> int:
        return 4 * self.teams

    @property
    def member_rows(self) -> int:
        """How many rows of a run one member scores."""
        return self.run // self.members

    @property
    def columns(self) -> int:
        """How many columns of each result one member sums."""
        return ceil_div(max(self.side.lengths), self.members)

    @property
    def own_column(self) -> Index:
        """The member's column number `c`."""
        return var("c") * self.members + var("member")

    @property
    def padded_length(self) -> int:
        return self.columns * self.members

    @property
    def pitch(self) -> int:
        """The distance between passing rows in local memory. It is odd, so that a team's lie in different banks."""
        return self.padded_length | 1

    @property
    def row_bound(self) -> Bound:
        return Bound(self.rows, self.side.own_count)

    @property
    def local_bytes(self) -> int:
        vectors = 2 * self.teams * (self.padded_length + self.run)  # the held rows and the weights
        return 16 * vectors + 2 * 4 * self.run * self.pitch

    @property
    def live_values(self) -> int:
        """The floats that a work-item holds: for each of its four rows, the sums of two results and two products."""
        return 4 * 2 * (self.columns + self.member_rows)

    def fits(self, device: Device) -> bool:
        is_small = self.threads <= device.max_group and self.local_bytes <= device.local_memory
        return is_small and self.columns <= MAX_COLUMNS

    def launch(self) -> Launch:
        blocks = ceil_div(self.side.own_rows, self.held_rows)
        groups = blocks * self.side.own_heads
        choices = self.teams, self.members, self.run
        template = "ops/attention/backward/tiled_gpu.cl.mako"
        return self.side.launch(template, self, groups, self.threads, {"blocks": blocks}, choices)


@implementation("cl:attention:tiled_gpu", takes=("s64",))
def backward_gpu(op: AttentionBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_elements(op)
    queries, keys = Side.both(op, attr)
    fitting = [sizes for sizes in BLOCKS if HeldBlock(keys, *sizes).fits(device)]
    limits = f"{device.max_group} work-items and {device.local_memory} bytes of local memory"
    require(fitting, f"keys have {keys.depth} elements and values {keys.columns}; no block of them fits {limits}")
    for sizes in sorted(fitting, key=lambda sizes: HeldBlock(keys, *sizes).live_values > device.values_that_fit):
        first, second = HeldBlock(queries, *sizes), HeldBlock(keys, *sizes)
        yield Plan(keys.descs, (first.launch(), second.launch()), f"{first.held_rows}x{first.run}")
