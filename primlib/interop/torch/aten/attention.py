"""The CPU's fused attention, as `torch.compile` traces it."""

from __future__ import annotations

import math
from typing import Any

import primlib.graph as g
from primlib.graph import Value
from primlib.graph.ops.shapes import swap_axes
from primlib.interop.torch.aten.operands import counting
from primlib.interop.torch.aten.products import need_one_float_type
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import widened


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
        scores = g.where(counting(key.graph, keys) > counting(key.graph, queries)[:, None], -math.inf, scores)
    largest = scores.max(3, keepdims=True)
    return g.where(g.equal(largest, -math.inf), 0, largest + g.log(g.exp(scores - largest).sum(3, keepdims=True)))


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    call: Call, dy: Value, query: Value, key: Value, value: Value, result: Value, log_sum_exp: Any, dropout_p: float,
    is_causal: bool, *, attn_mask: Value | None, scale: float | None,
) -> list[Value]:  # fmt: skip
    need(not dropout_p, "it has dropout")
    return list(g.attention_backward(dy, query, key, value, result, attn_mask, causal=is_causal, scale=scale))
