"""Pooling on a CPU."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.kernel import inputs_of, planes_as_rows
from primlib.cl.cores.stencil.links import is_global, periods
from primlib.cl.cores.stencil.sweep import FLOATS_IN_LINE, require_sweep, sweep
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.pool import rules
from primlib.cl.ops.pool.global_cpu import fold
from primlib.cl.plan import Plan
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import resolve_layouts
from primlib.primitives.pool import Pool, PoolBackward, PoolForward
from primlib.runtime.backend import implementation

NEAR = 4096  # elements that a first-level cache can be trusted to keep


@implementation("cl:pool:vector_cpu")
def pool_forward_cpu(op: PoolForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_sweep(op, device)
    rules.require_filled(op)
    rules.require_countable(op)
    descs = resolve_layouts(op, attr)
    inputs, epilogues = inputs_of(descs, "src"), rules.forward_epilogues(descs, attr)
    if all(map(is_global, op.axes)):
        yield Plan(descs, fold(op, inputs[0], epilogues, device), "global")
    else:
        rule, runs = rules.forward_rule(op), _runs(op, descs["src"])
        yield Plan(descs, sweep(op, rule, inputs, epilogues, device, op.taps, _reach(op), runs=runs))


@implementation("cl:pool:vector_cpu")
def pool_backward_cpu(op: PoolBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_sweep(op, device)
    if op.workspace:
        rules.require_countable(op)
    descs = resolve_layouts(op, attr)
    views: Descs = descs
    if all(map(is_global, op.axes)):
        views = planes_as_rows(descs)
        op = PoolBackward(
            views["diff_src"], views["diff_dst"], algorithm=op.algorithm, kernel=views["diff_src"].dims[2:]
        )
    inputs, epilogues = inputs_of(views, "diff_dst", "workspace"), (Epilogue.of(views, attr, "diff_src"),)
    launches = sweep(op, rules.gradient, inputs, epilogues, device, rules.windows(op), _reach(op), periods(op.axes))
    yield Plan(descs, launches)


def _runs(op: PoolForward, src: MemoryDesc) -> list[int]:
    """Two rows at a time, where their windows overlap and the first-level cache would not keep what they share."""
    runs = [1] * (src.ndim - 1)
    if src.ndim > 3 and (axis := op.axes[-2]).extent > axis.stride and src.strides[-2] * axis.extent > NEAR:
        runs[-2] = 2
        runs[0] = FLOATS_IN_LINE if inner_dim(src) == 1 else 1
    return runs


def _reach(op: Pool) -> list[int]:
    """How far from the ends of each dim an element can be whose links cross them."""
    return [0, *(0 if is_global(axis) else max(axis.extent, axis.before, abs(axis.after)) for axis in op.axes)]
