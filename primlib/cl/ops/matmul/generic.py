"""Matmul for any valid problem."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.summation import Element, Summation
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, ceil_div, var
from primlib.cl.plan import Plan
from primlib.planning.require import resolve_layouts
from primlib.primitives.matmul import Matmul
from primlib.runtime.backend import implementation

RUN = 64  # terms in one partial sum


@implementation("cl:matmul:ref")
def matmul_ref(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs, depth = resolve_layouts(op, attr), op.src.dims[-1]
    walk = Walk.over(descs["dst"])
    *batch, m, n = walk.coordinates
    loops = {"run": ceil_div(depth, RUN), "term": min(RUN, depth)}
    k = var("run", loops["run"]) * RUN + var("term", loops["term"])
    factors = Element.of(op, descs, attr, "src", [*batch, m, k]), Element.of(op, descs, attr, "weights", [*batch, k, n])
    epilogue = Epilogue.of(descs, attr, op=op, dequantizes=True)
    yield Plan(descs, (Summation(walk, loops, factors, epilogue, (Bound(k, depth),), op.semiring).launch(device),))
