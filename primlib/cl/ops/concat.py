"""Concat is one copy for each source, into its own stretch of dst. Many such parts share a kernel."""

from __future__ import annotations

import math
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Part, RemappedTensor, domain_coordinates, max_tensors
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.cores.threads.loops import is_always_empty, size_with_factor
from primlib.cl.device import Device
from primlib.cl.index import Index, argument, common_factor, value_of
from primlib.cl.plan import Tensor
from primlib.expr import variable
from primlib.op import Descs
from primlib.primitives.concat import Concat


def describe(op: Concat, attr: Attr, descs: Descs, device: Device) -> Kernels:
    parts = []
    start = 0
    start_varies = False
    start_factor = 0  # a number that the start is a multiple of at all sizes, which shows a vector's alignment
    for name in op.sources:
        if not is_always_empty(descs[name]):
            offset = argument(f"start_of_{name}", start // start_factor) * start_factor if start_varies else start
            parts.append(_copy(name, op.axis, offset, attr, descs))
        size = size_with_factor(Tensor(name, descs[name]), op.axis)
        start += value_of(size)
        start_varies |= isinstance(size, Index)
        start_factor = math.gcd(start_factor, common_factor(size))
    per_kernel = max(1, max_tensors(descs.values()) // 3)  # a part has a source, its scale and a domain
    return [parts[first : first + per_kernel] for first in range(0, len(parts), per_kernel)]


def _copy(name: str, axis: int, start: Index | int, attr: Attr, descs: Descs) -> Part:
    """The part that copies the source `name` to dst, from the coordinate `start` of the axis on."""
    dst = Tensor("dst", descs["dst"], writes=True)
    domain = descs[name].like(dst.desc)
    place = domain_coordinates(domain)
    place[axis] += start
    own_scale = {name: attr.scales[name]} if name in attr.scales else {}
    scaled = Epilogue.of({**descs, "dst": domain}, Attr(scales=own_scale), "dst", variable(name))
    return Part(domain, replace(scaled, output=RemappedTensor.of(dst, place)), name=f"part_{name}")


IMPLEMENTATIONS = {Concat: vector_then_generic("concat", describe)}
