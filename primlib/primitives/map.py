"""One formula over any number of tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument
from primlib.expr import Expr, Value, lift
from primlib.op import Changes, check_broadcast
from primlib.primitives.sources import Variadic


@dataclass(frozen=True)
class Map(Variadic):
    """dst = formula(*srcs), where each source broadcasts to dst. Without sources it is a fill.

    `formula` is a function of one value for each source, an Expr over `src_0`, `src_1`..., or a number.
    """

    _: KW_ONLY
    formula: Callable[..., Value] | Value

    family = "map"
    takes_post_ops = True
    takes_s64 = True

    def validate(self) -> Changes:
        if self.dst is None:
            if not self.srcs:
                raise InvalidArgument("dst is missing and srcs is empty; a fill needs a dst that gives its dims")
            self.infer("dst", self.broadcast_dims(), self.srcs[0].dtype)
        for name, desc in self.sources.items():
            check_broadcast(name, desc, self.dst.dims)
        formula = self._traced()
        unknown = sorted(set(formula.variables()) - set(self.sources))
        if unknown:
            raise InvalidArgument(f"formula reads {unknown[0]!r}; its variables must be among {list(self.sources)}")
        return {"formula": self._as_computed(formula), "arguments": self.declared_arguments()}

    def _as_computed(self, formula: Expr) -> Expr:
        """Return the formula with the numbers that a kernel sees."""
        computes_in_f64 = any(desc.dtype == "f64" for desc in self.descs.values())
        is_leaf = not formula.args  # a fill's number stays exact, since an s32 holds more digits than an f32
        return formula if computes_in_f64 or is_leaf else formula.in_f32()

    def _traced(self) -> Expr:
        try:
            return lift(self.formula(*self.variables) if callable(self.formula) else self.formula)
        except (TypeError, AttributeError, OverflowError) as error:
            raise InvalidArgument(
                f"formula is {self.formula!r}; it must take {len(self.srcs)} values, one for each source, "
                f"and use only the operations of primlib.expr: {error}"
            ) from error
