"""A reorder of int8 weights that also writes the sums with which a product can make up for a shift of its src."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.attr import Attr
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.op import Input, Output, check_broadcast
from primlib.primitives.composed import Composed, Link
from primlib.primitives.integer_map import IntegerMap
from primlib.primitives.reduction import Reduction
from primlib.primitives.reorder import Reorder

# What multiplies the sums. An s8 src becomes a u8 by adding 128, and a zero point is multiplied in later.
FACTORS = {"s8s8_compensation": -128, "zero_point_compensation": -1}


@dataclass(frozen=True)
class CompensatedReorder(Composed):
    """dst gets the values of src as in `Reorder`, and is s8. Each compensation gets a multiple of the sums of dst.

    A compensation is s32 and has the rank of dst. The sums run along the dims in which it has size 1.
    """

    src: MemoryDesc
    dst: MemoryDesc
    s8s8_compensation: MemoryDesc | None = None
    zero_point_compensation: MemoryDesc | None = None

    family = "compensated_reorder"
    arguments = (Input("src"), Output("dst"), *(Output(name, optional=True) for name in FACTORS))
    takes_post_ops = True
    takes_scales = Reorder.takes_scales
    takes_zero_points = Reorder.takes_zero_points

    def validate(self) -> None:
        self.infer("dst", self.src.dims, "s8")
        Reorder(self.src, self.dst)  # for its checks
        if self.dst.dtype != "s8" or self.dst.packing:
            raise InvalidArgument(f"dst is {self.dst}; compensation needs s8 that is not packed")
        if not self.compensations:
            raise InvalidArgument(f"{' and '.join(FACTORS)} are both missing; without either, use a Reorder")
        for name, desc in self.compensations.items():
            check_broadcast(name, desc, self.dst.dims)
            if desc.dtype != "s32" or desc.packing:
                raise InvalidArgument(f"{name} is {desc}; it must be s32, and not packed")

    @property
    def compensations(self) -> dict[str, MemoryDesc]:
        return {name: desc for name, desc in self.descs.items() if name in FACTORS}

    def links(self, attr: Attr) -> list[Link]:
        links = [Link(Reorder(self.src, self.dst), attr, {})]
        for name, desc in self.compensations.items():
            links += self._compensating(name, desc)
        return links

    def _compensating(self, name: str, desc: MemoryDesc) -> list[Link]:
        """The sums of dst, if there is any dim to sum along, and their multiple."""
        links = []
        sums, sums_name = self.dst, "dst"
        if desc.dims != self.dst.dims:
            sums, sums_name = desc.with_layout(None), f"sums_for_{name}"
            links.append(Link(Reduction(self.dst, sums), Attr(), {"src": "dst", "dst": sums_name}))
        multiple = IntegerMap([sums], desc, formula=lambda total: total * FACTORS[name])
        return [*links, Link(multiple, Attr(), {"src_0": sums_name, "dst": name})]
