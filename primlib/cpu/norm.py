"""Batch, layer, RMS and group normalization. A row is a set of elements that share a mean and a variance."""

from __future__ import annotations

import math

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.norm import (
    BatchNormBackward,
    BatchNormForward,
    GroupNormBackward,
    GroupNormForward,
    LayerNormBackward,
    LayerNormForward,
    Norm,
    NormBackward,
    NormForward,
)


def forward(op: NormForward, arrays: Arrays) -> Arrays:
    src = arrays["src"]
    if op.global_stats:
        mean, variance = _given_statistics(op, arrays)
    else:
        mean = _corrected_means(op, src) if op.is_centred else np.zeros(op.rows)
        variance = _row_means(op, (src - _spread(op, mean)) ** 2)
    dst = (src - _spread(op, mean)) / _spread(op, np.sqrt(variance + op.epsilon))
    dst = dst * _per_channel(op, arrays.get("scale", 1)) + _per_channel(op, arrays.get("shift", 0))
    dst = dst + arrays.get("src_1", 0)
    results = {"dst": dst}
    if op.is_rectified:
        results = {"dst": np.where(dst < 0, 0, dst), "workspace": np.where(dst <= 0, 0.0, 1.0)}
    if op.mean is not None:
        results["mean"] = mean.reshape(op.mean.dims)
    if op.variance is not None:
        results["variance"] = variance.reshape(op.variance.dims)
    return results


def backward(op: NormBackward, arrays: Arrays) -> Arrays:
    mean, variance = _given_statistics(op, arrays)
    deviation = _spread(op, np.sqrt(variance + op.epsilon))
    normalized = (arrays["src"] - _spread(op, mean)) / deviation
    diff_dst = arrays["diff_dst"]
    if op.is_rectified:
        diff_dst = np.where(arrays["workspace"] != 0, diff_dst, 0)
    diff_normalized = diff_dst * _per_channel(op, arrays.get("scale", 1))
    numerator = diff_normalized
    if not op.global_stats:  # src then also acts through the variance and the mean
        numerator = numerator - normalized * _spread(op, _row_means(op, diff_normalized * normalized))
        if op.is_centred:
            numerator = numerator - _spread(op, _row_means(op, diff_normalized))
    other_axes = tuple(axis for axis in range(op.src.ndim) if axis != op.channel_axis)
    return {
        "diff_src": numerator / deviation,
        "diff_src_1": diff_dst,
        "diff_scale": (diff_dst * normalized).sum(other_axes),
        "diff_shift": diff_dst.sum(other_axes),
    }


def _row_means(op: Norm, values: np.ndarray) -> np.ndarray:
    """Return the mean of each row, in dims `op.rows`. That of an empty row is 0."""
    split_dims = []  # each dim becomes two: which row, and where in that row
    for rows, extent in zip(op.rows, op.extents):
        split_dims += [rows, extent]
    within_row = tuple(range(1, len(split_dims), 2))
    return values.reshape(split_dims).sum(within_row) / max(1, math.prod(op.extents))


def _corrected_means(op: Norm, src: np.ndarray) -> np.ndarray:
    """Return the mean of each row, less its own rounding error, so that a constant row of f64 has no deviations."""
    rough = _row_means(op, src)
    error = _row_means(op, src - _spread(op, rough))
    return rough + np.where(np.isfinite(error), error, 0)


def _spread(op: Norm, statistic: np.ndarray) -> np.ndarray:
    """Return a value for each row in dims that broadcast to src."""
    statistic = statistic.reshape(op.rows)
    for axis, (size, extent) in enumerate(zip(op.rows, op.extents)):
        if size > 1:
            statistic = statistic.repeat(extent, axis)
    return statistic


def _given_statistics(op: Norm, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    mean = arrays["mean"] if op.is_centred else np.zeros(op.rows)
    return mean, arrays["variance"]


def _per_channel(op: Norm, values: np.ndarray | int) -> np.ndarray:
    """Return a scale or a shift in dims that broadcast to src."""
    trailing_ones = [1] * (op.src.ndim - 1 - op.channel_axis)
    return np.reshape(values, (-1, *trailing_ones))


REFERENCES = {
    BatchNormForward: forward,
    BatchNormBackward: backward,
    LayerNormForward: forward,
    LayerNormBackward: backward,
    GroupNormForward: forward,
    GroupNormBackward: backward,
}
