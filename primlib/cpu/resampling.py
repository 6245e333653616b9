"""Resampling, one axis at a time."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.resampling import Resampling, ResamplingBackward, ResamplingForward


def forward(op: ResamplingForward, arrays: Arrays) -> Arrays:
    values = arrays["src"]
    for dim, inputs, outputs in _shrinking_first(op):
        rows = values.swapaxes(dim, -1)
        low, high, share = _taps(op.algorithm, inputs, outputs)
        blend = rows[..., low] * (1 - share) + rows[..., high] * share
        values = np.where(share == 0, rows[..., low], blend).swapaxes(dim, -1)
    return {"dst": values}


def backward(op: ResamplingBackward, arrays: Arrays) -> Arrays:
    values = arrays["diff_dst"]
    for dim, inputs, outputs in reversed(_shrinking_first(op)):
        rows = values.swapaxes(dim, -1)
        low, high, share = _taps(op.algorithm, inputs, outputs)
        sums = np.zeros((*rows.shape[:-1], inputs))
        np.add.at(sums.T, low, (rows * (1 - share)).T)
        np.add.at(sums.T, high, np.where(share == 0, 0, rows * share).T)
        values = sums.swapaxes(dim, -1)
    return {"diff_src": values}


def _shrinking_first(op: Resampling) -> list[tuple[int, int, int]]:
    """Return the axes in an order that keeps every intermediate within the size of src or dst."""
    shrinking = [(dim, inputs, outputs) for dim, inputs, outputs in op.axes if outputs < inputs]
    growing = [(dim, inputs, outputs) for dim, inputs, outputs in op.axes if outputs > inputs]
    return shrinking + growing


def _taps(algorithm: str, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the two inputs that each output lies between, and the share of the second."""
    unit = 2 * outputs  # positions count in 1 / unit of an input element, which makes them integers
    centres = (2 * np.arange(outputs, dtype=np.int64) + 1) * inputs
    if algorithm == "nearest":
        return centres // unit, centres // unit, np.zeros(outputs)
    from_first_centre = np.clip(centres - unit // 2, 0, (inputs - 1) * unit)
    low, rest = np.divmod(from_first_centre, unit)
    high = np.where(rest > 0, low + 1, low)
    return low, high, rest / unit


REFERENCES = {ResamplingForward: forward, ResamplingBackward: backward}
