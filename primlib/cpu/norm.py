"""Batch, layer, RMS and group normalization."""

from __future__ import annotations

import math

import numpy as np

from primlib.cpu.elementwise import Arrays
from primlib.primitives.norm import Norm, NormBackward, NormForward


def forward(op: NormForward, arrays: Arrays) -> Arrays:
    src = arrays["src"]
    if op.global_stats:
        mean, variance = _given_statistics(op, arrays)
    else:
        mean = _row_means(op, src) if op.is_centred else np.zeros(op.rows)
        variance = _row_means(op, (src - _spread(op, mean)) ** 2)
    dst = (src - _spread(op, mean)) / _spread(op, np.sqrt(variance + op.epsilon))
    dst = dst * _per_channel(op, arrays.get("scale", 1)) + _per_channel(op, arrays.get("shift", 0))
    dst = dst + arrays.get("src_1", 0)
    results = {"dst": dst}
    if op.is_rectified:
        results = {"dst": np.where(dst < 0, 0, dst), "workspace": np.where(dst <= 0, 0.0, 1.0)}
    statistics = {"mean": mean, "variance": variance}
    return results | {name: statistics[name].reshape(op.descs[name].dims) for name in statistics if name in op.descs}


def backward(op: NormBackward, arrays: Arrays) -> Arrays:
    mean, variance = _given_statistics(op, arrays)
    deviation = _spread(op, np.sqrt(variance + op.epsilon))
    normal = (arrays["src"] - _spread(op, mean)) / deviation
    diff_dst = np.where(arrays["workspace"] != 0, arrays["diff_dst"], 0) if op.is_rectified else arrays["diff_dst"]
    diff_normal = inner = diff_dst * _per_channel(op, arrays.get("scale", 1))
    if not op.global_stats:
        inner = inner - normal * _spread(op, _row_means(op, diff_normal * normal))
        if op.is_centred:
            inner = inner - _spread(op, _row_means(op, diff_normal))
    others = tuple(axis for axis in range(op.src.ndim) if axis != op.channel_axis)
    weights = {"diff_scale": (diff_dst * normal).sum(others), "diff_shift": diff_dst.sum(others)}
    return {"diff_src": inner / deviation, "diff_src_1": diff_dst, **weights}


def _row_means(op: Norm, values: np.ndarray) -> np.ndarray:
    """The mean of each set of elements that share statistics, in dims `op.rows`; 0 for an empty set."""
    boxes = values.reshape([size for pair in zip(op.rows, op.extents) for size in pair])
    return boxes.sum(tuple(range(1, boxes.ndim, 2))) / max(1, math.prod(op.extents))


def _spread(op: Norm, statistic: np.ndarray) -> np.ndarray:
    """A value for each row, in dims that broadcast to src."""
    statistic = statistic.reshape(op.rows)
    for axis, (size, extent) in enumerate(zip(op.rows, op.extents)):
        statistic = statistic.repeat(extent, axis) if size > 1 else statistic
    return statistic


def _given_statistics(op: Norm, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    return arrays["mean"] if op.is_centred else np.zeros(op.rows), arrays["variance"]


def _per_channel(op: Norm, values: np.ndarray | int) -> np.ndarray:
    return np.reshape(values, (-1, *[1] * (op.src.ndim - 1 - op.channel_axis)))
