"""Pad is a fill of dst with the padding's value, and then a copy of the elements of src that are not cropped."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Part, domain_coordinates, remapped
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.plan import Tensor
from primlib.expr import lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.pad import Pad


def describe(op: Pad, attr: Attr, descs: Descs, device: Device) -> Kernels:
    copy = _copy(op, attr, descs)
    kernels = []
    if copy.domain.size < op.dst.size:
        kernels.append([Part.of(Epilogue(Tensor("dst", descs["dst"], writes=True), lift(op.value)))])
    if copy.domain.size:
        kernels.append([copy])
    return kernels


def _copy(op: Pad, attr: Attr, descs: Descs) -> Part:
    """The part whose domain is the elements that are kept."""
    kept = [_kept(op, dim) for dim in range(op.src.ndim)]
    domain = MemoryDesc([len(indices) for indices in kept]).like(descs["dst"])
    src_place = []
    dst_place = []
    for dim, coordinate in enumerate(domain_coordinates(domain)):
        index = coordinate + kept[dim].start  # along the dim of src, after any flip
        before, _ = op.padding[dim]
        src_place.append(op.src.dims[dim] - 1 - index if dim in op.flip else index)
        dst_place.append(before + index * (op.interior[dim] + 1))
    copy = Epilogue.of(descs, attr, "dst", variable("src"))
    return Part(domain, remapped(copy, src=src_place, dst=dst_place))


def _kept(op: Pad, dim: int) -> range:
    """The indices i along a dim of src whose place in dst, before + i * step, is inside it."""
    before, _ = op.padding[dim]
    step = op.interior[dim] + 1
    first = max(0, ceil_div(-before, step))
    end = min(op.src.dims[dim], ceil_div(op.dst.dims[dim] - before, step))
    return range(first, end)


IMPLEMENTATIONS = {Pad: vector_then_generic("pad", describe)}
