"""Attention for any valid problem: a work-item takes one query through all keys. On a CPU it suits few queries."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.attention.head import Head
from primlib.cl.plan import Launch, Plan
from primlib.primitives.attention import Attention
from primlib.runtime.backend import implementation

MAX_COLUMNS = 128  # that a work-item sums; wider values are shared out, and each share computes the scores again
RUN = 16  # keys between changes of the peak


@dataclass(frozen=True)
class Query:
    head: Head
    width: int  # of the vectors along both the depth and the columns
    vectors: int  # of columns, in a work-item
    shares: int
    run = RUN


@implementation("cl:attention:ref")
def attention_ref(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    head, is_cpu = Head.of(op, attr), device.family == "cpu"
    width = math.gcd(device.lanes if is_cpu else 4, head.depth, head.columns)
    shares = ceil_div(head.columns, MAX_COLUMNS)
    plan = Query(head, width, ceil_div(head.columns // width, shares or 1), shares)
    items, group = head.count * head.queries * shares, 1 if is_cpu else min(32, device.max_group)
    launch = Launch(
        "ops/attention/generic.cl.mako", plan, head.tensors, (ceil_div(items, group),), (group,), {"items": items}
    )
    yield Plan(head.descs, (launch,))
