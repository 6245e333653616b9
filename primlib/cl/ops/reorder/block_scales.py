"""Plans reorders that find the scales of dst.

A work-item owns one block. It reads the block twice: for its largest magnitude, and then to divide it by its scale.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib import expr as e
from primlib.attr import Attr
from primlib.block_scales import block_element, block_scale
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, lanes, var
from primlib.cl.ops.reorder.int4 import reorder_int4
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import FOUR_BITS
from primlib.expr import Expr
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import best_plan, implementation
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.reorder import Reorder

WIDEST = 8  # lanes


@dataclass(frozen=True)
class BlockScaling:
    source: Epilogue  # gives the values
    target: Tensor  # takes the divided ones
    scale: Expr
    element: Expr
    width: int  # the lanes of a vector, which lie along the last dim
    loops: dict[str, int]  # over one block
    coordinates: tuple[Index, ...]
    bounds: tuple[Bound, ...]  # these cut a short last block

    larger = e.maximum(e.variable("largest"), abs(e.variable("value")))  # unlike fmax, it keeps a NaN


@implementation("cl:reorder:block_scales", takes=("int4", "fp4", "int4_output", "dynamic_dst"))
def reorder_block_scales(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    require(attr.dynamic_dst, "dst has no dynamic scales; needs them")
    descs = resolve_layouts(op, attr)
    dst = descs["dst"]
    if dst.dtype not in FOUR_BITS:
        yield Plan(descs, (_launch(op, attr, descs, Tensor("dst", dst, writes=True), device),))
        return
    # Two blocks may share a byte, so the kernel for 4 bits rounds and stores the elements.
    divided = MemoryDesc(dst.dims)
    launch = _launch(op, attr, descs, Tensor("divided", divided, writes=True), device)
    rounding = best_plan(lambda _: [reorder_int4], Reorder(divided, dst), Attr(), device)
    plan: Plan = Plan(descs, ()).with_temporary("divided", divided)
    plan = plan.then(Plan(descs | {"divided": divided}, (launch,)), {name: name for name in (*descs, "divided")})
    yield plan.then(rounding, {"src": "divided", "dst": "dst"})


def _launch(op: Reorder, attr: Attr, descs: Descs, target: Tensor, device: Device) -> Launch:
    quant = attr.scales["dst"]
    assert quant.dynamic
    dims = target.desc.dims
    each_block = Walk.over(descs["dst_scales"])
    groups = quant.group_sizes(len(dims))
    width = math.gcd(WIDEST, groups[-1], dims[-1])
    counts = (*groups[:-1], groups[-1] // width)
    loops = {f"step{dim}": count for dim, count in enumerate(counts)}
    *outer_steps, last_step = (var(name, count) for name, count in loops.items())
    steps = (*outer_steps, last_step * width + lanes(width))
    coordinates = tuple(block * group + step for block, group, step in zip(each_block.coordinates, groups, steps))
    bounds = tuple(Bound(place.at(0), size) for place, size, group in zip(coordinates, dims, groups) if size % group)

    source = Epilogue.of(descs, attr, formula=op.formula)
    scale, element = block_scale(quant.dynamic, op.dst.dtype), block_element(op.dst.dtype)
    loops = {name: count for name, count in loops.items() if count > 1}
    plan = BlockScaling(source, target, scale, element, width, loops, coordinates, bounds)
    scales = Tensor("dst_scales", descs["dst_scales"], writes=True)
    tensors = {tensor.name: tensor for tensor in (*source.tensors, target, scales)}
    return each_block.launch("ops/reorder/block_scales.cl.mako", plan, tuple(tensors.values()), device)
