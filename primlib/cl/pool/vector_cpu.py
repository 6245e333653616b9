"""Pooling on a CPU."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.backend import implementation
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.plan import Plan
from primlib.cl.pool import rules
from primlib.cl.pool.global_cpu import fold
from primlib.cl.stencil.kernel import inputs_of, planes_as_rows
from primlib.cl.stencil.links import is_global, periods
from primlib.cl.stencil.sweep import require_sweep, sweep
from primlib.planning import resolve_layouts
from primlib.primitives.pool import Pool, PoolBackward, PoolForward


@implementation("cl:pool:vector_cpu")
def pool_forward_cpu(op: PoolForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_sweep(op, device)
    rules.require_filled(op)
    descs = resolve_layouts(op, attr)
    inputs, epilogues = inputs_of(descs, "src"), rules.forward_epilogues(descs, attr)
    if all(map(is_global, op.axes)):
        yield Plan(descs, (fold(op, inputs[0], epilogues, device),), "global")
    else:
        yield Plan(descs, (sweep(op, rules.forward_rule(op), inputs, epilogues, device, op.taps, _reach(op)),))


@implementation("cl:pool:vector_cpu")
def pool_backward_cpu(op: PoolBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_sweep(op, device)
    views = descs = resolve_layouts(op, attr)
    if all(map(is_global, op.axes)):
        views = planes_as_rows(descs)
        op = PoolBackward(
            views["diff_src"], views["diff_dst"], algorithm=op.algorithm, kernel=views["diff_src"].dims[2:]
        )
    inputs, epilogues = inputs_of(views, "diff_dst", "workspace"), (Epilogue.of(views, attr, "diff_src"),)
    launch = sweep(op, rules.gradient, inputs, epilogues, device, rules.windows(op), _reach(op), periods(op.axes))
    yield Plan(descs, (launch,))


def _reach(op: Pool) -> list[int]:
    """How far from the ends of each dim an element can be whose links cross them."""
    return [0, *(0 if is_global(axis) else max(axis.extent, axis.before, abs(axis.after)) for axis in op.axes)]
