"""A dst of 4 bits, or one with dynamic scales: the product writes f32 to scratch, and a reorder quantizes that.

A product's kernel cannot do it, because the elements that share a byte or a scale belong to different work-items.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from primlib.attr import Attr, PostSum, Quant
from primlib.cl.device import Device
from primlib.cl.plan import Plan
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.implementation import Implementation, Lookup, best_plan
from primlib.primitives.reorder import Reorder


def before_quantization(inner: Implementation, lookup: Lookup, op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
    given = op.descs["dst"]
    dst = given.with_layout(None) if given.is_any else given
    unrounded = MemoryDesc(dst.dims).with_varying(dst.varying)
    product_attr = replace(attr, scales=_of_inputs(attr.scales), zero_points=_of_inputs(attr.zero_points))
    dst_attr = Attr(scales=_of_dst(attr.scales), zero_points=_of_dst(attr.zero_points))
    for product in inner.plans(op.with_tensors({"dst": unrounded}), product_attr, device):
        quantization = best_plan(lookup, Reorder(unrounded, dst), dst_attr, device)
        outputs = {name: desc for name, desc in quantization.descs.items() if name != "src"}
        plan: Plan = Plan({**product.descs, **outputs}, (), product.label, product.algorithm)
        plan = plan.with_temporary("unrounded", unrounded.fixed())
        if any(isinstance(post_op, PostSum) for post_op in attr.post_ops):
            widening = best_plan(lookup, Reorder(dst, unrounded), Attr(), device)
            plan = plan.then(widening, {"src": "dst", "dst": "unrounded"})
        plan = plan.then(product, {name: name for name in product.descs} | {"dst": "unrounded"})
        yield plan.then(quantization, {name: name for name in outputs} | {"src": "unrounded"})


def _of_inputs(quants: Mapping[str, Quant]) -> dict[str, Quant]:
    return {name: quant for name, quant in quants.items() if name != "dst"}


def _of_dst(quants: Mapping[str, Quant]) -> dict[str, Quant]:
    return {name: quant for name, quant in quants.items() if name == "dst"}
