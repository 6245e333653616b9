"""Convolution as one matrix product per tap. Taps in the padding are skipped."""

from __future__ import annotations

import numpy as np

from primlib.cpu.elementwise import Arrays, evaluate
from primlib.cpu.matmul import product
from primlib.cpu.window import taps
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.semiring import Semiring


def forward(op: ConvForward, arrays: Arrays) -> Arrays:
    src, weights = _by_group(op, arrays["src"]), arrays["weights"].reshape(_weights_shape(op))
    dst = _by_group(op, np.full(op.dst.dims, op.semiring.identity if op.semiring else 0.0))
    for tap, inputs, outputs in taps(op.axes):
        part = _mix(weights[(..., *tap)], src[inputs], op.semiring)
        dst[outputs] = (
            evaluate(op.semiring.merge, {"a": dst[outputs], "b": part}) if op.semiring else dst[outputs] + part
        )
    bias = arrays["bias"].reshape(-1, *(1 for _ in op.axes)) if op.bias else 0
    return {"dst": dst.reshape(op.dst.dims) + bias}


def backward_data(op: ConvBackwardData, arrays: Arrays) -> Arrays:
    diff_dst, weights = _by_group(op, arrays["diff_dst"]), arrays["weights"].reshape(_weights_shape(op))
    diff_src = _by_group(op, np.zeros(op.diff_src.dims))
    for tap, inputs, outputs in taps(op.axes):
        diff_src[inputs] += _mix(weights[(..., *tap)].swapaxes(1, 2), diff_dst[outputs])
    return {"diff_src": diff_src.reshape(op.diff_src.dims)}


def backward_weights(op: ConvBackwardWeights, arrays: Arrays) -> Arrays:
    src, diff_dst = _by_group(op, arrays["src"]), _by_group(op, arrays["diff_dst"])
    diff_weights = np.zeros(_weights_shape(op))
    for tap, inputs, outputs in taps(op.axes):
        diff_weights[(..., *tap)] = _rows(diff_dst[outputs]) @ _rows(src[inputs]).swapaxes(1, 2)
    return {"diff_weights": diff_weights.reshape(op.diff_weights.dims), "diff_bias": _rows(diff_dst).sum(2).ravel()}


def _weights_shape(op: ConvOp) -> tuple[int, ...]:
    return (op.groups, op.group_outputs, op.group_inputs, *(axis.kernel for axis in op.axes))


def _by_group(op: ConvOp, images: np.ndarray) -> np.ndarray:
    """(N, C, ...) as (N, G, C / G, ...)."""
    return images.reshape(len(images), op.groups, images.shape[1] // op.groups, *images.shape[2:])


def _rows(images: np.ndarray) -> np.ndarray:
    """(N, G, C, ...) as (G, C, everything else)."""
    return np.moveaxis(images, 0, 2).reshape(*images.shape[1:3], -1)


def _mix(matrices: np.ndarray, images: np.ndarray, semiring: Semiring | None = None) -> np.ndarray:
    """Multiply each pixel's channels by its group's matrix."""
    pixels, columns = _rows(images).swapaxes(1, 2), np.ascontiguousarray(matrices).swapaxes(1, 2)
    mixed = product(pixels, columns, semiring).swapaxes(1, 2)
    return np.moveaxis(mixed.reshape(*matrices.shape[:2], len(images), *images.shape[3:]), 2, 0)
