"""Plans reorders to a type of 4 bits.

Two work-items must not write to one byte. So a work-item owns a byte of dst, and works back from the offsets of its two
nibbles to the coordinates of the elements that they hold.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.walk import Walk, from_digits, outside_padding
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, var
from primlib.cl.plan import Plan
from primlib.dtypes import FOUR_BITS
from primlib.layout import MemoryDesc
from primlib.planning.implementation import implementation
from primlib.planning.require import require_types, resolve_layouts
from primlib.primitives.reorder import Reorder


@dataclass(frozen=True)
class Nibble:
    """Four bits of dst. They hold an element, or padding, which becomes 0, or a gap in the layout, which is kept."""

    coordinates: tuple[Index, ...]
    is_not_gap: tuple[Bound, ...]
    is_not_padding: tuple[Bound, ...]

    @staticmethod
    def at(desc: MemoryDesc, offset: Index) -> Nibble:
        values = []
        remainder = offset
        for digit in desc.digits:
            values.append(remainder // digit.stride)
            remainder %= digit.stride
        coordinates = from_digits(desc, values)
        in_range = [Bound(value, digit.size) for value, digit in zip(values, desc.digits)]
        return Nibble(coordinates, (*in_range, Bound(remainder, 1)), outside_padding(desc, coordinates))


@dataclass(frozen=True)
class Int4Reorder:
    epilogue: Epilogue
    low: Nibble
    high: Nibble


@implementation("cl:reorder:halves", takes=("f64", "int4", "fp4", "int4_output"))
def reorder_int4(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    require_types(op, FOUR_BITS, "dst")
    descs = resolve_layouts(op, attr)
    epilogue = Epilogue.of(descs, attr, formula=op.formula)
    plan = Int4Reorder(epilogue, low=Nibble.at(op.dst, var("item") * 2), high=Nibble.at(op.dst, var("item") * 2 + 1))
    each_byte = Walk.over(MemoryDesc((op.dst.nbytes,), "u8"))
    yield Plan(descs, (each_byte.launch("ops/reorder/int4.cl.mako", plan, epilogue.tensors, device),))
