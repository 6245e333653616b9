"""LRN for any valid problem: one work-item for each element of the output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, var
from primlib.cl.ops.lrn.formulas import base_of, gradient, normalized, share
from primlib.cl.plan import Plan, Tensor
from primlib.expr import Expr, variable
from primlib.op import Descs
from primlib.planning.require import resolve_layouts
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward
from primlib.runtime.backend import implementation


@dataclass(frozen=True)
class WindowSum:
    """Sums `term`, a formula of the inputs at `neighbour`, over the loops. Each epilogue takes that sum."""

    walk: Walk
    loops: Mapping[str, int]
    bounds: tuple[Bound, ...]
    neighbour: tuple[Index, ...]
    term: Expr
    inputs: tuple[Tensor, ...]
    epilogues: tuple[Epilogue, ...]


@implementation("cl:lrn:ref")
def lrn_forward_ref(op: LrnForward, attr: Attr, device: Device) -> Iterator[Plan]:
    src, base = variable("src"), base_of(op, VALUE)
    results = {"dst": normalized(op, src, base)} | ({"workspace": base} if op.training else {})
    yield _plan(op, resolve_layouts(op, attr), op.window, src * src, results, device)


@implementation("cl:lrn:ref")
def lrn_backward_ref(op: LrnBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    src, diff_dst, base = map(variable, ("src", "diff_dst", "workspace"))
    results = {"diff_src": gradient(op, src, diff_dst, base, VALUE)}
    yield _plan(op, resolve_layouts(op, attr), op.window[::-1], share(op, src, diff_dst, base), results, device)


def _plan(op: Lrn, descs: Descs, window: tuple[int, ...], term: Expr, results: dict[str, Expr], device: Device) -> Plan:
    walk, dims = Walk.over(descs[next(iter(results))]), descs["src"].dims
    loops, bounds, neighbour = {}, [], list(walk.coordinates)
    for dim in op.window_dims:
        before, after = (min(reach, max(dims[dim] - 1, 0)) for reach in window)
        loops[f"k{dim}"] = before + 1 + after
        neighbour[dim] += var(f"k{dim}", before + 1 + after) - before
        bounds.append(Bound(neighbour[dim], dims[dim]))
    inputs = tuple(Tensor(name, desc) for name, desc in descs.items() if name not in results)
    epilogues = tuple(Epilogue.of(descs, Attr(), name, formula) for name, formula in results.items())
    plan = WindowSum(walk, loops, tuple(bounds), tuple(neighbour), term, inputs, epilogues)
    tensors = (*inputs, *(epilogue.output for epilogue in epilogues))
    return Plan(descs, (walk.launch("ops/lrn/generic.cl.mako", plan, tensors, device),))
