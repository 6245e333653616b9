"""The operators that ONNX Runtime's quantizer writes besides ONNX's own.

Most are a float operator between a dequantization and a quantization. Fusion joins the three.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented
from primlib.graph import Value
from primlib.graph.ops.shapes import check_axis
from primlib.interop.onnx.operators.quantization import dequantized, integer_matmul, quantize_to_range, quantized
from primlib.interop.onnx.operators.recurrent import lstm
from primlib.interop.onnx.operators.table import OPERATORS, Context, layer
from primlib.interop.onnx.operators.windows import AUTO_PAD, Sizes, average_pool, global_average_pool

Given = Value | None  # an input that may be left out
_LSTM_CHOICES: Mapping[str, Any] = OPERATORS["LSTM"].choices


def _like(x: Value, reals: Value, scale: Value, zero_point: Given) -> Value:
    """The result, quantized to the type of the input x."""
    return quantized(reals, scale, zero_point, DTYPES[x.dtype].numpy)


@layer("com.microsoft.QLinearAdd")
def add(
    context: Context, a: Value, a_scale: Value, a_zero: Given, b: Value, b_scale: Value, b_zero: Given, scale: Value,
    zero_point: Given = None,
) -> Value:  # fmt: skip
    context.broadcast(a, b)
    return _like(a, dequantized(a, a_scale, a_zero) + dequantized(b, b_scale, b_zero), scale, zero_point)


@layer("com.microsoft.QLinearMul")
def multiply(
    context: Context, a: Value, a_scale: Value, a_zero: Given, b: Value, b_scale: Value, b_zero: Given, scale: Value,
    zero_point: Given = None,
) -> Value:  # fmt: skip
    context.broadcast(a, b)
    return _like(a, dequantized(a, a_scale, a_zero) * dequantized(b, b_scale, b_zero), scale, zero_point)


@layer("com.microsoft.QLinearWhere")
def choose(
    context: Context, condition: Value, a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value,
    b_zero: Value, scale: Value, zero_point: Value,
) -> Value:  # fmt: skip
    context.broadcast(condition, a, b)
    chosen = g.where(condition, dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
    return _like(a, chosen, scale, zero_point)


@layer("com.microsoft.QLinearSigmoid")
def sigmoid(context: Context, x: Value, x_scale: Value, x_zero: Given, scale: Value, zero_point: Given = None) -> Value:
    return _like(x, g.eltwise(dequantized(x, x_scale, x_zero), "logistic"), scale, zero_point)


@layer("com.microsoft.QLinearLeakyRelu")
def leaky_relu(
    context: Context, x: Value, x_scale: Value, x_zero: Given, scale: Value, zero_point: Given = None, *,
    alpha: float = 0.01,
) -> Value:  # fmt: skip
    return _like(x, g.eltwise(dequantized(x, x_scale, x_zero), "relu", alpha), scale, zero_point)


@layer("com.microsoft.QLinearSoftmax")
def softmax(
    context: Context, x: Value, x_scale: Value, x_zero: Given, scale: Value, zero_point: Value, *, opset: int,
    axis: int = -1,
) -> Value:  # fmt: skip
    """Before opset 13, a softmax spans all the dims from `axis` on."""
    reals = dequantized(x, x_scale, x_zero)
    axis = check_axis(axis, x)
    if opset < 13:
        reals = reals.reshape([*x.dims[:axis], math.prod(x.dims[axis:])])
    return _like(x, g.softmax(reals, axis).reshape(x.dims), scale, zero_point)


@layer("com.microsoft.QLinearConcat")
def concat(context: Context, scale: Value, zero_point: Value, *inputs: Value, axis: int) -> Value:
    """Each part is three inputs: its integers, its scale and its zero point."""
    if not inputs or len(inputs) % 3:
        raise InvalidArgument(f"it has {len(inputs)} inputs after the first two; it needs three for each part")
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3])
    parts = [_like(x, dequantized(x, own_scale, own_zero), scale, zero_point) for x, own_scale, own_zero in triples]
    joined: Value = OPERATORS["Concat"].function(context, *parts, axis=axis)
    return joined


@layer("com.microsoft.QLinearGlobalAveragePool", channels_last=[0])
def global_pool(
    context: Context, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero_point: Value, *,
    channels_last: int = 0,
) -> Value:  # fmt: skip
    return _like(x, global_average_pool(context, dequantized(x, x_scale, x_zero)), scale, zero_point)


@layer("com.microsoft.QLinearAveragePool", auto_pad=AUTO_PAD, channels_last=[0])
def pool(
    context: Context, x: Value, x_scale: Value, x_zero: Given, scale: Value, zero_point: Given = None, *,
    kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0, pads: Sizes = (), strides: Sizes = (),
    count_include_pad: int = 0, channels_last: int = 0,
) -> Value:  # fmt: skip
    means = average_pool(
        context, dequantized(x, x_scale, x_zero), kernel_shape=kernel_shape, auto_pad=auto_pad, ceil_mode=ceil_mode,
        pads=pads, strides=strides, count_include_pad=count_include_pad,
    )  # fmt: skip
    return _like(x, means, scale, zero_point)


@layer("com.microsoft.QGemm")
def gemm(
    context: Context, a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value,
    c: Given = None, scale: Given = None, zero_point: Given = None, *, alpha: float = 1.0, transA: int = 0,
    transB: int = 0,
) -> Value:  # fmt: skip
    """`c` has the scale of the sums. Without a scale of its own, the result stays in floats."""
    sums = integer_matmul(context, a.T if transA else a, b.T if transB else b, a_zero, b_zero).astype("f32")
    if c is not None:
        context.broadcast(sums, c)
        sums = sums + c.astype("f32")
    reals = sums * (a_scale * b_scale * alpha)
    return reals if scale is None else _like(a if zero_point is None else zero_point, reals, scale, zero_point)


@layer("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    context: Context, a: Value, b: Value, a_scale: Value, b_scale: Value, a_zero: Given = None, b_zero: Given = None,
    bias: Given = None,
) -> Value:  # fmt: skip
    reals = integer_matmul(context, a, b, a_zero, b_zero).astype("f32") * a_scale * b_scale
    return (reals if bias is None else reals + bias).astype(a_scale.dtype)


@layer("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    context: Context, a: Value, b: Value, b_scale: Value, b_zero: Given = None, bias: Given = None
) -> Value:
    integers, scale, zero_point = quantize_to_range(context, a)
    return matmul_to_float(context, integers, b, scale, b_scale, zero_point, b_zero, bias)


@layer("com.microsoft.DynamicQuantizeLSTM", outputs=3, **_LSTM_CHOICES)
def dynamic_lstm(
    context: Context, x: Value, w: Value, r: Value, b: Given, lengths: Given, h: Given, c: Given, p: Given,
    w_scale: Value, w_zero: Value, r_scale: Value, r_zero: Value, *, activations: Sequence[str] = (),
    direction: str = "forward", hidden_size: int = 0, input_forget: int = 0,
) -> list[Value]:  # fmt: skip
    """It runs in floats, and so leaves out the rounding of the input and of the state in each step."""

    def weights(columns: Value, *factors: Value) -> Value:
        scale, zero_point = (factor.reshape([columns.dims[0], 1, -1]) for factor in factors)
        return dequantized(columns, scale, zero_point).transpose([0, 2, 1])

    w, r = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    return lstm(
        context, x, w, r, b, lengths, h, c, p, activations=activations, direction=direction, hidden_size=hidden_size,
        input_forget=input_forget,
    )  # fmt: skip


@layer("com.microsoft.QAttention", do_rotary=[0], past_present_share_buffer=[0])
def attention(
    context: Context, x: Value, weights: Value, bias: Value, x_scale: Value, weights_scale: Value, mask: Given = None,
    x_zero: Given = None, weights_zero: Given = None, *, num_heads: int, unidirectional: int = 0, scale: float = 0.0,
    mask_filter_value: float = -10000.0, do_rotary: int = 0, past_present_share_buffer: int = 0,
) -> Value:  # fmt: skip
    """One product gives the queries, the keys and the values side by side."""
    batch, length, _ = x.dims
    projected = matmul_to_float(context, x, weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    heads = projected.reshape([batch, length, 3, num_heads, -1]).transpose([2, 0, 3, 1, 4])
    options: dict[str, Any] = {"causal": bool(unidirectional), "scale": scale or None}
    if mask is not None:
        is_visible = _visible_keys(context, mask, batch, length)
        options["mask"] = g.elementwise(lambda seen: e.where(seen, 0, mask_filter_value), is_visible, dtype="f32")
    attended = g.attention(heads[0], heads[1], heads[2], **options)
    return attended.transpose([0, 2, 1, 3]).reshape([batch, length, -1])


def _visible_keys(context: Context, mask: Value, batch: Any, length: Any) -> Value:
    """The mask as (batch, 1, 1 or queries, keys). It has the length of each text, or a 1 for each key that is seen."""
    if mask.ndim not in (1, 2, 3) or (mask.ndim == 1 and mask.dims[0] == 2 * batch):
        raise Unimplemented(f"mask_index is {mask}; it must have a length for each text, or 2 or 3 dims")
    context.assume.match(mask.dims, [batch, length, length][: mask.ndim])
    if mask.ndim == 1:
        mask = g.less(context.positions(length, "s32"), mask[:, None])
    return g.greater(mask, 0).reshape([batch, 1, -1, length])


@layer("com.microsoft.QEmbedLayerNormalization", outputs=2)
def embed(
    context: Context, ids: Value, segments: Given, words: Value, positions: Value, segment_table: Given, gain: Value,
    shift: Value, mask: Given, *factors: Any, epsilon: float = 1e-12,
) -> list[Value]:  # fmt: skip
    """`factors` are the scales of the three tables, the gain and the shift, and then their zero points.

    The second result is the number of tokens that the mask keeps in each text.
    """
    batch, length = ids.dims
    context.assume.at_most(length, positions.dims[0])
    context.limit_indices(ids, words.dims[0])
    segment_rows = None
    if segments is not None and segment_table is not None:
        context.assume.match(segments.dims, ids.dims)
        context.limit_indices(segments, segment_table.dims[0])
        segment_rows = g.gather(segment_table, segments)
    parts = g.gather(words, ids), positions[:length], segment_rows, gain, shift
    given = zip(parts, factors[:5], factors[5:], strict=True)
    *rows, gain, shift = (dequantized(x, scale, zero_point) for x, scale, zero_point in given if x is not None)
    lengths = g.fill(context.graph, [batch], 0, "s32") if mask is None else g.equal(mask, 1).astype("s32").sum(-1)
    return [g.layer_norm(sum(rows[1:], rows[0]), gain, shift, epsilon=epsilon), lengths]
