"""Reorder. Most reorders are elementwise; transposes, 4-bit outputs and packed layouts have kernels of their own."""

from __future__ import annotations

from collections.abc import Iterable

from primlib.attr import Attr
from primlib.cl.cores.elementwise.formula import describe_formula
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.device import Device
from primlib.cl.ops.reorder.block_scales import reorder_block_scales
from primlib.cl.ops.reorder.int4 import reorder_int4
from primlib.cl.ops.reorder.runtime import reorder_runtime
from primlib.cl.ops.reorder.transpose_cpu import transpose_cpu
from primlib.cl.ops.reorder.transpose_gpu import transpose_gpu
from primlib.cl.packings import Paired
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require
from primlib.primitives.reorder import Reorder


@implementation("cl:reorder:winograd", takes=("packed", "f64", "int4", "fp4"))
def into_winograd_weights(op: Reorder, attr: Attr, device: Device) -> Iterable[Plan]:
    """The kernel is the convolution's. It is imported only here, so that other reorders do not load that family."""
    require(op.dst.packing, f"dst is {op.dst}; needs Winograd's packed weights")
    from primlib.cl.ops.conv.paired.weights import reorder_paired
    from primlib.cl.ops.conv.winograd.weights import reorder_winograd

    if isinstance(op.dst.packing, Paired):
        return reorder_paired(op, attr, device)
    return reorder_winograd(op, attr, device)


IMPLEMENTATIONS = {
    Reorder: [
        into_winograd_weights,
        reorder_block_scales,
        reorder_int4,
        transpose_gpu,
        transpose_cpu,
        *vector_then_generic("reorder", describe_formula),
        reorder_runtime,  # it runs only if it is asked for by name
    ]
}
