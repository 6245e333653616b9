"""Attention on the CPU's micro-kernel, with the online softmax.

Each vector lane holds one query. The softmax runs over keys, so it needs no operation across lanes. Both products are
therefore transposed: a panel of NR queries is the micro-kernel's B for the scores, and their weights are B for the
sums.

    scores[key, query] = keys[key, :] @ queries[:, query]
    sums[column, query] += values[column, key] @ weights[key, query]

A work-item holds some panels of one head's queries. It packs each run of keys and values once, for all of them. With
AVX2, 128 queries and 128 keys of 32 elements make 8 panels of 16 queries, and a single run of keys.

A head's last panel may have fewer vectors than the others, and then goes to a narrower micro-kernel. If the number of
queries varies, the source has a micro-kernel of each width, so that one source wastes no more than an exact one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.cores.gemm_cpu.blocking import MANY_ROWS, MAX_MR, SQUARE, MicroTile, choose_tile, even_part
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.device import Device
from primlib.cl.formulas import NoFormula, launch_formulas, or_none, symbolic_dims, tensor_formulas, whole_parts
from primlib.cl.index import Index, argument, ceil_div, round_up, var
from primlib.cl.ops.attention.head import Head
from primlib.cl.plan import Launch, Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements
from primlib.primitives.attention import Attention
from primlib.runtime.plan import LaunchFormulas

MIN_QUERIES = 3
MAX_DEPTH = 1024  # elements of a key or a value
MAX_RUN = 132  # keys at a time
HELD = 32 * 1024  # floats of queries and sums in a work-item, which stay in the second cache level
MANY_QUERIES = 1024  # enough to get the widest tile
ITEMS_PER_CORE = 4  # because causal work is uneven, and so are few heads on many cores


@dataclass(frozen=True)
class QueryPanels:
    """The decisions for panel_cpu.cl.mako."""

    head: Head
    tile: MicroTile
    max_panels: int  # that a work-item has room for
    panels: Index | int  # that a work-item holds
    max_run: int  # the keys that a work-item has room for, in whole tiles
    run: Index | int  # keys at a time

    @property
    def all_vectors(self) -> Index | int:
        """The vectors that hold the queries of a head."""
        return ceil_div(self.head.query_count, self.tile.lanes)

    @property
    def padded_columns(self) -> int:
        """The elements of a value, in whole tiles."""
        return round_up(self.head.columns, self.tile.mr)

    @property
    def value_pitch(self) -> int:
        """The distance between the rows of the values' transpose, which is written in whole squares."""
        return round_up(self.max_run, SQUARE)

    @property
    def micro_kernels(self) -> list[MicroKernel]:
        """One for each number of vectors that a panel may have, the widest first."""
        return [MicroKernel(self.tile).narrowed(vectors) for vectors in panel_widths(self.tile, self.all_vectors)]

    @property
    def packs_mask(self) -> bool:
        """Whether the mask differs from query to query, so that a vector takes its transpose."""
        masks = [tensor for tensor in self.head.tensors if tensor.name == "mask"]
        return any("row" in self.head.at(mask, var("row"), Index()).variables for mask in masks)


@implementation("cl:attention:panel_cpu", takes=("s64",))
def attention_cpu(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    head = Head.of(op, attr)
    require(head.queries >= MIN_QUERIES, f"a head has {head.queries} queries; needs at least {MIN_QUERIES}")
    longest = max(head.depth, head.columns)
    require(longest <= MAX_DEPTH, f"value is {op.value}, key {op.key}; needs rows of at most {MAX_DEPTH}")

    exact_tile = panel_tile(device, head.queries)
    tile = exact_tile if isinstance(head.query_count, int) else panel_tile(device, MANY_QUERIES)
    all_panels = ceil_div(head.queries, tile.nr)
    max_panels = max(1, HELD // (tile.nr * (head.depth + head.columns)))
    items_to_fit = ceil_div(all_panels, max_panels)
    items_to_balance = min(all_panels, ceil_div(ITEMS_PER_CORE * device.compute_units, head.count))
    panels = ceil_div(all_panels, max(items_to_fit, items_to_balance))
    # The runs alone set the order of the sums. They follow the exact tile, so that both kernels give the same bits.
    run = round_up(even_part(head.keys, MAX_RUN), exact_tile.mr)
    if op.has_varying_dims:
        max_run = round_up(MAX_RUN + MAX_MR, tile.mr)
        kernel = QueryPanels(head, tile, max_panels, argument("item_panels", panels), max_run, argument("run", run))
    else:
        kernel = QueryPanels(head, tile, panels, panels, run, run)
    launch = Launch(
        "ops/attention/panel_cpu.cl.mako",
        kernel,
        head.tensors,
        grid=(ceil_div(all_panels, panels), head.count),
        group=(1, 1),
        indices=[*head.indices, kernel.panels, kernel.run],
        source_key=(head.source_key, tile, kernel.max_panels, kernel.max_run),
    )
    yield Plan(head.descs, (launch,), formulas=_formulas(op, launch, exact_tile.mr))


@or_none
def _formulas(op: Attention, launch: Launch, run_unit: int) -> Iterator[LaunchFormulas]:
    """Smaller problems keep the number of runs, and the panels that a work-item holds."""
    kernel: QueryPanels = launch.plan
    *batch, queries, depth = symbolic_dims(op.query)
    *key_batch, keys, _ = symbolic_dims(op.key)
    shares_alike = all(own in (1, full // shared) for own, full, shared in zip(key_batch, batch, op.sharing))
    has_fixed_rows = isinstance(depth, int) and isinstance(symbolic_dims(op.value)[-1], int)
    if not (op.has_varying_dims and shares_alike and has_fixed_rows) or op.dropout:
        raise NoFormula
    panels = launch.scalars["item_panels"]
    run = whole_parts(keys, ceil_div(kernel.head.keys, MAX_RUN) * run_unit) * run_unit
    scalars = {**tensor_formulas(launch.tensors), "item_panels": panels, "run": run}
    yield launch_formulas(launch, scalars, (whole_parts(queries, kernel.tile.nr * panels), math.prod(batch)))


def panel_widths(tile: MicroTile, all_vectors: Index | int) -> list[int]:
    """Each number of vectors that a panel of a head with `all_vectors` may have, the largest first."""
    if isinstance(all_vectors, int):
        return sorted({min(tile.vectors, all_vectors), all_vectors % tile.vectors} - {0}, reverse=True)
    return list(range(tile.vectors, 0, -1))


def panel_tile(device: Device, queries: int) -> MicroTile:
    """The queries are packed in squares, so a panel must hold whole ones."""
    unit = SQUARE if device.lanes >= SQUARE else 2 * SQUARE
    return choose_tile(device, MANY_ROWS, round_up(queries, unit))
