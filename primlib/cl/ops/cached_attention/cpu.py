"""Attention over a cache on a CPU. A work-group is one work-item, and a small task that needs no other.

**One new token** (token_cpu.cl.mako) is bound by reading the cache. Vectors run along a key, and the query heads that
share it use it while it is in registers. A head's keys are dealt to its splits a run at a time: with 2 splits, one has
the positions 0-31, 64-95..., and the other 32-63, 96-127... So the splits have equal work at any length. A split alone
touches its rows of the cache, which lets it append the new token itself.

**Many new tokens** (panel_cpu.cl.mako) are bound by arithmetic. Each vector lane holds one row, so the softmax needs
no operation across lanes, and a key or a value is only ever broadcast from where it lies in its row:

    scores[key, rows] = keys[key, :] @ queries[:, rows]
    sums[column, rows] += values[key, column] * weights[key, rows]
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.cached_attention.problem import CacheProblem
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements
from primlib.primitives.cached_attention import CachedAttention

MIN_WIDTH = 4
MAX_DEPTH = 512  # elements of a key or a value
TOKEN_RUN = 32  # keys between updates of the running maximum
PANEL_RUN = 32
TILE_HEIGHT = 4  # keys, or columns of the values, in a panel's register tile
MAX_HEADS_AT_ONCE = 4
TASKS_PER_CORE = 3


class TokenTask(NamedTuple):
    """The decisions for token_cpu.cl.mako."""

    heads: int  # of the queries, that go through the keys together
    is_split: bool
    run: int = TOKEN_RUN


class PanelTask(NamedTuple):
    """The decisions for panel_cpu.cl.mako."""

    lanes: int
    vectors: int  # of rows in a panel
    height: int = TILE_HEIGHT
    run: int = PANEL_RUN


@implementation("cl:cached_attention:runs_cpu")
def cached_attention_cpu(op: CachedAttention, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    require_elements(op)
    problem = CacheProblem.of(op, attr, device.lanes)
    sizes = f"keys have {problem.depth} elements with {op.pairs} turned pairs, and values {problem.columns}"
    require(problem.width >= MIN_WIDTH, f"{sizes}, for vectors of {problem.width}; needs at least {MIN_WIDTH}")
    require(max(problem.depth, problem.columns) <= MAX_DEPTH, f"{sizes}; needs at most {MAX_DEPTH}")
    if op.query.dims[1] > 1:
        yield _plan_panels(problem, device)
        return
    cores = device.compute_units
    splits = problem.splits_for(problem.heads, TASKS_PER_CORE * cores if cores > 1 else 1, TOKEN_RUN)
    for count in dict.fromkeys([splits, 1]):
        yield _plan_token(problem, count, device)


def _plan_token(problem: CacheProblem, splits: int, device: Device) -> Plan:
    heads = max(count for count in range(1, MAX_HEADS_AT_ONCE + 1) if problem.op.sharing % count == 0)
    tensors = [*problem.tensors.values(), *problem.partial_results(splits)]
    task = TokenTask(heads, is_split=splits > 1)
    attend = problem.launch("token_cpu", task, tensors, (problem.heads * splits,), splits=splits)
    return Plan(problem.descs, (attend, *problem.merge(splits, device)), label=f"token-{splits}")


def _plan_panels(problem: CacheProblem, device: Device) -> Plan:
    vectors = 4 if device.vector_registers >= 32 else 2
    if isinstance(problem.tokens, int):
        vectors = min(vectors, ceil_div(problem.rows, device.lanes))
    panels = ceil_div(problem.rows, vectors * device.lanes)
    task = PanelTask(device.lanes, vectors)
    attend = problem.launch("panel_cpu", task, problem.attending_tensors, (problem.heads * panels,), panels=panels)
    return Plan(problem.descs, (problem.append(device), attend), label="panels")
