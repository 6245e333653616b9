"""The matrices of F(m, 3), derived from interpolation points: outputs = A @ ((G @ taps) * (B @ inputs))."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

TAPS = 3
# For each m, the magnitudes of the finite points. Pairs of opposite sign share most of their arithmetic, and eighths
# keep A and B exact in f32. Among such sets, these amplify rounding errors least.
MAGNITUDES = {2: (0, 1), 3: (3 / 8, 5 / 4), 4: (0, 5 / 8, 13 / 8), 5: (1 / 4, 7 / 8, 7 / 4), 6: (0, 1 / 2, 1, 2)}


@dataclass(frozen=True, eq=False)
class Matrices:
    """One row of `inputs` and `weights`, and one column of `outputs`, for each point. The last point is infinity."""

    inputs: np.ndarray  # B
    weights: np.ndarray  # G
    outputs: np.ndarray  # A

    @property
    def amplification(self) -> float:
        """The variance of the worst output's rounding error on white noise, over that of a direct sum."""
        return float(max(self.outputs**2 @ ((self.inputs**2).sum(1) * (self.weights**2).sum(1)))) / TAPS


@functools.cache
def matrices(size: int) -> Matrices:
    """For `size` outputs. This is Toom-Cook's product of two polynomials, transposed."""
    points = [sign * magnitude for magnitude in MAGNITUDES[size] for sign in ((1, -1) if magnitude else (1,))]
    others = [[other for other in points if other != point] for point in points]
    inputs = [*([*np.poly(roots)[::-1], 0] for roots in others), np.poly(points)[::-1]]
    scales = [*(math.prod(point - root for root in roots) for point, roots in zip(points, others)), 1]
    return Matrices(np.array(inputs), _powers(points, TAPS) / np.c_[scales], _powers(points, size).T)


def _powers(points: list[float], count: int) -> np.ndarray:
    """The matrix that evaluates a polynomial of `count` coefficients at the points and at infinity."""
    return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])
