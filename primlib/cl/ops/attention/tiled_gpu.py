"""Attention on a GPU's multiply-adds. head.py explains the online softmax that it uses.

A work-group holds a block of queries in local memory, and passes runs of keys and values by it. A *team* of work-items
shares four queries, which each *member* holds as one vector. The members divide first a run's keys among them, and then
the columns of its values.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, var
from primlib.cl.ops.attention.head import Head
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements
from primlib.primitives.attention import Attention

BLOCKS = ((16, 8, 64), (16, 8, 32), (8, 16, 32), (4, 16, 32), (1, 32, 32), (2, 16, 16))  # teams, members and keys
MAX_COLUMNS = 16  # for a work-item, each of which takes 4 registers
SOFTMAX_VALUES = 4  # of a query: its largest score so far and in this run, its total, and its rescaling


@dataclass(frozen=True)
class QueryBlock:
    """What tiled_gpu.cl.mako needs: the shape of one work-group's share of a head."""

    head: Head
    teams: int
    members: int  # of each team
    run: int  # keys at a step

    rows = var("quartet") * 4 + lanes(4)  # a team's four queries

    @property
    def threads(self) -> int:
        return self.teams * self.members

    @property
    def queries(self) -> int:
        return 4 * self.teams

    @property
    def member_keys(self) -> int:
        """How many keys of a run one member scores."""
        return self.run // self.members

    @property
    def columns(self) -> int:
        """How many columns of the output one member sums."""
        return ceil_div(self.head.columns, self.members)

    @property
    def own_column(self) -> Index:
        """The member's column number `c`."""
        return var("c") * self.members + var("member")

    @property
    def pitch(self) -> int:
        """The distance between keys in local memory. It is odd, so that a team's keys lie in different banks."""
        return max(self.head.depth, self.columns * self.members) | 1

    @property
    def row_bound(self) -> Bound:
        return Bound(self.rows, self.head.query_count)

    @property
    def score_bounds(self) -> list[Bound]:
        return [self.row_bound, Bound(var("k"), self.head.key_count)]

    @property
    def result_bounds(self) -> list[Bound]:
        return [self.row_bound, Bound(self.own_column, self.head.columns)]

    def fetched_element(self, tensor: Tensor, width: int) -> tuple[Index, Index, list[Bound]]:
        """The row and column of element `i` of a run of keys or values, and the test that it exists."""
        row = var("first") + var("i") // width
        column = var("i") % width
        return row, column, [Bound(row, "end"), Bound(column, tensor.desc.dims[-1])]

    @property
    def local_bytes(self) -> int:
        vectors = self.teams * (self.head.depth + self.run + self.members)  # the queries, weights and votes
        return 16 * vectors + 4 * self.run * self.pitch

    def fits(self, device: Device) -> bool:
        is_small = self.threads <= device.max_group and self.local_bytes <= device.local_memory
        return is_small and self.columns <= MAX_COLUMNS

    @property
    def live_values(self) -> int:
        """The floats that a work-item holds: for each of its four queries the sums, scores and running softmax."""
        return 4 * (self.columns + self.member_keys + SOFTMAX_VALUES)

    @property
    def is_half_empty(self) -> bool:
        """Whether a block with fewer teams would do, because half of this one's rows lie past the last query."""
        return self.teams > 1 and self.queries >= 2 * self.head.queries


@implementation("cl:attention:tiled_gpu", takes=("s64",))
def attention_gpu(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_elements(op)
    head = Head.of(op, attr)
    candidates = [QueryBlock(head, *sizes) for sizes in BLOCKS]
    fitting = [block for block in candidates if block.fits(device)]
    limits = f"{device.max_group} work-items and {device.local_memory} bytes of local memory"
    require(fitting, f"keys have {head.depth} elements and values {head.columns}; no block of them fits {limits}")
    for block in sorted(fitting, key=lambda block: (block.live_values > device.values_that_fit, block.is_half_empty)):
        blocks = ceil_div(head.queries, block.queries)
        launch = Launch(
            "ops/attention/tiled_gpu.cl.mako",
            block,
            head.tensors,
            grid=(blocks * head.count,),
            group=(block.threads,),
            scalars={"blocks": blocks},
            indices=head.indices,
            source_key=(head.source_key, block.teams, block.members, block.run),
        )
        yield Plan(head.descs, (launch,), f"{block.queries}x{block.run}")
