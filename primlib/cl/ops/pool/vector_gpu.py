"""Pooling on a GPU, as rules for the stencil kernel."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.box import fitting, window_shapes
from primlib.cl.cores.stencil.kernel import Stencil, inputs_of, require_stencil
from primlib.cl.cores.stencil.links import is_global, periods
from primlib.cl.device import Device
from primlib.cl.ops.pool import global_gpu, rules
from primlib.cl.plan import Plan
from primlib.planning.require import resolve_layouts
from primlib.primitives.pool import Pool, PoolBackward, PoolForward
from primlib.runtime.backend import implementation


@implementation("cl:pool:vector_gpu")
def pool_forward_gpu(op: PoolForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_stencil(op, device)
    rules.require_filled(op)
    descs = resolve_layouts(op, attr)
    if _is_global_average(op):
        yield from global_gpu.forward_plans(op, attr, descs, device)
        return
    epilogues, rule = rules.forward_epilogues(descs, attr), rules.forward_rule(op)
    shapes = window_shapes(descs["dst"], any(axis.extent > axis.stride for axis in op.axes))
    for box in fitting(descs["dst"], shapes, op.taps):
        yield Plan(descs, (Stencil(op, rule, box, inputs_of(descs, "src"), epilogues).launch(device),), box.label)


@implementation("cl:pool:vector_gpu")
def pool_backward_gpu(op: PoolBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_stencil(op, device)
    if op.workspace:
        rules.require_countable(op)
    descs = resolve_layouts(op, attr)
    if _is_global_average(op):
        yield global_gpu.backward_plan(op, attr, descs, device)
    inputs, epilogues = inputs_of(descs, "diff_dst", "workspace"), (Epilogue.of(descs, attr, "diff_src"),)
    for box in fitting(descs["diff_src"], window_shapes(descs["diff_src"]), rules.windows(op), periods(op.axes)):
        yield Plan(descs, (Stencil(op, rules.gradient, box, inputs, epilogues).launch(device),), box.label)


def _is_global_average(op: Pool) -> bool:
    return op.algorithm != "max" and all(map(is_global, op.axes))
