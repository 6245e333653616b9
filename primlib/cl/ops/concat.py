"""Concat is one copy for each source, into its own stretch of dst. Many such parts share a kernel.

A concat that needs several kernels gives them one source. Each names its parts from src_0 on, and takes their starts as
launch arguments. Where the parts differ in size, it takes their sizes so too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.channel_moves import Origin, move_launches, require_movable
from primlib.cl.cores.elementwise.part import Kernels, Part, RemappedTensor, domain_coordinates, max_tensors
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.cores.threads.loops import is_always_empty, size_with_factor
from primlib.cl.device import Device
from primlib.cl.index import Index, argument, common_factor, value_of
from primlib.cl.plan import Plan, Tensor
from primlib.expr import variable
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.concat import Concat


def describe(op: Concat, attr: Attr, descs: Descs, device: Device) -> Kernels:
    names = [name for name in op.sources if not is_always_empty(descs[name])]
    is_long = len(names) > _parts_per_kernel(descs)
    if is_long and len({descs[name].dims[op.axis] for name in names}) > 1:
        descs = {**descs, **{name: descs[name].with_varying({op.axis: None, **descs[name].varying}) for name in names}}
    per_kernel = _parts_per_kernel(descs)
    sizes = [size_with_factor(Tensor(name, descs[name]), op.axis) for name in names]

    parts = []
    start = 0
    start_varies = is_long
    # A number that the start is a multiple of at all sizes, which shows a vector's alignment.
    start_factor = (math.gcd(*map(common_factor, sizes)) or 1) if is_long else 0
    for number, (name, size) in enumerate(zip(names, sizes)):
        alias = f"src_{number % per_kernel}" if is_long else name
        offset = argument(f"start_of_{alias}", start // start_factor) * start_factor if start_varies else start
        parts.append(_copy(name, alias, op.axis, offset, attr, descs))
        start += value_of(size)
        start_varies |= isinstance(size, Index)
        start_factor = math.gcd(start_factor, common_factor(size))
    return [parts[first : first + per_kernel] for first in range(0, len(parts), per_kernel)]


def _parts_per_kernel(descs: Descs) -> int:
    return max(1, max_tensors(descs.values()) // 3)  # a part has a source, its scale and a domain


def _copy(name: str, alias: str, axis: int, start: Index | int, attr: Attr, descs: Descs) -> Part:
    """The part that copies the source `name` to dst, from the coordinate `start` on. Its kernel calls it `alias`."""
    dst = Tensor("dst", descs["dst"], writes=True)
    domain = descs[name].like(dst.desc)
    place = domain_coordinates(domain)
    place[axis] += start
    own_descs = {alias: descs[name], "dst": domain}
    scales = {}
    if name in attr.scales:
        own_descs[f"{alias}_scales"] = descs[f"{name}_scales"]
        scales[alias] = attr.scales[name]
    scaled = Epilogue.of(own_descs, Attr(scales=scales), "dst", variable(alias))
    operands = tuple(replace(own, argument=own.name.replace(alias, name)) for own in scaled.operands)
    return Part(domain, Epilogue(RemappedTensor.of(dst, place), scaled.formula, operands), name=f"part_{alias}")


@implementation("cl:concat:lanes_cpu", takes=("f64", "s64"))
def lanes_cpu(op: Concat, attr: Attr, device: Device) -> Iterator[Plan]:
    """For a source that starts inside a block of dst, which `describe` would copy by single elements."""
    device.require_family("cpu")
    descs = resolve_layouts(op, attr)
    sources = [Tensor(name, descs[name]) for name in op.sources]
    dst = Tensor("dst", descs["dst"], writes=True)
    block = dst.desc.block_size(op.axis)
    splits_a_block = any(source.desc.dims[op.axis] % block for source in sources[:-1])
    require(splits_a_block, "each source starts with a block of dst; needs one that starts inside a block")
    require(not attr.scales, "there are scales; needs none")
    require_movable(op, sources, dst, op.axis, device)
    origins = [Origin(source, channel) for source in sources for channel in range(source.desc.dims[op.axis])]
    yield Plan(descs, move_launches(origins, dst, op.axis, device))


IMPLEMENTATIONS = {Concat: [lanes_cpu, *vector_then_generic("concat", describe)]}
