"""Comparing an output with the reference's, element by element."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from primlib.attr import Attr, PostBinary, PostEltwise
from primlib.dtypes import DTYPES

# The relative error of one rounding to each type. It is 0 for integers, and f64 is held to the standard of f32.
EPSILON = dict.fromkeys(DTYPES, 0.0) | {"f64": 2.0**-23, "f32": 2.0**-23, "f16": 2.0**-10, "bf16": 2.0**-7}
EPSILON |= {"f8_e4m3": 2.0**-3, "f8_e5m2": 2.0**-2, "f4_e2m1": 2.0**-1, "e8m0": 2.0**-1}
NEAR_ZERO = 1e-5  # for an expected value of at most this size, the relative threshold counts as an absolute one
WORST_SHOWN = 5  # how many wrong elements a failure lists
_ARITHMETIC = ("add", "sub", "mul", "div")
_F16_SUBNORMAL_STEP = 2.0**-24  # f16's subnormals reach above NEAR_ZERO


@dataclass(frozen=True)
class Tolerance:
    """How far an output may be from the reference's. An error passes if it is within either of the two bounds."""

    relative: float = 0.0
    absolute: float = 0.0
    max_zeros: float | None = None  # an output with a larger share of zeros proves too little; None for the default
    allow_ties: bool = True  # whether an integer result next to a half may round either way

    def widened(self, attr: Attr, dtype: str) -> Tolerance:
        """Return the tolerance that also allows for the attributes, and for an output of type `dtype`."""
        relative, absolute = self._bounds_after(attr, dtype)
        if dtype == "f16" and relative:
            absolute = max(absolute, _F16_SUBNORMAL_STEP)
        max_zeros = 0.3 if self.max_zeros is None else self.max_zeros
        if dtype in ("u8", "u4") or any(map(_zeroes_negatives, attr.post_ops)):
            max_zeros = max(max_zeros, 0.65 if self.max_zeros is None else 0.85)
        return Tolerance(relative, absolute, max_zeros, self.allow_ties or attr.changes_values)

    def _bounds_after(self, attr: Attr, dtype: str) -> tuple[float, float]:
        """Return the relative and the absolute bound after the post-ops and dst's scale. An integer's stay."""
        relative, absolute = self.relative, self.absolute
        epsilon = EPSILON[dtype]
        if not epsilon:
            return relative, absolute
        for post_op in attr.post_ops:
            if isinstance(post_op, PostEltwise):
                relative = max(relative, epsilon, 8e-6)
                absolute = max(absolute, epsilon, 2e-5)
            elif self._may_cancel(post_op):
                relative = max(relative, 1e-5)
                absolute = max(absolute, 5e-3 if dtype == "f16" else 4e-6)
        if "dst" in attr.scales:
            relative = max(relative, epsilon, 1e-5)
        return relative, absolute

    def _may_cancel(self, post_op: object) -> bool:
        """Whether the post-op can magnify a rounding error. Any but a binary one can, if the op's result rounds."""
        if isinstance(post_op, PostBinary):
            return post_op.algorithm in _ARITHMETIC
        return self.relative > 0

    def allowed(self, expected: np.ndarray) -> np.ndarray:
        """Return the largest error that passes, for each finite value."""
        return np.maximum(self.relative * _error_scale(expected), self.absolute)


def _error_scale(expected: np.ndarray) -> np.ndarray:
    return np.where(abs(expected) > NEAR_ZERO, abs(expected), 1)


def largest(values: np.ndarray) -> float:
    """Return the largest finite magnitude. Where terms cancel, an error is measured against that."""
    return float(np.nan_to_num(abs(values.astype(np.float32)), posinf=0).max(initial=0))


def _zeroes_negatives(post_op: object) -> bool:
    names = ("abs", "relu", "elu", "clip")
    return isinstance(post_op, PostEltwise) and post_op.algorithm.startswith(names) and post_op.alpha == 0


def wrong_elements(got: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Return the flat indices of the wrong elements, worst first. NaN matches only NaN, and an infinity only itself."""
    with np.errstate(all="ignore"):
        unequal = np.flatnonzero(got != expected)
        values = got.flat[unequal].astype(np.float64)
        right_values = expected.flat[unequal].astype(np.float64)
        errors = abs(values - right_values)
        is_measured = np.isfinite(errors) & (errors > 0)  # two long s64 may be the same f64
        is_close = is_measured & (errors <= tolerance.allowed(right_values))
        both_nan = np.isnan(values) & np.isnan(right_values)
        is_wrong = ~is_close & ~both_nan
        relative_errors = np.nan_to_num(errors[is_wrong] / _error_scale(right_values[is_wrong]), nan=np.inf)
    return unequal[is_wrong][np.argsort(-relative_errors, kind="stable")]


def describe_wrong(name: str, got: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> list[str]:
    """Return a line that counts the output's wrong elements, and a line for each of the worst."""
    lines = [f"{name}: {len(wrong)} of {got.size} elements are wrong"]
    for index in wrong[:WORST_SHOWN]:
        place = ", ".join(map(str, np.unravel_index(index, got.shape)))
        lines.append(f"{name}[{place}] is {float(got.flat[index]):.9g}; expected {float(expected.flat[index]):.9g}")
    return lines
