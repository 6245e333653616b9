"""Reorder with run-time dims: one work-item for each vector along dst's innermost dim, or what is left of one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.runtime_dims import opened_epilogue, scalars, sizes
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, argument, ceil_div, unravel, var
from primlib.cl.plan import Plan
from primlib.planning.require import require, require_elements, resolve_layouts
from primlib.primitives.reorder import Reorder
from primlib.runtime.backend import implementation


@dataclass(frozen=True)
class RuntimeReorder:
    epilogue: Epilogue
    width: int
    coordinates: tuple[Index, ...]  # of `item`, with the variable `position` on the innermost dim
    first: Index  # of the item's positions
    end: Index | int
    is_copy: bool  # whether the bits of src must reach dst without becoming a float


@implementation("cl:reorder:runtime", takes=("f64", "int4"))
def reorder_runtime(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    runtime = frozenset().union(*op.runtime.values())
    require(runtime, "every dim is known; needs a run-time one")
    require_elements(op)
    descs, dims = resolve_layouts(op, attr), op.dst.dims
    is_batch = all(runtime == {desc._order[0]} and desc.is_dense for desc in op.descs.values())
    require(not is_batch, "only the outermost dim is open; needs a stride that depends on a run-time dim")
    epilogue = opened_epilogue(op.with_runtime({"dst": runtime}), Epilogue.of(descs, attr, formula=op.formula, op=op))
    *outer, inner = op.dst._order
    width = device.lanes if device.family == "cpu" else 4 if op.src._order[-1] == inner else 1
    if inner not in runtime:
        width = min(width, 1 << dims[inner].bit_length() - 1)
    counts, vectors = sizes("dst", dims, runtime), ceil_div(dims[inner], width)
    radixes = [*(counts[dim] for dim in outer), argument("vectors", vectors) if inner in runtime else vectors]
    *digits, vector = unravel(var("item"), radixes)
    place = dict(zip(outer, digits)) | {inner: var("position")}
    coordinates = tuple(place[dim] for dim in range(len(dims)))
    is_copy = op.src.dtype == op.dst.dtype and not attr.changes_values
    plan = RuntimeReorder(epilogue, width, coordinates, vector * width, counts[inner], is_copy)
    walk = Walk(width, math.prod(dims) // dims[inner] * vectors, coordinates, (), ())
    needed = scalars(vector, counts[inner], *(tensor.at(coordinates) for tensor in epilogue.tensors))
    yield Plan(descs, (walk.launch("ops/reorder/runtime.cl.mako", plan, epilogue.tensors, device, needed),))
