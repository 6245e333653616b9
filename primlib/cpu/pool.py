"""Pooling, one tap at a time."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.cpu.window import taps
from primlib.dtypes import DTYPES
from primlib.primitives.pool import Pool, PoolBackward, PoolForward


def forward(op: PoolForward, arrays: Arrays) -> Arrays:
    if op.algorithm == "max":
        return _maximum(op, arrays["src"])
    total = np.zeros(op.dst.dims)
    for _, inputs, outputs in taps(op.axes):
        total[outputs] += arrays["src"][inputs]
    return {"dst": total / _divisor(op)}


def backward(op: PoolBackward, arrays: Arrays) -> Arrays:
    diff_dst = arrays["diff_dst"] if op.algorithm == "max" else arrays["diff_dst"] / _divisor(op)
    diff_src = np.zeros(op.diff_src.dims)
    for tap, inputs, outputs in taps(op.axes):
        share = diff_dst[outputs]
        if op.algorithm == "max":
            share = np.where(arrays["workspace"][outputs] == _tap_number(op, tap), share, 0)
        diff_src[inputs] += share
    return {"diff_src": diff_src}


def _maximum(op: PoolForward, src: np.ndarray) -> Arrays:
    """Return each window's maximum, and the number of the tap that holds it.

    The first maximum wins, and the first NaN beats any number. An empty window names tap 0, which is padding.
    """
    best = np.full(op.dst.dims, float(DTYPES[op.dst.dtype].lowest))
    winner = np.full(op.dst.dims, -1.0)
    for tap, inputs, outputs in taps(op.axes):
        value = src[inputs]
        held = best[outputs]
        wins = (winner[outputs] < 0) | (value > held) | (np.isnan(value) & ~np.isnan(held))
        np.copyto(held, value, where=wins)
        np.copyto(winner[outputs], _tap_number(op, tap), where=wins)
    return {"dst": best, "workspace": np.maximum(winner, 0)}


def _tap_number(op: Pool, tap: tuple[int, ...]) -> int:
    return int(np.ravel_multi_index(tap, [axis.kernel for axis in op.axes]))


def _divisor(op: Pool) -> np.ndarray | int:
    """Return the number of elements that each window averages."""
    if op.algorithm == "avg_include_padding":
        return op.taps
    count = np.zeros([axis.output for axis in op.axes])
    for _, _, outputs in taps(op.axes):
        count[outputs] += 1
    return count


REFERENCES = {PoolForward: forward, PoolBackward: backward}
