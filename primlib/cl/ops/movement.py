"""Concat, shuffle and pad: copies between moved coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import MAX_TENSORS, Kernels, Moved, Part, axes
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div
from primlib.cl.plan import Tensor
from primlib.expr import lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.axis import with_size
from primlib.primitives.concat import Concat
from primlib.primitives.pad import Pad
from primlib.primitives.shuffle import Shuffle


def moved(epilogue: Epilogue, **places: Sequence[Index]) -> Epilogue:
    """With the named tensors at these coordinates."""
    *operands, output = (Moved.of(t, places[t.name]) if t.name in places else t for t in epilogue.tensors)
    return replace(epilogue, output=output, operands=tuple(operands))


def concat(op: Concat, attr: Attr, descs: Descs, device: Device) -> Kernels:
    parts, start, most = [], 0, MAX_TENSORS // 3  # a part has a source, its scale and a count
    for name, desc in op.sources.items():
        x = axes(domain := desc.like(descs["dst"]))
        own = Attr(scales={name: attr.scales[name]} if name in attr.scales else {})
        epilogue = Epilogue.of(descs, own, "dst", variable(name))
        if desc.size:
            parts.append(Part(domain, moved(epilogue, dst=with_size(x, op.axis, x[op.axis] + start))))
        start += desc.dims[op.axis]
    return [parts[first : first + most] for first in range(0, len(parts), most)]


def shuffle(op: Shuffle, attr: Attr, descs: Descs, device: Device) -> Kernels:
    (source, target), (rows, columns) = op.descs, op.matrix
    x, rows = axes(descs[target]), max(1, rows)
    place = with_size(x, op.axis, x[op.axis] % rows * columns + x[op.axis] // rows)
    return [[Part.of(moved(Epilogue.of(descs, attr, target, variable(source)), **{source: place}))]]


def pad(op: Pad, attr: Attr, descs: Descs, device: Device) -> Kernels:
    """A fill, and then a copy of the elements that are not cropped."""
    steps, starts = [gap + 1 for gap in op.interior], [before for before, _ in op.padding]
    kept = [
        range(max(0, ceil_div(-start, step)), min(size, ceil_div(room - start, step)))
        for size, room, step, start in zip(op.src.dims, op.dst.dims, steps, starts)
    ]
    domain = MemoryDesc([len(part) for part in kept]).like(descs["dst"])
    x = [axis + part.start for axis, part in zip(axes(domain), kept)]
    source = [size - 1 - x[dim] if dim in op.flip else x[dim] for dim, size in enumerate(op.src.dims)]
    target = [axis * step + start for axis, step, start in zip(x, steps, starts)]
    copy = Part(domain, moved(Epilogue.of(descs, attr, "dst", variable("src")), src=source, dst=target))
    fill = Part.of(Epilogue(Tensor("dst", descs["dst"], writes=True), lift(op.value)))
    return [[fill]] * (domain.size < op.dst.size) + [[copy]] * (domain.size > 0)
