"""The formulas of dynamic scales of dst. Each block of dst gets a scale that fits its largest magnitude to the type."""

from __future__ import annotations

import math

from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.expr import Expr

SCALE_TYPES = {"mx": "e8m0", "fp": "f8_e4m3"}  # for each rule
DST_TYPES = ("f8_e4m3", "f8_e5m2", "f4_e2m1")
LOWEST_FP_SCALE = 2.0**-3  # oneDNN's bound, which is the epsilon of f8_e4m3


def block_scale(rule: str, dtype: str) -> Expr:
    """Return a block's scale before it is rounded to its type, over `largest`. The elements have the type `dtype`."""
    largest = e.variable("largest")
    highest = DTYPES[dtype].highest
    if rule == "mx":  # e8m0 then rounds down to a power of two
        return largest * 2.0 ** -math.floor(math.log2(highest))
    return e.clamp(largest / highest, LOWEST_FP_SCALE, DTYPES[SCALE_TYPES[rule]].highest)


def block_element(dtype: str) -> Expr:
    """Return an element before it is rounded to `dtype`, over its `value` and its block's rounded `scale`."""
    value = e.variable("value")
    highest = DTYPES[dtype].highest
    saturated = e.clamp(value / e.variable("scale"), -highest, highest)
    return e.where(e.equal(value, 0), value, saturated)  # a block of zeros has a scale that some GPUs flush to 0
