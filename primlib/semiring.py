"""Semirings: what takes the place of + and * in a matmul or a convolution."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from primlib.errors import check_choice, check_float
from primlib.expr import Expr, Value, maximum, minimum, not_equal, variable, where
from primlib.formulas import traced

Operation = Callable[[Expr, Expr], Value] | Expr


@dataclass(frozen=True, init=False)
class Semiring:
    """result = the `merge` of product(src, weights) over all terms, or `identity` if there are none.

    Both are functions of two numbers, traced once with the operations of `primlib.expr`. Kernels merge in any order,
    so `merge` must be associative and commutative, and leave a value as it is when the other is `identity`.
    """

    merge: Expr  # over a and b
    product: Expr
    identity: float
    name: str = field(compare=False)

    def __init__(self, merge: Operation, product: Operation, identity: float) -> None:
        vars(self).update(
            merge=traced("merge", merge, "ab"),
            product=traced("product", product, "ab"),
            identity=check_float("identity", identity, infinite=True),
            name="user-defined",
        )

    @property
    def step(self) -> Expr:
        """`total` with the product of `a` and `b` merged in."""
        return self.merge.substitute(a=variable("total"), b=self.product)

    def in_f32(self) -> Semiring:
        """With the constants that an f32 kernel sees."""
        rounded = copy.copy(self)
        vars(rounded).update(merge=self.merge.in_f32(), product=self.product.in_f32())
        return rounded

    def __str__(self) -> str:
        return self.name


SEMIRINGS = {
    "plus_times": None,
    "min_plus": Semiring(minimum, lambda a, b: a + b, math.inf),
    "max_plus": Semiring(maximum, lambda a, b: a + b, -math.inf),
    "max_times": Semiring(maximum, lambda a, b: a * b, -math.inf),
    "or_and": Semiring(lambda a, b: where(a > b, a, b), lambda a, b: where(not_equal(a, 0) & not_equal(b, 0), 1, 0), 0),
    "squared_distance": Semiring(lambda a, b: a + b, lambda a, b: (a - b) * (a - b), 0),
    "absolute_distance": Semiring(lambda a, b: a + b, lambda a, b: abs(a - b), 0),
}
for _name, _semiring in SEMIRINGS.items():
    if _semiring:
        vars(_semiring)["name"] = _name


def check_semiring(semiring: object) -> Semiring | None:
    """None stands for the ordinary one."""
    if semiring is None or isinstance(semiring, Semiring):
        return semiring
    return SEMIRINGS[check_choice("semiring", semiring, SEMIRINGS)]
