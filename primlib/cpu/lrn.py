"""Local response normalization."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward


def forward(op: LrnForward, arrays: Arrays) -> Arrays:
    src = arrays["src"]
    base = op.k + op.scale * _window_sum(op, src * src, *op.window)
    return {"dst": src * base**-op.beta, "workspace": base}


def backward(op: LrnBackward, arrays: Arrays) -> Arrays:
    src = arrays["src"]
    base = arrays["workspace"]
    direct = arrays["diff_dst"] * base**-op.beta
    # An element feeds the windows that contain it, which lie the mirrored way round.
    shared = _window_sum(op, direct * src / base, *reversed(op.window))
    return {"diff_src": direct - 2 * op.scale * op.beta * src * shared}


def _window_sum(op: Lrn, values: np.ndarray, before: int, after: int) -> np.ndarray:
    """Return, for each element, the sum of those from `before` ahead of it to `after` behind it."""
    for dim in op.window_dims:
        rows = np.moveaxis(values, dim, 0)
        total = rows.copy()
        for shift in range(1, min(before + 1, len(rows))):
            total[shift:] += rows[:-shift]
        for shift in range(1, min(after + 1, len(rows))):
            total[:-shift] += rows[shift:]
        values = np.moveaxis(total, 0, dim)
    return values


REFERENCES = {LrnForward: forward, LrnBackward: backward}
