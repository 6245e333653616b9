"""Attention's gradient for any valid problem: a work-item holds one query or one key."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.attention.backward.side import Side
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.primitives.attention import AttentionBackward

MAX_COLUMNS = 64  # of each result that a work-item sums; each further share of them computes the scores again


class OneRowKernel(NamedTuple):
    side: Side
    columns: int  # that one work-item sums
    shares: int  # work-items for each held row


@implementation("cl:attention:ref", takes=("s64",), is_generic=True)
def backward_ref(op: AttentionBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    group = 1 if device.family == "cpu" else min(32, device.max_group)
    launches = []
    for side in Side.both(op, attr):
        longest = max(1, *side.lengths)
        shares = ceil_div(longest, MAX_COLUMNS)
        kernel = OneRowKernel(side, ceil_div(longest, shares), shares)
        items = side.own_heads * side.own_rows * shares
        template = "ops/attention/backward/generic.cl.mako"
        launches.append(side.launch(template, kernel, ceil_div(items, group), group, {"items": items}, shares))
    yield Plan(side.descs, tuple(launches))
