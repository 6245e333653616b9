"""LRN on a CPU, through the stencil core."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.stencil.cpu import cpu_launches, require_cpu_stencil
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.lrn.rules import lrn_stencil, window_taps
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.lrn import Lrn, LrnBackward

BACKWARD_TILE = 4  # vectors along each dim of the window


@implementation("cl:lrn:vector_cpu")
def lrn_cpu(op: Lrn, attr: Attr, device: Device) -> Iterator[Plan]:
    require_cpu_stencil(op, device)
    descs = resolve_layouts(op, attr)
    stencil = lrn_stencil(op, descs)
    output = stencil.output
    reach = [0] * output.ndim
    for dim in op.window_dims:
        reach[dim] = max(op.window) + device.lanes  # a shifted vector is cut from two whole ones
    extents = [1] * output.ndim
    if isinstance(op, LrnBackward):  # a term takes two roots and a division, so it pays to share it among neighbours
        for dim in op.window_dims[-2:]:
            extents[dim] = BACKWARD_TILE * device.lanes if dim == inner_dim(output) else BACKWARD_TILE
    yield Plan(descs, cpu_launches(stencil, device, window_taps(op), reach, wanted_extents=extents))
