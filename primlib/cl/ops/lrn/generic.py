"""LRN for any valid problem: one work-item for each element of the output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.emitter import Emitter
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, var
from primlib.cl.ops.lrn.formulas import base_of, gradient, normalized, window_gradient
from primlib.cl.plan import Plan, Tensor
from primlib.expr import Expr, variable
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward


@dataclass(frozen=True)
class WindowSum:
    """The plan of generic.cl.mako. It sums `term` over an element's window, and each epilogue takes that sum."""

    walk: Walk
    loops: Mapping[str, int]  # the variable and the count of each loop over the window
    neighbour: tuple[Index, ...]  # the coordinates that one iteration reads
    bounds: tuple[Bound, ...]  # within which that neighbour exists
    term: Expr  # a formula of the inputs
    inputs: tuple[Tensor, ...]
    epilogues: tuple[Epilogue, ...]

    def term_at_neighbour(self, io: Emitter) -> str:
        loads = {tensor.name: io.load(tensor, tensor.at(self.neighbour)) for tensor in self.inputs}
        return io.apply("term", self.term, **loads)


@implementation("cl:lrn:ref", is_generic=True)
def lrn_forward_ref(op: LrnForward, attr: Attr, device: Device) -> Iterator[Plan]:
    src = variable("src")
    base = base_of(op, VALUE)
    outputs = {"dst": normalized(op, src, base)}
    if op.training:
        outputs["workspace"] = base
    yield _plan(op, resolve_layouts(op, attr), op.window, src * src, outputs, device)


@implementation("cl:lrn:ref", is_generic=True)
def lrn_backward_ref(op: LrnBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    """The windows that hold an element are those of its neighbours in the mirrored window."""
    src, diff_dst, base = map(variable, ("src", "diff_dst", "workspace"))
    term = window_gradient(op, src, diff_dst, base)
    outputs = {"diff_src": gradient(op, src, diff_dst, base, VALUE)}
    yield _plan(op, resolve_layouts(op, attr), op.window[::-1], term, outputs, device)


def _plan(op: Lrn, descs: Descs, window: tuple[int, ...], term: Expr, outputs: dict[str, Expr], device: Device) -> Plan:
    """`window` is how far the sum reaches before and after an element. In `outputs`, VALUE stands for the sum."""
    walk = Walk.over(descs[next(iter(outputs))])
    loops = {}
    bounds = []
    neighbour = list(walk.coordinates)
    for dim in op.window_dims:
        size = descs["src"].dims[dim]
        before, after = (min(reach, max(size - 1, 0)) for reach in window)
        taps = before + 1 + after
        loops[f"tap{dim}"] = taps
        neighbour[dim] += var(f"tap{dim}", taps) - before
        bounds.append(Bound(neighbour[dim], size))
    inputs = tuple(Tensor(name, desc) for name, desc in descs.items() if name not in outputs)
    epilogues = tuple(Epilogue.of(descs, Attr(), name, formula) for name, formula in outputs.items())
    plan = WindowSum(walk, loops, tuple(neighbour), tuple(bounds), term, inputs, epilogues)
    tensors = (*inputs, *(epilogue.output for epilogue in epilogues))
    return Plan(descs, (walk.launch("ops/lrn/generic.cl.mako", plan, tensors, device),))
