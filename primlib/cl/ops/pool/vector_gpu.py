"""Pooling on a GPU, through the stencil core. The global average has kernels of its own."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.stencil.gpu import gpu_plans, require_gpu_stencil
from primlib.cl.cores.stencil.gpu_tiles import fitting_tiles, window_shapes
from primlib.cl.cores.stencil.taps import periods
from primlib.cl.device import Device
from primlib.cl.ops.pool import global_gpu, rules
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.pool import Pool, PoolBackward, PoolForward


@implementation("cl:pool:vector_gpu")
def pool_forward_gpu(op: PoolForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_gpu_stencil(op, device)
    rules.require_no_empty_maximum(op)
    descs = resolve_layouts(op, attr)
    if _is_global_average(op):
        yield from global_gpu.forward_plans(op, attr, descs, device)
        return
    dst = descs["dst"]
    windows_overlap = any(axis.extent > axis.stride for axis in op.axes)
    tiles = fitting_tiles(dst, window_shapes(dst, windows_overlap), op.taps)
    yield from gpu_plans(rules.forward_stencil(op, attr, descs), tiles, descs, device)


@implementation("cl:pool:vector_gpu")
def pool_backward_gpu(op: PoolBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_gpu_stencil(op, device)
    if op.workspace:
        rules.require_countable_taps(op)
    descs = resolve_layouts(op, attr)
    if _is_global_average(op):
        yield global_gpu.backward_plan(op, attr, descs, device)
    diff_src = descs["diff_src"]
    tiles = fitting_tiles(diff_src, window_shapes(diff_src), rules.windows_per_input(op), periods(op.axes))
    yield from gpu_plans(rules.backward_stencil(op, attr, descs), tiles, descs, device)


def _is_global_average(op: Pool) -> bool:
    return op.algorithm != "max" and rules.is_global_pooling(op)
