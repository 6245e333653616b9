"""ONNX's Attention, and the steps that ONNX Runtime's attentions share with it. New tokens follow a past of keys."""

from __future__ import annotations

import math
from collections.abc import Sequence

import primlib.graph as g
from primlib.dims import Size
from primlib.errors import InvalidArgument
from primlib.graph import Value
from primlib.graph.ops.shapes import swap_axes, with_rank
from primlib.interop.onnx.operators.rotary import split_heads
from primlib.interop.onnx.operators.table import Context, layer


@layer(
    "Attention", outputs=3, softcap=[0], qk_matmul_output_mode=range(4), softmax_precision=[1], left_window_size=[-1],
    right_window_size=[-1],
)  # fmt: skip
def attention(
    context: Context, query: Value, key: Value, value: Value, mask: Value | None = None, past_key: Value | None = None,
    past_value: Value | None = None, *, is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0,
    scale: float | None = None, softcap: float = 0, qk_matmul_output_mode: int = 0, softmax_precision: int = 1,
    left_window_size: int = -1, right_window_size: int = -1,
) -> list[Value]:  # fmt: skip
    has_joined_heads = query.ndim == 3
    if has_joined_heads:
        query = heads_first(context, query, q_num_heads)
        key = heads_first(context, key, kv_num_heads)
        value = heads_first(context, value, kv_num_heads)
    key, value, past = after_past(context, key, value, past_key, past_value)
    if mask is not None:
        mask = _attention_mask(context, mask, query.dtype, keys=key.dims[2])
    result = attend(context, query, key, value, mask, past if is_causal else None, scale)
    return [join_heads(result) if has_joined_heads else result, key, value]


def after_past(
    context: Context, key: Value, value: Value, past_key: Value | None, past_value: Value | None
) -> tuple[Value, Value, Size]:
    """All the keys and the values, and how many of them are past ones."""
    context.assume.match(key.dims[:3], value.dims[:3])
    if past_key is None and past_value is None:
        return key, value, 0
    if past_key is None or past_value is None:
        raise InvalidArgument("only one of past_key and past_value is given; it needs both or neither")
    context.assume.match(past_key.dims[:3], past_value.dims[:3])
    for past, new in (past_key, key), (past_value, value):
        context.assume.match([*past.dims[:2], *past.dims[3:]], [*new.dims[:2], *new.dims[3:]])
    return g.concat([past_key, key], 2), g.concat([past_value, value], 2), past_key.dims[2]


def attend(
    context: Context, query: Value, key: Value, value: Value, mask: Value | None, first_position: Size | None,
    scale: float | None,
) -> Value:  # fmt: skip
    """With a `first_position`, which is that of the first query among the keys, no query sees a later key."""
    context.assume.match([query.dims[0], query.dims[3]], [key.dims[0], key.dims[3]])
    queries, keys = query.dims[2], key.dims[2]
    if mask is not None:
        context.assume.broadcast(mask.dims, [*query.dims[:3], keys])
    if first_position is None or first_position == 0:
        return g.attention(query, key, value, mask, causal=first_position is not None, scale=scale)
    if context.assume.equal(first_position + queries, keys):
        return g.attention(query, key, value, mask, causal="bottom_right", scale=scale)
    visible = context.positions(keys) <= context.positions(first_position + queries)[first_position:, None]
    if mask is not None:
        visible = g.where(visible, mask, 0 if mask.dtype == "u8" else -math.inf)
    return g.attention(query, key, value, visible, scale=scale)


def _attention_mask(context: Context, mask: Value, dtype: str, keys: Size) -> Value:
    """The mask as the primitive takes it. The keys past the end of a short mask are hidden."""
    is_added = context.types[3].kind != "b"
    mask = with_rank(mask.astype(dtype) if is_added else mask, 4)
    broadcasts = context.opset <= 23 and mask.dims[-1] in (0, 1)
    if broadcasts or context.assume.equal(mask.dims[-1], keys):
        return mask
    missing = context.assume.fixed(keys - mask.dims[-1])
    if missing < 0 or (context.opset <= 23 and context.assume.equal(mask.dims[-1], 1)):
        return mask
    return g.pad(mask, [0, 0, 0, (0, missing)], -math.inf if is_added else 0)


def heads_first(context: Context, x: Value, heads: int) -> Value:
    """(batch, length, heads * size) as (batch, heads, length, size)."""
    return swap_axes(split_heads(context, x, heads), 1, 2)


def join_heads(x: Value) -> Value:
    """(batch, heads, length, size) as (batch, length, heads * size)."""
    batch, heads, length, size = x.dims
    return swap_axes(x, 1, 2).reshape([batch, length, heads * size])


def as_mask(context: Context, bias: Value, scores: Sequence[Size]) -> Value:
    """The bias, which has a column for each token, with one for each position of a cache. `scores` has their dims."""
    context.assume.broadcast(bias.dims[:3], scores[:3])
    capacity = scores[3]
    if context.assume.equal(bias.dims[3], capacity):
        return bias
    if context.assume.at_most(capacity, bias.dims[3]):
        return bias[..., :capacity]
    return g.concat([bias, g.fill(context.graph, [*bias.dims[:3], capacity - bias.dims[3]], 0, bias.dtype)], 3)
