"""Semirings: what takes the place of + and * in a matmul or a convolution."""

from __future__ import annotations

import copy
import math
import operator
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

    merge: Expr  # both are formulas over the variables a and b
    product: Expr
    identity: float
    name: str = field(compare=False)

    def __init__(self, merge: Operation, product: Operation, identity: float) -> None:
        object.__setattr__(self, "merge", traced("merge", merge, ["a", "b"]))
        object.__setattr__(self, "product", traced("product", product, ["a", "b"]))
        object.__setattr__(self, "identity", check_float("identity", identity, infinite=True))
        object.__setattr__(self, "name", "user-defined")

    @property
    def step(self) -> Expr:
        """The formula for one step of a sum: `total`, with the product of `a` and `b` merged in."""
        return self.merge.substitute(a=variable("total"), b=self.product)

    def in_f32(self) -> Semiring:
        """Return the semiring with the constants that an f32 kernel sees."""
        rounded = copy.copy(self)
        object.__setattr__(rounded, "merge", self.merge.in_f32())
        object.__setattr__(rounded, "product", self.product.in_f32())
        return rounded

    def __str__(self) -> str:
        return self.name


def _built_in(name: str, merge: Operation, product: Operation, identity: float) -> Semiring:
    semiring = Semiring(merge, product, identity)
    object.__setattr__(semiring, "name", name)
    return semiring


def _larger(a: Expr, b: Expr) -> Expr:
    """Return the larger of two numbers that cannot be NaN."""
    return where(a > b, a, b)


def _both_true(a: Expr, b: Expr) -> Expr:
    return where(not_equal(a, 0) & not_equal(b, 0), 1, 0)


_BUILT_IN = (
    _built_in("min_plus", minimum, operator.add, math.inf),
    _built_in("max_plus", maximum, operator.add, -math.inf),
    _built_in("max_times", maximum, operator.mul, -math.inf),
    _built_in("or_and", _larger, _both_true, 0),
    _built_in("squared_distance", operator.add, lambda a, b: (a - b) * (a - b), 0),
    _built_in("absolute_distance", operator.add, lambda a, b: abs(a - b), 0),
)
SEMIRINGS: dict[str, Semiring | None] = {"plus_times": None, **{semiring.name: semiring for semiring in _BUILT_IN}}


def check_semiring(semiring: object) -> Semiring | None:
    """Return the semiring that was given as itself or by name. None stands for the ordinary sum of products."""
    if semiring is None or isinstance(semiring, Semiring):
        return semiring
    return SEMIRINGS[check_choice("semiring", semiring, SEMIRINGS)]
