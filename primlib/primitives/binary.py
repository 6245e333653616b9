"""Elementwise arithmetic and comparisons of two tensors, and select."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_choice
from primlib.expr import Expr, where
from primlib.formulas import BINARY
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Output
from primlib.primitives.sources import Numbered

ALGORITHMS = (*BINARY, "select")


@dataclass(frozen=True)
class Binary(Numbered):
    """dst = algorithm(src_0, src_1). "select" gives src_0 where src_2 is not 0, and else src_1. All broadcast."""

    src_0: MemoryDesc
    src_1: MemoryDesc
    dst: MemoryDesc = INFERRED
    src_2: MemoryDesc | None = None
    _: KW_ONLY
    algorithm: str

    family = "binary"
    arguments = (Input("src_0"), Input("src_1"), Input("src_2", optional=True), Output("dst", optional=True))
    takes_post_ops = True
    takes_scales = ("src_0", "src_1")

    def validate(self) -> Changes:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        if (self.algorithm == "select") != (self.src_2 is not None):
            raise InvalidArgument(
                f"algorithm is {self.algorithm!r} and src_2 is {self.src_2}; select, and only select, takes a condition"
            )
        self.infer("dst", self.broadcast_dims(), self.src_0.dtype)
        return {"arguments": self.declared_arguments()}

    @property
    def formula(self) -> Expr:
        """The formula of dst, over variables named after the inputs."""
        if self.algorithm == "select":
            a, b, condition = self.variables
            return where(condition, a, b)
        return BINARY[self.algorithm](*self.variables)
