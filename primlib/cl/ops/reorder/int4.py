"""Reorders to a type of 4 bits. A work-item owns one byte of dst, and finds which elements its halves hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.walk import Walk, from_digits, outside_padding
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, var
from primlib.cl.plan import Plan
from primlib.dtypes import INT4
from primlib.layout import MemoryDesc
from primlib.planning.require import require_types, resolve_layouts
from primlib.primitives.reorder import Reorder
from primlib.runtime.backend import implementation


@dataclass(frozen=True)
class Half:
    coordinates: tuple[Index, ...]
    placed: tuple[Bound, ...]  # it holds an element or padding, and is not a gap
    inside: tuple[Bound, ...]  # and that is an element

    @staticmethod
    def at(desc: MemoryDesc, offset: Index) -> Half:
        values = []
        for digit in desc.digits:
            values.append(offset // digit.stride)
            offset %= digit.stride
        coordinates = from_digits(desc, values)
        placed = (*(Bound(value, digit.size) for value, digit in zip(values, desc.digits)), Bound(offset, 1))
        return Half(coordinates, placed, outside_padding(desc, coordinates))


@implementation("cl:reorder:halves", takes=("f64", "int4", "int4_output"))
def reorder_halves(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    require_types(op, INT4, "dst")
    descs = resolve_layouts(op, attr)
    epilogue = Epilogue.of(descs, attr, formula=op.formula)
    halves = tuple(Half.at(op.dst, var("item") * 2 + half) for half in range(2))
    walk = Walk.over(MemoryDesc((op.dst.nbytes,), "u8"))
    yield Plan(descs, (walk.launch("ops/reorder/int4.cl.mako", (epilogue, halves), epilogue.tensors, device),))
