"""Reduction."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.dtypes import convert
from primlib.primitives.reduction import NORMS, Reduction

_FOLDS = {"max": (np.maximum, -np.inf), "min": (np.minimum, np.inf), "mul": (np.multiply, 1), "sum": (np.add, 0)}


def forward(op: Reduction, arrays: Arrays) -> Arrays:
    src = arrays["src"]
    axes = tuple(op.axes)
    if op.algorithm in NORMS:
        return {"dst": _norm(op, (abs(src) ** op.p).sum(axes, keepdims=True))}
    if op.algorithm == "mean":
        return {"dst": src.sum(axes, keepdims=True) / op.count}
    merge, identity = _FOLDS[op.algorithm]
    if src.dtype == np.int64:
        identity = convert(np.array(identity), "s64").item()
    return {"dst": merge.reduce(src, axes, keepdims=True, initial=identity)}


def _norm(op: Reduction, sum_of_powers: np.ndarray) -> np.ndarray:
    combine = np.maximum if op.algorithm.endswith("max") else np.add
    with_epsilon = combine(sum_of_powers, op.epsilon)
    return with_epsilon if "power_p" in op.algorithm else with_epsilon ** (1 / op.p)


REFERENCES = {Reduction: forward}
