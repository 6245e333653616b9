"""Reduction."""

from __future__ import annotations

import numpy as np

from primlib.cpu.elementwise import Arrays
from primlib.primitives.reduction import NORMS, Reduction

_FOLDS = {"max": (np.maximum, -np.inf), "min": (np.minimum, np.inf), "mul": (np.multiply, 1)}


def forward(op: Reduction, arrays: Arrays) -> Arrays:
    terms = abs(arrays["src"]) ** op.p if op.algorithm in NORMS else arrays["src"]
    merge, identity = _FOLDS.get(op.algorithm, (np.add, 0))
    dst = merge.reduce(terms, tuple(op.axes), keepdims=True, initial=identity)
    if op.algorithm in NORMS:
        dst = np.maximum(dst, op.epsilon) if op.algorithm.endswith("max") else dst + op.epsilon
        return {"dst": dst if "power_p" in op.algorithm else dst ** (1 / op.p)}
    return {"dst": dst / op.count if op.algorithm == "mean" else dst}
