"""Gather from a table of quantized values, such as a language model's embeddings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import broadcast_to
from primlib.cl.codegen.quantized import spread_tensor
from primlib.cl.cores.few_rows.weights import WORD_TYPES, columns_layout, word_layout
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.expr import Expr
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts, with_varying_dims
from primlib.primitives.axis import with_size
from primlib.primitives.gather import Gather

GROUP = 64  # elements; each has a work-item on a GPU, and one work-item takes them all on a CPU


class TableLookup(NamedTuple):
    """What dequantize.cl.mako prints. Each offset depends on `item`, and those into the table on `index` too."""

    position: Index  # of the index in `indices`
    output: Index
    table: dict[Tensor, Index]  # src, and its scales and zero points
    formula: Expr
    run: int  # the elements of one work-item


@implementation("cl:gather:dequantize", takes=("int4", "fp4", "s64", "f64"))
def dequantize(op: Gather, attr: Attr, device: Device) -> Iterator[Plan]:
    require(op.src.dtype != op.dst.dtype, f"src and dst are both {op.dst.dtype}; needs integers that become floats")
    preferred = {}
    if op.src.ndim > 1 and op.axis == op.src.ndim - 1 and op.src.dtype in WORD_TYPES:
        # These are the columns of a matmul's weights. In that matmul's layout, one copy serves both.
        preferred = {"src": word_layout(op.src, device), "dst": columns_layout(op.dst)}
    descs = resolve_layouts(op, attr, **preferred)
    marked = descs if op.src.varying else with_varying_dims(op, attr, descs)
    dst = Tensor("dst", marked["dst"], writes=True)
    indices = broadcast_to(Tensor("indices", marked["indices"]), dst.desc)

    order = dst.desc.order
    in_order = unravel(var("item"), [dst.size(dim) for dim in order])
    coordinates = [in_order[order.index(dim)] for dim in range(dst.desc.ndim)]
    in_table = with_size(coordinates, op.axis, var("index"))
    table = [Tensor("src", descs["src"]), *(spread_tensor(descs, attr, name) for name in attr.quants)]
    offsets = {tensor: tensor.at(in_table) for tensor in table}
    run, group = (GROUP, 1) if device.family == "cpu" else (1, min(GROUP, device.max_group))
    lookup = TableLookup(indices.at(coordinates), dst.at(coordinates), offsets, attr.dequantized("src"), run)
    launch = Launch(
        "ops/gather/dequantize.cl.mako",
        lookup,
        (*table, indices, dst),
        (ceil_div(op.dst.size, group * run),),
        (group,),
        {"items": op.dst.size, "rows": op.src.dims[op.axis]},
        indices=(lookup.position, lookup.output, *offsets.values()),
    )
    yield Plan(descs, (launch,))
