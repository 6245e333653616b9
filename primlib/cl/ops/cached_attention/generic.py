"""Attention over a cache for any valid problem: a work-item takes one query through all its keys."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.cached_attention.problem import CacheProblem
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.primitives.cached_attention import CachedAttention

SHARE = 32  # columns that a work-item sums; wider values are shared out, and each share computes the scores again


@implementation("cl:cached_attention:ref", is_generic=True)
def cached_attention_ref(op: CachedAttention, attr: Attr, device: Device) -> Iterator[Plan]:
    problem = CacheProblem.of(op, attr, widest=1)
    items = problem.heads * problem.rows * ceil_div(problem.columns, SHARE)
    group = 1 if device.family == "cpu" else min(32, device.max_group)
    grid = (ceil_div(items, group),)
    attend = problem.launch("generic", SHARE, problem.attending_tensors, grid, group, items=items)
    yield Plan(problem.descs, (problem.append(device), attend))
