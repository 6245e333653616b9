"""The two folds behind a softmax."""

from __future__ import annotations

import math
from typing import NamedTuple

from primlib.cl.cores.rows.problem import Fold, of_part
from primlib.expr import Expr, equal, exp, variable, where


class Exponentials(NamedTuple):
    """A row's maximum, and its sum of exp(x - shift). The shift keeps `exp` from overflowing. A NaN reaches the sum."""

    maximum: Fold
    shift: Expr
    exp_sum: Fold

    @staticmethod
    def of(x: Expr) -> Exponentials:
        maximum = Fold("maximum", "max_skipping_nan", x)
        shift = shift_for(maximum.result)
        # As in online softmax, a part's sum is rescaled from the part's own maximum to that of the row.
        rescaled_sum = of_part(variable("exp_sum")) * exp(of_part(maximum.result) - shift)
        return Exponentials(maximum, shift, Fold("exp_sum", "sum", exp(x - shift), part_term=rescaled_sum))


def shift_for(maximum: Expr) -> Expr:
    """The maximum, or 0 if that is -inf, so that a part that is all -inf adds 0, and not NaN."""
    return where(equal(maximum, -math.inf), 0, maximum)
