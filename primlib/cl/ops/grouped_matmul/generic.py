"""Grouped matmul for any valid problem."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.grouped_matmul.product import GroupedProduct
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.grouped_matmul import GroupedMatmul


@dataclass(frozen=True)
class GroupedWalk:
    """The decisions for generic.cl.mako."""

    product: GroupedProduct
    walk: Walk
    run: int = 64  # terms in one partial sum


@implementation("cl:grouped_matmul:ref", is_generic=True)
def grouped_ref(op: GroupedMatmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = resolve_layouts(op, attr)
    product = GroupedProduct.of(op, attr, descs).widened()
    walk = Walk.over(descs["dst"])
    group = min(256, device.max_group)
    launch = product.launch("generic", GroupedWalk(product, walk), ceil_div(walk.items, group), group, items=walk.items)
    yield Plan(descs, (launch,))
