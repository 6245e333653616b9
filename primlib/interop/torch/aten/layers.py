"""Attention, embeddings, dropout and the negative log-likelihood."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.dims import Size
from primlib.graph import Graph, Value
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.maps import EXACT_IN_F32
from primlib.graph.ops.shapes import swap_axes
from primlib.interop.torch.aten.products import need_one_float_type
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import widened
from primlib.primitives.gather import Gather

REDUCTIONS = ("none", "mean", "sum")  # by ATen's numbers


def _positions(graph: Graph, count: Size) -> Value:
    """0, 1, 2 and so on, in f32."""
    if not isinstance(count, int):
        return g.cumsum(g.fill(graph, [count], 1), exclusive=True)
    need(count <= EXACT_IN_F32, "a dim is longer than 2^24")
    return graph.constant(np.arange(count), "f32")


# Attention


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    call: Call, query: Value, key: Value, value: Value, dropout_p: float, is_causal: bool, *, attn_mask: Value | None,
    scale: float | None,
) -> list[Value | None]:  # fmt: skip
    need_one_float_type(query, key, value)
    need(not dropout_p, "it has dropout")
    result = g.attention(query, key, value, attn_mask, causal=is_causal, scale=scale)
    return [result, _log_sum_exp(query, key, is_causal, attn_mask, scale) if call.results[1] else None]


def _log_sum_exp(query: Value, key: Value, is_causal: bool, mask: Value | None, scale: float | None) -> Value:
    """The logarithm of each query's softmax denominator, or 0 if the query sees no key. The gradients do without it."""
    batch, heads, queries, depth = query.dims
    keys = key.dims[2]
    grouped = g.reshape(widened(query), [batch, key.dims[1], heads // key.dims[1] * queries, depth])
    scores = g.reshape(grouped @ swap_axes(widened(key), 2, 3), [batch, heads, queries, keys])
    scores = scores * (1 / math.sqrt(depth) if scale is None else scale)
    if mask is not None:
        scores = scores + widened(mask)
    if is_causal:
        scores = g.where(_positions(key.graph, keys) > _positions(key.graph, queries)[:, None], -math.inf, scores)
    largest = scores.max(3, keepdims=True)
    return g.where(g.equal(largest, -math.inf), 0, largest + g.log(g.exp(scores - largest).sum(3, keepdims=True)))


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    call: Call, dy: Value, query: Value, key: Value, value: Value, result: Value, log_sum_exp: Any, dropout_p: float,
    is_causal: bool, *, attn_mask: Value | None, scale: float | None,
) -> list[Value]:  # fmt: skip
    need(not dropout_p, "it has dropout")
    return list(g.attention_backward(dy, query, key, value, result, attn_mask, causal=is_causal, scale=scale))


# Embeddings


@rule("embedding")
def embedding(call: Call, table: Value, indices: Value, *_: Any) -> Value:
    need(indices.dtype in ("s32", "s64"), "its indices are neither int32 nor int64")
    is_outside = g.elementwise(lambda index, rows: (index < 0) | (index >= rows), indices, table.dims[0], dtype="u8")
    call.check(is_outside, IndexError("index out of range in self"))
    return g.gather(table, indices)


@rule("embedding_dense_backward")
def embedding_backward(
    call: Call, dy: Value, indices: Value, rows: Size, padding_idx: int, scale_grad_by_freq: bool
) -> Value:
    need_one_float_type(dy)
    sums = g.embedding_backward(dy, indices, rows, padding_index=padding_idx if padding_idx >= 0 else None)
    if not scale_grad_by_freq:
        return sums
    counts = g.embedding_backward(g.fill(call.graph, [*indices.dims, 1], 1), indices, rows)
    return sums / g.maximum(counts, 1)


# Dropout


@rule("native_dropout")
def dropout(call: Call, x: Value, p: float, train: bool | None) -> list[Value]:
    need_one_float_type(x)
    if train is False:
        return [g.copy(x), g.fill(call.graph, x.dims, 1, "u8")]
    is_kept = g.dropout_mask(call.graph, x.dims, p, call.random_state())
    return [dropout_backward(call, x, is_kept, 0 if p == 1 else 1 / (1 - p)), is_kept]


@rule("native_dropout_backward")
def dropout_backward(call: Call, dy: Value, is_kept: Value, scale: float) -> Value:
    return g.elementwise(lambda dy, is_kept: dy * is_kept * scale, dy, is_kept, dtype=dy.dtype)


# The negative log-likelihood. Its classes are on dim 1, or on dim 0 of a single sample.


def check_labels(call: Call, labels: Value, classes: Size, ignore_index: int) -> None:
    def is_outside(label: e.Expr, classes: e.Expr) -> e.Expr:
        return e.not_equal(label, ignore_index) & ((label < 0) | (label >= classes))

    need(labels.dtype == "s64", "its targets are not int64")
    call.check(g.elementwise(is_outside, labels, classes, dtype="u8"), IndexError("Target is out of bounds."))


def _as_batch(x: Value, target: Value) -> tuple[Value, Value]:
    """x with a batch dim, and the labels with the dims of x, but for 1 in place of the classes."""
    x = x if x.ndim > 1 else g.reshape(x, [1, x.size])
    return x, g.reshape(target, [x.dims[0], 1, *x.dims[2:]])


def _label_weights(labels: Value, weight: Value | None, ignore_index: int) -> Value:
    """The weight of each sample, which is 0 if its label is ignored."""
    counts = g.not_equal(labels, ignore_index)
    return counts.astype("f32") if weight is None else g.where(counts, g.gather(widened(weight), labels), 0)


@rule("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    call: Call, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int
) -> list[Value]:
    need_one_float_type(x, weight)
    is_single = x.ndim == 1
    x, labels = _as_batch(x, target)
    check_labels(call, labels, x.dims[1], ignore_index)
    weights = _label_weights(labels, weight, ignore_index)
    chosen = apply_kind(Gather, {"axis": 1}, src=x, indices=labels)["dst"]
    losses = g.where(g.not_equal(labels, ignore_index), -widened(chosen) * weights, 0)
    total_weight = weights.sum()
    if REDUCTIONS[reduction] == "none":
        return [losses, total_weight if is_single else g.fill(call.graph, (), 0)]
    return [losses.sum() / total_weight if REDUCTIONS[reduction] == "mean" else losses.sum(), total_weight]


@rule("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    call: Call, dy: Value, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int,
    total_weight: Value,
) -> Value:  # fmt: skip
    x, labels = _as_batch(x, target)
    dy = widened(dy)
    if REDUCTIONS[reduction] == "none":
        dy = g.reshape(dy, labels.dims)
    if REDUCTIONS[reduction] == "mean":
        dy = dy / widened(total_weight)
    slopes = g.where(g.not_equal(labels, ignore_index), -dy * _label_weights(labels, weight, ignore_index), 0)
    classes = g.reshape(_positions(call.graph, x.dims[1]), [x.dims[1]] + [1] * (x.ndim - 2))

    def gradient(own_class: e.Expr, label: e.Expr, slope: e.Expr) -> e.Expr:
        return e.where(e.equal(own_class, label), slope, 0)

    return g.elementwise(gradient, classes, labels.astype("f32"), slopes, dtype=x.dtype)
