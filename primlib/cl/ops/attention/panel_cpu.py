"""Attention on the register tile, transposed: queries lie along the lanes, so the softmax never crosses them.

A work-item holds some panels of one head's queries. It copies each run of keys and values once, for all of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.cores.gemm_cpu.blocking import FEW_ROWS, MicroTile
from primlib.cl.cores.gemm_cpu.product import require_vectors
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.attention.head import Head
from primlib.cl.plan import Launch, Plan
from primlib.planning.require import require, require_elements
from primlib.primitives.attention import Attention
from primlib.runtime.backend import implementation

MIN_QUERIES, MAX_DEPTH = 3, 1024
RUN = 132  # keys at a time, at most
HELD = 32 * 1024  # floats of queries and sums in a work-item, which stay in the second cache level


@dataclass(frozen=True)
class Panels:
    head: Head
    tile: MicroTile
    panels: int  # in a work-item
    run: int  # keys, in whole tiles

    @property
    def padded_columns(self) -> int:
        return ceil_div(self.head.columns, self.tile.rows) * self.tile.rows


@implementation("cl:attention:panel_cpu")
def attention_cpu(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    head = Head.of(op, attr)
    require(head.queries >= MIN_QUERIES, f"a head has {head.queries} queries; needs at least {MIN_QUERIES}")
    require(
        max(head.depth, head.columns) <= MAX_DEPTH,
        f"value is {op.value}, key {op.key}; needs rows of at most {MAX_DEPTH}",
    )
    tile = MicroTile.of(device, FEW_ROWS, head.queries)
    run = ceil_div(ceil_div(head.keys, ceil_div(head.keys, RUN)), tile.rows) * tile.rows
    all_panels = ceil_div(head.queries, tile.width)
    most = max(1, HELD // (tile.width * (head.depth + head.columns)))
    # Causal work is uneven, and so are few heads on many cores: both want several work-items for each core.
    items = max(ceil_div(all_panels, most), min(all_panels, ceil_div(4 * device.compute_units, head.count)))
    plan = Panels(head, tile, ceil_div(all_panels, items), run)
    grid = ceil_div(all_panels, plan.panels), head.count
    yield Plan(head.descs, (Launch("ops/attention/panel_cpu.cl.mako", plan, head.tensors, grid, (1, 1)),))
