"""Pad is a fill of dst with the padding's value, and then a copy of the elements of src that are not cropped."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Part, RemappedTensor, copy_between, domain_coordinates
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.cores.threads.loops import is_always_empty
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.plan import Tensor
from primlib.expr import lift
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.pad import Pad


def describe(op: Pad, attr: Attr, descs: Descs, device: Device) -> Kernels:
    src = Tensor("src", descs["src"])
    dst = Tensor("dst", descs["dst"], writes=True)
    copy = _copy(op, src, dst)
    kernels = []
    if copy.domain.size < dst.desc.size:
        kernels.append([Part.of(Epilogue(dst, lift(op.value)))])
    if not is_always_empty(copy.domain):
        kernels.append([copy])
    return kernels


def _copy(op: Pad, src: Tensor, dst: Tensor) -> Part:
    """The part whose domain is the elements that are kept."""
    kept = [_kept(op, dim) for dim in range(op.src.ndim)]
    # A cropped dim varies if that of src does, but it does not have the same symbolic size.
    varying = {dim: size if min(op.padding[dim]) >= 0 else None for dim, size in src.desc.varying.items()}
    domain = MemoryDesc([len(indices) for indices in kept]).like(dst.desc).with_varying(varying)
    src_place = []
    dst_place = []
    for dim, coordinate in enumerate(domain_coordinates(domain)):
        index = coordinate + kept[dim].start  # along the dim of src, after any flip
        before, _ = op.padding[dim]
        src_place.append(src.size(dim) - 1 - index if dim in op.flip else index)
        dst_place.append(before + index * (op.interior[dim] + 1))
    return Part(domain, copy_between(RemappedTensor.of(src, src_place), RemappedTensor.of(dst, dst_place)))


def _kept(op: Pad, dim: int) -> range:
    """The indices i along a dim of src whose place in dst, before + i * step, is inside it."""
    before, _ = op.padding[dim]
    step = op.interior[dim] + 1
    first = max(0, ceil_div(-before, step))
    end = min(op.src.dims[dim], ceil_div(op.dst.dims[dim] - before, step))
    return range(first, end)


IMPLEMENTATIONS = {Pad: vector_then_generic("pad", describe)}
