"""Attention for any valid problem: a work-item takes one query through all keys, with the online softmax.

On a CPU this is also the kernel that suits one or two queries.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.attention.head import Head
from primlib.cl.plan import Launch, Plan
from primlib.planning.implementation import implementation
from primlib.primitives.attention import Attention

MAX_COLUMNS = 128  # that a work-item sums; wider values are shared out, and each share computes the scores again
RUN = 16  # keys between updates of the running maximum


@dataclass(frozen=True)
class OneQueryKernel:
    head: Head
    width: int  # of the vectors along both a key and a value
    vectors: int  # of a value's columns that one work-item sums
    shares: int  # work-items for each query
    run: int = RUN


@implementation("cl:attention:ref", takes=("s64",), is_generic=True)
def attention_ref(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    head = Head.of(op, attr)
    is_cpu = device.family == "cpu"
    width = math.gcd(device.lanes if is_cpu else 4, head.depth, head.columns)
    shares = ceil_div(head.columns, MAX_COLUMNS)
    kernel = OneQueryKernel(head, width, ceil_div(head.columns // width, max(1, shares)), shares)
    items = head.count * head.queries * shares
    group = 1 if is_cpu else min(32, device.max_group)
    grid = (ceil_div(items, group),)
    launch = Launch(
        "ops/attention/generic.cl.mako",
        kernel,
        head.tensors,
        grid,
        (group,),
        {"items": items},
        indices=head.indices,
        source_key=(head.source_key, width),
    )
    yield Plan(head.descs, (launch,))
