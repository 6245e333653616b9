"""The arithmetic of a sum of products, for every kernel that computes one. arithmetic.cl.mako prints it as C.

A sum starts from the *identity*. A *step* multiplies two terms and adds the product, and a *merge* adds two sums.
"""

from __future__ import annotations

from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.quantized import Dequantization
from primlib.dtypes import DTYPES
from primlib.expr import Expr, variable
from primlib.op import Descs, Op
from primlib.semiring import Semiring

MAX_ZERO_POINT = 255  # the magnitude up to which sums in 32 bits leave room for an s32 zero point


@dataclass(frozen=True)
class DotProduct:
    """A step that takes several terms at once: the narrow elements that fill each 32-bit word of A and of B."""

    kind: str  # the elements of A's and B's words: "u8s8", "s8u8", or "s16" or "bf16" for both
    is_native: bool = False  # whether it is written as the processor's own instruction, or in portable C
    is_probe: bool = False  # whether a compiler without that instruction must sum nothing, so that a probe sees it
    may_saturate: bool = False  # whether the caller vouches that each pair of products of bytes fits 16 bits

    @property
    def bits(self) -> int:
        """The size of one element."""
        return 8 if self.kind in ("u8s8", "s8u8") else 16


@dataclass(frozen=True)
class Arithmetic:
    """How the terms of a sum are multiplied and added. The default is a fused multiply-add of floats."""

    accumulator: str = "float"  # the C type of the sums: "float" or "double", or "int" or "long" for exact ones
    semiring: Semiring | None = None  # takes the place of + and *
    is_swapped: bool = False  # whether B holds the semiring's first operand
    # A CPU's planner may choose one of two faster ways to the same result.
    dot: DotProduct | None = None
    extremum: str = ""  # "<" or ">": the semiring's merge is the minimum or the maximum, and is done by comparing

    @staticmethod
    def of(op: Op, descs: Descs, attr: Attr, *factors: str) -> Arithmetic:
        """The arithmetic of the op's arguments named `factors`.

        Integers are summed exactly, unless a semiring applies or their scales change along the sum.
        """
        semiring = getattr(op, "semiring", None)
        if semiring or any(DTYPES[descs[name].dtype].is_float for name in factors):
            return Arithmetic("float", semiring)
        has_early_scales = any(Dequantization.of(op, descs, attr, name).scales for name in factors)
        return Arithmetic("float" if has_early_scales else "int")

    @property
    def is_integer(self) -> bool:
        return self.accumulator in ("int", "long")

    @property
    def word(self) -> str:
        """The C type of a step's two operands."""
        return "int" if self.dot else self.accumulator

    @property
    def word_bytes(self) -> int:
        return 8 if self.word in ("double", "long") else 4

    @property
    def mask(self) -> str:
        """The C type of the integers that choose between the lanes of two vectors of words."""
        return "long" if self.word_bytes == 8 else "int"

    @property
    def float_dtype(self) -> str:
        """The type of a tensor that holds this arithmetic's floats without rounding them."""
        return "f64" if self.accumulator == "double" else "f32"

    @property
    def terms_per_step(self) -> int:
        return 32 // self.dot.bits if self.dot else 1

    @property
    def term(self) -> str:
        """The C type that holds the bits of one term."""
        if not self.dot:
            return self.accumulator
        return "char" if self.dot.bits == 8 else "short"

    @property
    def product(self) -> Expr:
        """The semiring's product, over the variables `a` (a term of A) and `b`."""
        assert self.semiring
        if self.is_swapped:
            return self.semiring.product.substitute(a=variable("b"), b=variable("a"))
        return self.semiring.product

    @property
    def step(self) -> Expr:
        """The semiring's step, over the variables `total`, `a` and `b`."""
        assert self.semiring
        return self.semiring.merge.substitute(a=variable("total"), b=self.product)


def largest_term(dtype: str, zero_point_dtype: str | None) -> int:
    """The largest magnitude of an integer element once its zero point, if it has one, is subtracted."""
    lowest_zero, highest_zero = 0.0, 0.0
    if zero_point_dtype:
        lowest_zero = max(DTYPES[zero_point_dtype].lowest, -MAX_ZERO_POINT)
        highest_zero = min(DTYPES[zero_point_dtype].highest, MAX_ZERO_POINT)
    return int(max(DTYPES[dtype].highest - lowest_zero, highest_zero - DTYPES[dtype].lowest))
