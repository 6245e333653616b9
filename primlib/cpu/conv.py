"""Convolution as one matrix product for each tap. Taps in the padding are skipped."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays, evaluate
from primlib.cpu.matmul import product
from primlib.cpu.window import taps
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.semiring import Semiring


def forward(op: ConvForward, arrays: Arrays) -> Arrays:
    src = _by_group(op, arrays["src"])
    weights = arrays["weights"].reshape(_grouped_weights_dims(op))
    identity = op.semiring.identity if op.semiring else 0.0
    dst = _by_group(op, np.full(op.dst.dims, identity))
    for tap, inputs, outputs in taps(op.axes):
        part = _mix_channels(weights[(..., *tap)], src[inputs], op.semiring)
        if op.semiring:
            dst[outputs] = evaluate(op.semiring.merge, {"a": dst[outputs], "b": part})
        else:
            dst[outputs] += part
    bias = arrays["bias"].reshape(-1, *(1 for _ in op.axes)) if op.bias else 0
    return {"dst": dst.reshape(op.dst.dims) + bias}


def backward_data(op: ConvBackwardData, arrays: Arrays) -> Arrays:
    diff_dst = _by_group(op, arrays["diff_dst"])
    transposed = arrays["weights"].reshape(_grouped_weights_dims(op)).swapaxes(1, 2)
    diff_src = _by_group(op, np.zeros(op.diff_src.dims))
    for tap, inputs, outputs in taps(op.axes):
        diff_src[inputs] += _mix_channels(transposed[(..., *tap)], diff_dst[outputs])
    return {"diff_src": diff_src.reshape(op.diff_src.dims)}


def backward_weights(op: ConvBackwardWeights, arrays: Arrays) -> Arrays:
    src = _by_group(op, arrays["src"])
    diff_dst = _by_group(op, arrays["diff_dst"])
    diff_weights = np.zeros(_grouped_weights_dims(op))
    for tap, inputs, outputs in taps(op.axes):
        diff_weights[(..., *tap)] = _channel_rows(diff_dst[outputs]) @ _channel_rows(src[inputs]).swapaxes(1, 2)
    diff_bias = _channel_rows(diff_dst).sum(2).ravel()
    return {"diff_weights": diff_weights.reshape(op.diff_weights.dims), "diff_bias": diff_bias}


def _grouped_weights_dims(op: ConvOp) -> tuple[int, ...]:
    return (op.groups, op.group_outputs, op.group_inputs, *(axis.kernel for axis in op.axes))


def _by_group(op: ConvOp, images: np.ndarray) -> np.ndarray:
    """Return images of (N, C, ...) as (N, G, C / G, ...)."""
    batch, channels, *spatial = images.shape
    return images.reshape(batch, op.groups, channels // op.groups, *spatial)


def _channel_rows(images: np.ndarray) -> np.ndarray:
    """Return images of (N, G, C, ...) as (G, C, the pixels of all images)."""
    return np.moveaxis(images, 0, 2).reshape(*images.shape[1:3], -1)


def _mix_channels(matrices: np.ndarray, images: np.ndarray, semiring: Semiring | None = None) -> np.ndarray:
    """Multiply each pixel's channels by its group's matrix: (G, OC, C) and (N, G, C, ...) give (N, G, OC, ...)."""
    batch, _, _, *spatial = images.shape
    groups, outputs, _ = matrices.shape
    pixels = _channel_rows(images).swapaxes(1, 2)
    columns = np.ascontiguousarray(matrices).swapaxes(1, 2)
    mixed = product(pixels, columns, semiring).swapaxes(1, 2)
    return np.moveaxis(mixed.reshape(groups, outputs, batch, *spatial), 2, 0)


REFERENCES = {ConvForward: forward, ConvBackwardData: backward_data, ConvBackwardWeights: backward_weights}
