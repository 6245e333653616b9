"""Attention on the CPU's micro-kernel, with the online softmax.

Each vector lane holds one query. The softmax runs over keys, so it needs no operation across lanes. Both products are
therefore transposed: a panel of NR queries is the micro-kernel's B for the scores, and their weights are B for the
sums.

    scores[key, query] = keys[key, :] @ queries[:, query]
    sums[column, query] += values[column, key] @ weights[key, query]

A work-item holds some panels of one head's queries. It packs each run of keys and values once, for all of them. With
AVX2, 128 queries and 128 keys of 32 elements make 8 panels of 16 queries, and a single run of keys.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.cores.gemm_cpu.blocking import MANY_ROWS, MicroTile, choose_tile, even_part
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, var
from primlib.cl.ops.attention.head import Head
from primlib.cl.plan import Launch, Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements
from primlib.primitives.attention import Attention

MIN_QUERIES = 3
MAX_DEPTH = 1024  # elements of a key or a value
MAX_RUN = 132  # keys at a time
HELD = 32 * 1024  # floats of queries and sums in a work-item, which stay in the second cache level
ITEMS_PER_CORE = 4  # because causal work is uneven, and so are few heads on many cores


@dataclass(frozen=True)
class QueryPanels:
    """The decisions for panel_cpu.cl.mako."""

    head: Head
    tile: MicroTile
    micro_kernel: MicroKernel
    all_panels: int  # of a head
    panels: int  # that one work-item holds
    run: int  # keys at a time, in whole tiles
    padded_columns: int  # the elements of a value, in whole tiles
    rows: Index  # the queries in the lanes of the vector numbered `vector`
    row_bounds: tuple[Bound, ...]


@implementation("cl:attention:panel_cpu")
def attention_cpu(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    head = Head.of(op, attr)
    require(head.queries >= MIN_QUERIES, f"a head has {head.queries} queries; needs at least {MIN_QUERIES}")
    longest = max(head.depth, head.columns)
    require(longest <= MAX_DEPTH, f"value is {op.value}, key {op.key}; needs rows of at most {MAX_DEPTH}")

    tile = choose_tile(device, MANY_ROWS, head.queries)
    all_panels = ceil_div(head.queries, tile.nr)
    max_panels = max(1, HELD // (tile.nr * (head.depth + head.columns)))
    items_to_fit = ceil_div(all_panels, max_panels)
    items_to_balance = min(all_panels, ceil_div(ITEMS_PER_CORE * device.compute_units, head.count))
    rows = var("vector") * tile.lanes + lanes(tile.lanes)
    kernel = QueryPanels(
        head,
        tile,
        MicroKernel(tile),
        all_panels,
        panels=ceil_div(all_panels, max(items_to_fit, items_to_balance)),
        run=ceil_div(even_part(head.keys, MAX_RUN), tile.mr) * tile.mr,
        padded_columns=ceil_div(head.columns, tile.mr) * tile.mr,
        rows=rows,
        row_bounds=(Bound(rows, head.queries),) if head.queries % tile.nr else (),
    )
    grid = ceil_div(all_panels, kernel.panels), head.count
    yield Plan(head.descs, (Launch("ops/attention/panel_cpu.cl.mako", kernel, head.tensors, grid, (1, 1)),))
