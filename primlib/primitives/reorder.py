"""Reorder: the same values in another layout or type."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.errors import InvalidArgument
from primlib.expr import Expr, variable
from primlib.layout import MemoryDesc
from primlib.op import Input, Op, Output


@dataclass(frozen=True)
class Reorder(Op):
    """dst gets the values of src, in its own layout and type. With scales and zero points it quantizes."""

    src: MemoryDesc
    dst: MemoryDesc

    family = "reorder"
    arguments = (Input("src"), Output("dst"))
    takes_post_ops = True
    takes_scales = ("src", "dst")
    takes_zero_points = ("src", "dst")
    takes_s64 = True
    takes_int4 = ("src", "dst")
    takes_fp4 = ("src", "dst")
    takes_e8m0 = True
    takes_dynamic_dst = True

    def validate(self) -> None:
        for name, desc in self.descs.items():
            if desc.is_any:
                raise InvalidArgument(f"{name} is {desc}; a reorder needs a real layout on both sides")
        if self.src.packing:
            raise InvalidArgument(f"src is {self.src}; a packed layout cannot be read back")
        self.infer("dst", self.src.dims, self.src.dtype)

    @property
    def formula(self) -> Expr:
        """The formula of dst, over variables named after the inputs."""
        return variable("src")
