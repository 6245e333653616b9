"""Matmul for any valid problem, on the generic summation kernel."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import Operand, product_epilogue
from primlib.cl.cores.summation import Summation
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, ceil_div, var
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.matmul import Matmul

RUN = 64  # terms in one partial sum


@implementation("cl:matmul:ref", is_generic=True)
def matmul_ref(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = resolve_layouts(op, attr)
    walk = Walk.over(descs["dst"])
    *batch, m, n = walk.coordinates
    k_size = op.src.dims[-1]
    loops = {"run": ceil_div(k_size, RUN), "term": min(RUN, k_size)}
    k = var("run", loops["run"]) * RUN + var("term", loops["term"])
    summation = Summation(
        walk,
        loops,
        a=Operand.factor(op, descs, attr, "src", [*batch, m, k]),
        b=Operand.factor(op, descs, attr, "weights", [*batch, k, n]),
        epilogue=product_epilogue(op, descs, attr),
        arithmetic=Arithmetic.of(op, descs, attr, "src", "weights"),
        bounds=(Bound(k, k_size),),
    )
    yield Plan(descs, (summation.launch(device),))
