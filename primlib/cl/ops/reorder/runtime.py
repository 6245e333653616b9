"""Keeps the name `cl:reorder:runtime` valid, since tuning files and callers' `impl=` may hold it.

The usual kernels take varying dims, so it has no kernel of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.elementwise.formula import describe_formula
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.device import Device
from primlib.cl.ops.reorder.transpose_cpu import transpose_cpu
from primlib.cl.ops.reorder.transpose_gpu import transpose_gpu
from primlib.cl.plan import Plan
from primlib.planning.implementation import best_plan, implementation
from primlib.planning.require import require
from primlib.primitives.reorder import Reorder

_USUAL = [transpose_gpu, transpose_cpu, *vector_then_generic("reorder", describe_formula)]


@implementation("cl:reorder:runtime", takes=("f64", "int4", "fp4"))
def reorder_runtime(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    require(op.has_varying_dims, "every dim is known; needs a run-time one")
    yield replace(best_plan(lambda op: _USUAL, op, attr, device), label="")
