"""Fourier transforms. A complex number is a last axis of 2.

A short transform is a product with a table of sines and cosines. A longer one is made of shorter ones: by Cooley and
Tukey's algorithm if its length has factors, and otherwise by Bluestein's. Sums of many terms lose digits, so they are
in f64 where the device has that.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.errors import InvalidArgument, check_int
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, check_table, layer
from primlib.interop.onnx.size_arrays import dims_in

MAX_TABLE_POINTS = 64  # of a transform that is one product


def _roots(turns: np.ndarray, length: int) -> np.ndarray:
    """exp(2 pi i turns / length), for whole turns.

    The zeros of sine and cosine are left inexact. Kokoro divides the parts of an empty bin, which must not be 0 / 0.
    """
    return np.exp(2j * np.pi * (turns % length / length))


def _by_table(x: Value, length: int, outputs: int, sign: int) -> Value:
    *batch, points, parts = x.dims
    roots = _roots(sign * np.outer(np.arange(points), np.arange(outputs)), length)
    table = np.stack([np.stack([roots.real, roots.imag], -1), np.stack([-roots.imag, roots.real], -1)], 1)
    matrix = table[:, :parts].reshape(points * parts, outputs * 2)
    return (x.reshape([*batch, points * parts]) @ matrix).reshape([*batch, outputs, 2])


def _times(x: Value, factors: np.ndarray) -> Value:
    """x, which is real or complex, times complex constants that broadcast to it."""
    of_real = np.stack([factors.real, factors.imag], -1)
    if x.dims[-1] == 1:
        return x * of_real
    return x[..., :1] * of_real + x[..., 1:] * np.stack([-factors.imag, factors.real], -1)


def _in_two_passes(x: Value, rows: int, sign: int) -> Value:
    """Lays the points out in `rows`, and transforms the columns and then the rows."""
    batch, length, parts = x.dims
    columns = length // rows
    by_column = x.reshape([batch, rows, columns, parts]).transpose([0, 2, 1, 3]).reshape([batch * columns, rows, parts])
    first = _transformed(by_column, rows, rows, sign).reshape([batch, columns, rows, 2])
    turned = _times(first, _roots(sign * np.outer(np.arange(columns), np.arange(rows)), length))
    by_row = turned.transpose([0, 2, 1, 3]).reshape([batch * rows, columns, 2])
    second = _transformed(by_row, columns, columns, sign).reshape([batch, rows, columns, 2])
    return second.transpose([0, 2, 1, 3]).reshape([batch, length, 2])


def _as_convolution(x: Value, sign: int) -> Value:
    """Convolves the points with a chirp, by transforms whose length is a power of 2."""
    length = x.dims[1]
    padded = 2 ** (2 * length - 2).bit_length()
    chirp = _roots(sign * np.arange(length) ** 2, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _times(_transformed(_times(x, chirp), padded, padded, -1), np.fft.fft(kernel) / padded)
    return _times(_transformed(spectrum, padded, length, 1), chirp)


def _transformed(x: Value, length: int, outputs: int, sign: int) -> Value:
    """The first `outputs` points of a transform, unscaled. x is (batch, points, parts), and zeros follow its points."""
    if length <= MAX_TABLE_POINTS:
        return _by_table(x, length, outputs, sign)
    check_table([length, 2])
    whole = g.pad(x, [0, (0, length - x.dims[1]), 0]) if x.dims[1] < length else x
    factors = [factor for factor in range(2, math.isqrt(length) + 1) if length % factor == 0]
    result = _in_two_passes(whole, factors[-1], sign) if factors else _as_convolution(whole, sign)
    return result[:, :outputs]


def _along_points(context: Context, x: Value, length: int, outputs: int, sign: int, weights: Any = None) -> Value:
    """`_transformed`, for any number of dims ahead of the points. The points are first multiplied by `weights`."""
    *batch, points, parts = x.dims
    check_int("the last dim of the signal", context.assume.fixed(parts), 1, 2)
    wide = x.astype("f64" if context.has_f64 else "f32").reshape([math.prod(batch), points, parts])
    weighted = wide if weights is None else wide * weights[:, None]
    return _transformed(weighted, length, outputs, sign).reshape([*batch, outputs, 2])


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
    order = [*(dim for dim in range(x.ndim - 1) if dim != axis), axis, x.ndim - 1]
    points = x.transpose(order)[..., :inputs, :]
    if not inverse:
        result = _along_points(context, points, length, half if onesided else length, -1)
    else:  # of a one-sided spectrum, each point but the first and the middle one stands for its conjugate too
        counts = np.where(np.arange(inputs) * 2 % length == 0, 1, 2 if gives_reals else 1)
        result = _along_points(context, points, length, length, 1, counts / length)
    return (result[..., :1] if gives_reals else result).transpose(np.argsort(order).tolist())


@layer("STFT", host_inputs=[1, 3])
def short_time_fourier(
    context: Context, x: Value, step: np.ndarray, window: Value | None = None, frame_length: Any = None, *,
    onesided: int = 1,
) -> Value:  # fmt: skip
    if frame_length is None and window is None:
        raise InvalidArgument("window and frame_length are both missing; one must give the length of a frame")
    length = context.assume.fixed(window.size if frame_length is None else frame_length.item())  # type: ignore[union-attr]
    hop = check_int("frame_step", context.assume.fixed(step.item()), 1)
    x = x[..., None] if x.ndim == 2 else x  # PyTorch exports a real signal without its last dim
    _, samples, _ = x.dims
    if not context.assume.at_most(check_int("frame_length", length, 1), samples):
        raise InvalidArgument(f"the signal has {samples} samples; a frame needs {length}")
    starts = context.positions((samples - length) // hop + 1) * hop
    frames = g.gather(x, starts[:, None] + context.positions(length), 1)
    windowed = frames if window is None else frames * window[:, None]
    return _along_points(context, windowed, length, length // 2 + 1 if onesided else length, -1)


@layer("MelWeightMatrix", host_inputs=range(5), on_constants="evaluator")
def mel_weights(context: Context, *parameters: np.ndarray, output_datatype: int = 1) -> Value:
    """ONNX's evaluator makes this table from its five numbers, so this is reached only if one of them is symbolic."""
    context.assume.fix_one_of(dim for parameter in parameters for dim in dims_in(parameter))
