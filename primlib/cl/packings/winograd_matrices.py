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
    """Each point has a row of `inputs` and of `weights`, and a column of `outputs`. The last point is infinity."""

    inputs: np.ndarray  # B
    weights: np.ndarray  # G
    outputs: np.ndarray  # A

    @property
    def amplification(self) -> float:
        """The variance of the worst output's rounding error on white noise, over that of a direct sum."""
        product_variances = (self.inputs**2).sum(axis=1) * (self.weights**2).sum(axis=1)
        return float(max(self.outputs**2 @ product_variances)) / TAPS


@functools.cache
def matrices(size: int) -> Matrices:
    """The matrices for `size` outputs. They are Toom-Cook's product of two polynomials, transposed."""
    points: list[float] = []
    for magnitude in MAGNITUDES[size]:
        points += [magnitude, -magnitude] if magnitude else [0]
    # A finite point's row of B is the polynomial whose roots are the other points, and G divides by its value there.
    inputs = []
    scales = []
    for point in points:
        others = [other for other in points if other != point]
        inputs.append([*np.poly(others)[::-1], 0])
        scales.append(math.prod(point - other for other in others))
    inputs.append(list(np.poly(points)[::-1]))
    scales.append(1)
    weights = _powers(points, TAPS) / np.array(scales)[:, np.newaxis]
    return Matrices(np.array(inputs), weights, _powers(points, size).T)


def _powers(points: list[float], count: int) -> np.ndarray:
    """The matrix that evaluates a polynomial of `count` coefficients at the points and at infinity."""
    return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])
