"""Fourier transforms, as products with a table of sines and cosines. A complex number is a last axis of 2."""

from __future__ import annotations

from typing import Any

import numpy as np

import primlib.graph as g
from primlib.errors import InvalidArgument, Unimplemented, check_int
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, layer

MAX_TRANSFORM = 4096  # points; the table and the work grow with their square


def _table(length: int, inputs: int, outputs: int, sign: int) -> np.ndarray:
    """The matrix from the first `inputs` complex points of a transform to its first `outputs`, as (in, 2, out, 2)."""
    if length > MAX_TRANSFORM:
        raise Unimplemented(f"the transform has {length} points; the limit is {MAX_TRANSFORM}")
    turns = np.outer(np.arange(inputs), np.arange(outputs)) % length / length
    cosines = np.cos(2 * np.pi * turns).round(15)
    sines = sign * np.sin(2 * np.pi * turns).round(15)
    return np.stack([np.stack([cosines, sines], -1), np.stack([-sines, cosines], -1)], 1)


def _transformed(context: Context, x: Value, table: np.ndarray) -> Value:
    """x, whose last two axes are points and their one or two parts, times a table.

    Plain sums lose more digits than an FFT does, so they are in f64 where the device has that.
    """
    *batch, points, parts = x.dims
    matrix = table[:, : check_int("the last dim of the signal", parts, 1, 2)].reshape(points * parts, -1)
    wide = x.astype("f64" if context.has_f64 else "f32")
    return (wide.reshape([*batch, points * parts]) @ matrix).reshape([*batch, *table.shape[2:]])


@layer("DFT", host_inputs=[1, 2])
def fourier(
    context: Context, x: Value, given_length: Any = None, given_axis: Any = None, *, axis: int | None = None,
    inverse: int = 0, onesided: int = 0,
) -> Value:  # fmt: skip
    if axis is None:
        axis = given_axis.item() if given_axis is not None else 1 if context.opset < 20 else -2
    axis = check_int("axis", axis + x.ndim if axis < 0 else axis, 0, x.ndim - 2)
    size = context.assume.fixed(x.dims[axis])
    gives_reals = inverse and onesided
    length = 2 * (size - 1) if gives_reals else size
    length = check_int("dft_length", length if given_length is None else context.assume.fixed(given_length.item()), 1)
    half = length // 2 + 1
    inputs = min(size, half if gives_reals else length)
    table = _table(length, inputs, half if onesided and not inverse else length, 1 if inverse else -1)
    if gives_reals:  # each point but the first and the middle one stands for its conjugate too
        table = table[..., :1] * np.where(np.arange(inputs) * 2 % length == 0, 1, 2).reshape(-1, 1, 1, 1)
    order = [*(dim for dim in range(x.ndim - 1) if dim != axis), axis, x.ndim - 1]
    result = _transformed(context, x.transpose(order)[..., :inputs, :], table / length if inverse else table)
    return result.transpose(np.argsort(order).tolist())


@layer("STFT", host_inputs=[1, 3])
def short_time_fourier(
    context: Context, x: Value, step: np.ndarray, window: Value | None = None, frame_length: Any = None, *,
    onesided: int = 1,
) -> Value:  # fmt: skip
    if frame_length is None and window is None:
        raise InvalidArgument("window and frame_length are both missing; one must give the length of a frame")
    length = context.assume.fixed(window.size if frame_length is None else frame_length.item())  # type: ignore[union-attr]
    hop = check_int("frame_step", context.assume.fixed(step.item()), 1)
    _, samples, _ = x.dims
    if not context.assume.at_most(check_int("frame_length", length, 1), samples):
        raise InvalidArgument(f"the signal has {samples} samples; a frame needs {length}")
    table = _table(length, length, length // 2 + 1 if onesided else length, -1)
    starts = context.positions((samples - length) // hop + 1) * hop
    frames = g.gather(x, starts[:, None] + context.positions(length), 1)
    return _transformed(context, frames if window is None else frames * window[:, None], table)
