"""Pooling on a CPU, through the stencil core. Forward global pooling has a kernel of its own."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.stencil.cpu import FLOATS_IN_LINE, cpu_launches, require_cpu_stencil
from primlib.cl.cores.stencil.stencil import with_flat_images, with_varying_images
from primlib.cl.cores.stencil.taps import is_global, periods
from primlib.cl.cores.stencil.tile import at_bucket
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.pool import rules
from primlib.cl.ops.pool.global_cpu import global_pool_launches
from primlib.cl.plan import Plan
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.pool import Pool, PoolBackward, PoolForward

L1_ELEMENTS = 4096  # how many elements a first-level cache can be trusted to keep


@implementation("cl:pool:vector_cpu", takes=("f64",))
def pool_forward_cpu(op: PoolForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_cpu_stencil(op, device)
    rules.require_no_empty_maximum(op)
    rules.require_countable_taps(op)
    descs = resolve_layouts(op, attr)
    if rules.is_global_pooling(op):
        stencil = rules.forward_stencil(op, attr, descs)
        yield Plan(descs, global_pool_launches(op, stencil.inputs[0], stencil.epilogues, device), "global")
        return
    descs = with_varying_images(op, attr, descs)
    stencil = rules.forward_stencil(op, attr, descs)
    extents = _wanted_extents(op, at_bucket(descs["src"]))
    yield Plan(descs, cpu_launches(stencil, device, op.taps, _reach(op), wanted_extents=extents))


@implementation("cl:pool:vector_cpu", takes=("f64",))
def pool_backward_cpu(op: PoolBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_cpu_stencil(op, device)
    if op.workspace:
        rules.require_countable_taps(op)
    descs = resolve_layouts(op, attr)
    views: Descs = descs
    if rules.is_global_pooling(op):
        views = with_flat_images(descs)
        image = views["diff_src"].dims[2:]
        op = PoolBackward(views["diff_src"], views["diff_dst"], algorithm=op.algorithm, kernel=image)
    stencil = rules.backward_stencil(op, attr, views)
    yield Plan(descs, cpu_launches(stencil, device, rules.windows_per_input(op), _reach(op), periods(op.axes)))


def _wanted_extents(op: PoolForward, src: MemoryDesc) -> list[int]:
    """A tile of two rows, if their windows overlap and the first-level cache would not keep what they share."""
    extents = [1] * src.ndim
    if src.ndim < 4:
        return extents
    height = op.axes[-2]
    if height.extent > height.stride and src.strides[-2] * height.extent > L1_ELEMENTS:
        extents[-2] = 2
        if inner_dim(src) == 1:
            extents[1] = FLOATS_IN_LINE
    return extents


def _reach(op: Pool) -> list[int]:
    """For each dim, how far from its ends an element can be whose taps cross them."""
    spatial = [0 if is_global(axis) else max(axis.extent, axis.before, abs(axis.after)) for axis in op.axes]
    return [0, 0, *spatial]
