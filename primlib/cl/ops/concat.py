"""Concat is one copy for each source, into its own stretch of dst. Many such parts share a kernel."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import MAX_TENSORS, Kernels, Part, domain_coordinates, remapped
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.device import Device
from primlib.expr import variable
from primlib.op import Descs
from primlib.primitives.concat import Concat


def describe(op: Concat, attr: Attr, descs: Descs, device: Device) -> Kernels:
    parts = []
    start = 0
    for name, source in op.sources.items():
        if source.size:
            parts.append(_copy(name, op.axis, start, attr, descs))
        start += source.dims[op.axis]
    per_kernel = MAX_TENSORS // 3  # a part has a source, its scale and a count
    return [parts[first : first + per_kernel] for first in range(0, len(parts), per_kernel)]


def _copy(name: str, axis: int, start: int, attr: Attr, descs: Descs) -> Part:
    """The part that copies the source `name` to dst, from the coordinate `start` of the axis on."""
    domain = descs[name].like(descs["dst"])
    place = domain_coordinates(domain)
    place[axis] += start
    own_scale = {name: attr.scales[name]} if name in attr.scales else {}
    copy = Epilogue.of(descs, Attr(scales=own_scale), "dst", variable(name))
    return Part(domain, remapped(copy, dst=place))


IMPLEMENTATIONS = {Concat: vector_then_generic("concat", describe)}
