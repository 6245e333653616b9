"""Pooling, one tap at a time."""

from __future__ import annotations

import numpy as np

from primlib.cpu.elementwise import Arrays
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
        won = arrays["workspace"][outputs] == _tap_number(op, tap) if op.algorithm == "max" else True
        diff_src[inputs] += np.where(won, diff_dst[outputs], 0)
    return {"diff_src": diff_src}


def _maximum(op: PoolForward, src: np.ndarray) -> Arrays:
    """The first maximum wins, and the first NaN beats any number. An empty window names tap 0, which is padding."""
    best, winner = np.full(op.dst.dims, float(DTYPES[op.dst.dtype].lowest)), np.full(op.dst.dims, -1.0)
    for tap, inputs, outputs in taps(op.axes):
        value, held = src[inputs], best[outputs]
        wins = (winner[outputs] < 0) | (value > held) | (np.isnan(value) & ~np.isnan(held))
        np.copyto(held, value, where=wins)
        np.copyto(winner[outputs], _tap_number(op, tap), where=wins)
    return {"dst": best, "workspace": np.maximum(winner, 0)}


def _tap_number(op: Pool, tap: tuple[int, ...]) -> int:
    return int(np.ravel_multi_index(tap, [axis.kernel for axis in op.axes]))


def _divisor(op: Pool) -> np.ndarray | int:
    if op.algorithm == "avg_include_padding":
        return op.taps
    count = np.zeros([axis.output for axis in op.axes])
    for _, _, outputs in taps(op.axes):
        count[outputs] += 1
    return count
