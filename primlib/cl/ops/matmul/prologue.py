"""A prologue or dynamic scales for any implementation: a first launch prepares src in scratch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.few_rows.prepare import plan_preparation
from primlib.cl.device import Device
from primlib.cl.plan import Plan
from primlib.layout import MemoryDesc
from primlib.planning.implementation import Implementation
from primlib.primitives.matmul import Matmul


def with_prologue(inner: Implementation) -> Implementation:
    """The same implementation, which now also takes attributes that prepare src."""

    def planner(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
        if attr.prepares_src:
            return _after_preparation(inner, op, attr, device)
        return iter(inner.planner(op, attr, device))

    return replace(inner, planner=planner, takes=(*inner.takes, "prologue"))


def _after_preparation(inner: Implementation, op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    prepared = MemoryDesc(op.src.dims).with_varying(op.src.varying)
    plain_attr = replace(attr, prologue=None, dynamic_scales=None)
    products = inner.planner(op.with_tensors({"src": prepared}), plain_attr, device)
    preparation = plan_preparation(op.src.with_layout(None) if op.src.is_any else op.src, attr, device)
    inputs = {name: desc for name, desc in preparation.descs.items() if name != "dst"}
    for product in products:
        plan: Plan = Plan({**product.descs, **inputs}, (), product.label).with_temporary("prepared", prepared.fixed())
        plan = plan.then(preparation, {**{name: name for name in inputs}, "dst": "prepared"})
        yield plan.then(product, {**{name: name for name in product.descs}, "src": "prepared"})
