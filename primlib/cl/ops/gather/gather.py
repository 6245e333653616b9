"""Gather, and its gradient without atomics."""

from __future__ import annotations

from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Moved, Part, axes
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, var
from primlib.cl.ops.formula.planner import flattened, wide_scratch
from primlib.cl.ops.movement import moved
from primlib.cl.plan import Tensor
from primlib.expr import lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.axis import with_size
from primlib.primitives.gather import Gather, GatherBackward, Indexed

BUSY = 2048  # work-items that keep a GPU's compute unit busy


def forward(op: Gather, attr: Attr, descs: Descs, device: Device) -> Kernels:
    place = with_size(axes(descs["dst"]), op.axis, var("index"))
    part = Part.of(
        moved(Epilogue.of(descs, attr, "dst", variable("src")), src=place),
        template="ops/gather/gather.cl.mako",
        inputs=(Tensor("indices", descs["indices"]),),
        uniform=_uniform(op),
        scalars={"rows": op.src.dims[op.axis]},
    )
    return [[part]]


def backward(op: GatherBackward, attr: Attr, descs: Descs, device: Device) -> Kernels:
    """Each row of diff_src has one owner, which goes through all the indices in order and adds those of its rows."""
    output, gradient = Tensor("diff_src", descs["diff_src"], writes=True), Tensor("diff_dst", descs["diff_dst"])
    sums = wide_scratch("sums", output.desc, (output, gradient))
    sums = output if sums.desc.dtype == output.desc.dtype else sums
    dims, rows = output.desc.dims, output.desc.dims[op.axis]
    if not output.desc.size:
        return []
    owners = device.compute_units * (ceil_div(BUSY * rows, output.desc.size) if device.family == "gpu" else 1)
    domain = MemoryDesc(with_size(dims, op.axis, min(rows, owners))).like(output.desc)
    term, row = (with_size(axes(domain), op.axis, var(name)) for name in ("term", "index"))
    scatter = Part(
        domain,
        Epilogue(Moved.of(sums, row), variable(sums.name) + VALUE),
        template="ops/gather/scatter.cl.mako",
        inputs=(Moved.of(Tensor("indices", descs["indices"]), term), Moved.of(gradient, term)),
        details=op.axis,
        uniform=_uniform(op),
        scalars={"rows": rows, "terms": op.indices.dims[op.axis]},
    )
    store = Epilogue(output, variable("sums"), (replace(sums, writes=False),))
    kernels = [[Part.of(flattened(Epilogue(sums, lift(0))))], [scatter]]
    return kernels if sums is output else [*kernels, [Part.of(flattened(store))]]


def _uniform(op: Indexed) -> tuple[int, ...]:
    """A vector has one index."""
    return tuple(dim for dim, size in enumerate(op.descs["indices"].dims) if size > 1 or dim == op.axis)
