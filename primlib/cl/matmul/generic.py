"""Matmul for any valid problem."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.backend import implementation
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Bound, ceil_div, var
from primlib.cl.plan import Plan, Tensor
from primlib.cl.summation import Summation
from primlib.cl.walk import Walk
from primlib.dtypes import FLOATS
from primlib.planning import require_types, resolve_layouts
from primlib.primitives.matmul import Matmul

RUN = 64  # terms in one partial sum


@implementation("cl:matmul:ref")
def matmul_ref(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_types(op, FLOATS, "src", "weights")
    descs, depth = resolve_layouts(op, attr), op.src.dims[-1]
    src, weights, walk = Tensor("src", descs["src"]), Tensor("weights", descs["weights"]), Walk.over(descs["dst"])
    *batch, m, n = walk.coordinates
    loops = {"run": ceil_div(depth, RUN), "term": min(RUN, depth)}
    k = var("run", loops["run"]) * RUN + var("term", loops["term"])
    factors = (src, src.at([*batch, m, k])), (weights, weights.at([*batch, k, n]))
    yield Plan(descs, (Summation(walk, loops, factors, Epilogue.of(descs, attr), (Bound(k, depth),)).launch(device),))
