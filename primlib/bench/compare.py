"""Judging an output against the reference, element by element."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from primlib.attr import Attr, PostBinary, PostEltwise
from primlib.dtypes import DTYPES

EPSILON = dict.fromkeys(DTYPES, 0.0) | {"f64": 2.0**-23, "f32": 2.0**-23, "f16": 2.0**-10, "bf16": 2.0**-7}
EPSILON |= {"f8_e4m3": 2.0**-3, "f8_e5m2": 2.0**-2}
SMALL = 1e-5  # at or below this, an expected value's threshold is absolute
WORST_SHOWN = 5
_ARITHMETIC = ("add", "sub", "mul", "div")
_F16_STEP = 2.0**-24  # between subnormals, which reach above SMALL


@dataclass(frozen=True)
class Tolerance:
    threshold: float = 0.0  # relative
    absolute: float = 0.0  # an error this small passes, whatever the value
    zeros: float | None = None  # the share of zeros beyond which agreement proves too little; None for the default
    ties: bool = True  # whether an integer result next to a half may round either way

    def widened(self, attr: Attr, dtype: str) -> Tolerance:
        """With what the post-ops and the output's type add."""
        threshold, absolute, epsilon = self.threshold, self.absolute, EPSILON[dtype]
        for post_op in attr.post_ops if epsilon else ():
            if isinstance(post_op, PostEltwise):
                threshold, absolute = max(threshold, epsilon, 8e-6), max(absolute, epsilon, 2e-5)
            elif self._cancels(post_op):
                threshold, absolute = max(threshold, 1e-5), max(absolute, 5e-3 if dtype == "f16" else 4e-6)
        if epsilon and "dst" in attr.scales:
            threshold = max(threshold, epsilon, 1e-5)
        if dtype == "f16" and threshold:
            absolute = max(absolute, _F16_STEP)
        zeros = 0.3 if self.zeros is None else self.zeros
        if dtype in ("u8", "u4") or any(map(_zeroes_negatives, attr.post_ops)):
            zeros = max(zeros, 0.65 if self.zeros is None else 0.85)
        return Tolerance(threshold, absolute, zeros, self.ties or attr.changes_values)

    def _cancels(self, post_op: object) -> bool:
        """After a result that rounds, a sum counts as an add."""
        return post_op.algorithm in _ARITHMETIC if isinstance(post_op, PostBinary) else self.threshold > 0

    def allowed(self, expected: np.ndarray) -> np.ndarray:
        """The largest error that passes, for each finite value."""
        return np.maximum(self.threshold * _scale(expected), self.absolute)


def _scale(expected: np.ndarray) -> np.ndarray:
    return np.where(abs(expected) > SMALL, abs(expected), 1)


def largest(values: np.ndarray) -> float:
    """The largest finite magnitude, which an error is measured against where terms cancel."""
    return float(np.nan_to_num(abs(values.astype(np.float32)), posinf=0).max(initial=0))


def _zeroes_negatives(post_op: object) -> bool:
    names = ("abs", "relu", "elu", "clip")
    return isinstance(post_op, PostEltwise) and post_op.algorithm.startswith(names) and post_op.alpha == 0


def wrong_elements(got: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Flat indices, worst first. NaN matches only NaN, and an infinity only itself."""
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(got != expected)
        value, right = got.flat[suspects].astype(np.float64), expected.flat[suspects].astype(np.float64)
        error = abs(value - right)
        close = np.isfinite(error) & (error <= tolerance.allowed(right))
        wrong = ~close & ~(np.isnan(value) & np.isnan(right))
        badness = np.nan_to_num(error[wrong] / _scale(right[wrong]), nan=np.inf)
    return suspects[wrong][np.argsort(-badness, kind="stable")]


def describe(name: str, got: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> list[str]:
    lines = [f"{name}: {len(wrong)} of {got.size} elements are wrong"]
    for index in wrong[:WORST_SHOWN]:
        place = ", ".join(map(str, np.unravel_index(index, got.shape)))
        lines.append(f"{name}[{place}] is {float(got.flat[index]):.9g}; expected {float(expected.flat[index]):.9g}")
    return lines
