"""One formula of integers over any number of tensors."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.dtypes import INTEGERS
from primlib.errors import InvalidArgument
from primlib.expr import Expr, non_integer_term
from primlib.primitives.map import Map


@dataclass(frozen=True)
class IntegerMap(Map):
    """A `Map` whose formula is computed in 64-bit two's complement integers, which wrap around.

    A narrower dst takes the low bits of the result.
    """

    family = "integer_map"
    takes_post_ops = False
    computes_in_integers = True

    def _as_computed(self, formula: Expr) -> Expr:
        for name, desc in self.descs.items():
            if desc.dtype not in INTEGERS:
                raise InvalidArgument(f"{name} is {desc.dtype}; IntegerMap needs one of {', '.join(INTEGERS)}")
        term = non_integer_term(formula)
        if term is not None and term.op == "constant":
            raise InvalidArgument(f"formula holds {term.number!r}; its numbers must be whole, and below 2^53 in size")
        if term is not None:
            raise InvalidArgument(f"formula uses {term.op}; a formula of integers must keep them whole, as // does")
        return formula
