"""Rounding to the floats of 8 bits and fewer. The result is a number that the type holds, in whatever stores it."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.expr import Expr, where
from primlib.graph import Value
from primlib.interop.onnx.operators.table import as_wide_float
from primlib.interop.onnx.types import storage_of

POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)


def _power_below(size: Expr, lowest: int, highest: int) -> Expr:
    """The greatest power of 2 that is at most `size`, among those whose exponents lie from `lowest` to `highest`."""
    if lowest == highest:
        return e.lift(2.0**lowest)
    middle = (lowest + highest + 1) // 2
    if highest - lowest < 32:
        return where(size < 2.0**middle, _power_below(size, lowest, middle - 1), _power_below(size, middle, highest))
    coarse = e.lift(2.0**lowest)  # a long range is searched in steps of 16, and then within one step
    for exponent in range(lowest + 16, highest + 1, 16):
        coarse = where(size < 2.0**exponent, coarse, 2.0**exponent)
    return coarse * _power_below(size / coarse, 0, 15)


def _to_power_of_two(x: Expr, saturates: bool, round_mode: str) -> Expr:
    """The least of these powers is subnormal in f32, so the search starts one above it."""
    least, greatest = 2.0**-127, 2.0**127
    size = abs(x)
    below = where(size < 2 * least, least, _power_below(e.minimum(size, greatest), -126, 127))
    is_raised = {"up": size > below, "nearest": size >= 1.5 * below, "down": size < 0}[round_mode]
    rounded = where(is_raised & (size < greatest), 2 * below, below)
    is_outside = (size < least) | (size > greatest)
    return where(e.not_equal(x, x), x, rounded if saturates else where(is_outside, math.nan, rounded))


def _to_nearest(x: Expr, dtype: np.dtype, saturates: bool) -> Expr:
    limits = ml_dtypes.finfo(dtype)
    greatest = float(limits.max)
    spacing = _power_below(abs(x), limits.minexp, limits.maxexp - 1) * 2.0**-limits.nmant
    rounded = e.rint(x / spacing) * spacing
    if limits.bits < 8:  # these have neither NaN nor infinity
        return where(e.not_equal(x, x), -0.0, e.clamp(rounded, -greatest, greatest))
    if saturates:
        return e.clamp(rounded, -greatest, greatest)
    too_large = x * math.inf if dtype == ml_dtypes.float8_e5m2 else math.nan
    return where(abs(rounded) > greatest, too_large, rounded)


def rounded_to(x: Value, dtype: np.dtype, saturate: int = 1, round_mode: str = "up") -> Value:
    """x as ONNX's Cast turns it into the narrow float `dtype`."""

    def formula(x: Expr) -> Expr:
        if dtype == POWERS_OF_TWO:
            return _to_power_of_two(x, bool(saturate), round_mode)
        rounded = _to_nearest(x, dtype, bool(saturate))
        return where(e.equal(rounded, 0), 0, rounded) if dtype.name.endswith("uz") else rounded  # they have no -0

    return g.elementwise(formula, as_wide_float(x), dtype=storage_of(dtype))
