"""Attention over a cache on a GPU. A work-group keeps a block of one head's rows in local memory, and the keys pass by.

A run has a key for each work-item, and takes three steps:

1. Each work-item multiplies its key by all the rows.
2. The work-items form a team for each row, which turns the row's scores into weights.
3. The team adds the weighted values to the row's sums. Its members take neighbouring vectors of each value.

One new token has too few rows to fill a GPU, so its keys are split: the runs are dealt in turn to several work-groups.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, power_of_two_from
from primlib.cl.ops.cached_attention.problem import CacheProblem
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements
from primlib.primitives.cached_attention import CachedAttention

GROUP = 128  # work-items, and keys in a run
MAX_ROWS = 16
MAX_DEPTH = 256  # elements of a key or a value
GROUPS_PER_UNIT = 2  # that splitting aims at


class RowBlock(NamedTuple):
    """The decisions for teams_gpu.cl.mako."""

    rows: int  # a power of 2
    is_split: bool
    group: int = GROUP

    @property
    def members(self) -> int:
        """The work-items in one row's team."""
        return self.group // self.rows

    def local_bytes(self, depth: int) -> int:
        """The queries, the scores, and a maximum and a total for each work-item."""
        return 4 * (self.rows * (depth + self.group + 1) + 2 * self.group)


@implementation("cl:cached_attention:teams_gpu")
def cached_attention_gpu(op: CachedAttention, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_elements(op)
    require(device.max_group >= GROUP, f"a work-group has at most {device.max_group} work-items; needs {GROUP}")
    problem = CacheProblem.of(op, attr, widest=4)
    longest = max(problem.depth, problem.columns)
    require(longest <= MAX_DEPTH, f"key is {op.key}, value {op.value}; needs rows of at most {MAX_DEPTH}")

    has_known_rows = op.query.dims[1] == 1 or isinstance(problem.tokens, int)
    rows = min(MAX_ROWS, power_of_two_from(problem.rows)) if has_known_rows else MAX_ROWS
    blocks = ceil_div(problem.rows, rows)
    splits = problem.splits_for(problem.heads * blocks, GROUPS_PER_UNIT * device.compute_units, GROUP)
    block = RowBlock(rows, is_split=splits > 1)
    needed = block.local_bytes(problem.depth)
    require(device.has_local_memory(needed), f"local memory has {device.local_memory} bytes; needs {needed}")

    tensors = [*problem.attending_tensors, *problem.partial_results(splits)]
    grid = (problem.heads * blocks * splits,)
    attend = problem.launch("teams_gpu", block, tensors, grid, GROUP, blocks=blocks, splits=splits)
    yield Plan(problem.descs, (problem.append(device), attend, *problem.merge(splits, device)), label=f"{rows}-rows")
