"""ONNX Runtime's GroupQueryAttention, which is attention over a cache.

The cache takes one of three forms:

- It *grows*: the past inputs hold just the earlier tokens, and the present outputs are longer.
- It has *room*: the past inputs are at least as long as all the tokens, and the present outputs have their dims.
- It is *kept*: kept_caches.py has taken those inputs and outputs away, and the cache is the program's state.

Any of them may be quantized, and one that is passed in and out may slide. cache_forms.py has those two.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.dims import Size
from primlib.errors import InvalidArgument, Unimplemented, check_int
from primlib.graph import Value
from primlib.interop.onnx.operators.attention import as_mask
from primlib.interop.onnx.operators.cache_forms import QUANT_TYPES, CacheScale, SlidingCache, quantized_type
from primlib.interop.onnx.operators.rotary import counted_from, split_heads, turned
from primlib.interop.onnx.operators.table import Context, layer

AFTER_SOFTMAX = 2  # the qk_output that asks for the weights; 1 asks for the scores


@layer(
    "com.microsoft.GroupQueryAttention", host_inputs=[6], outputs=4, causal=[0, 1], qk_output=range(3),
    sliding_window_cache=[0, 1], k_quant_type=QUANT_TYPES, v_quant_type=QUANT_TYPES, kv_cache_bit_width=[0, 4, 8],
)  # fmt: skip
def group_query_attention(
    context: Context, query: Value, key: Value | None, value: Value | None, past_key: Value | None,
    past_value: Value | None, last_positions: Value, total_length: np.ndarray, cos: Value | None = None,
    sin: Value | None = None, positions: Value | None = None, bias: Value | None = None, sinks: Value | None = None,
    key_scale: Value | None = None, value_scale: Value | None = None, query_norm: Value | None = None,
    key_norm: Value | None = None, counts: Value | None = None, *, num_heads: int, kv_num_heads: int,
    scale: float = 0, softcap: float = 0,
    local_window_size: int = -1, do_rotary: int = 0, rotary_interleaved: int = 0, smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6, q_norm_epsilon: float = 0, k_norm_epsilon: float = 0, causal: int = 1,
    qk_output: int = 0, sliding_window_cache: int = 0, k_quant_type: str = "NONE", v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0, kept_capacity: int = 0, kept_names: Sequence[str] = (), kept_type: str = "",
) -> list[Value]:  # fmt: skip
    """`last_positions` is seqlens_k: for each sequence, the position of its last token that is not padding.

    `counts` is query_seqlens: how many of the new tokens are not padding.
    """
    query, key, value = _heads(context, query, key, value, num_heads, kv_num_heads)
    if query_norm is not None:
        query = g.rms_norm(query, query_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if key_norm is not None:
        key = g.rms_norm(key, key_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    (batch, tokens), dtype = query.dims[:2], query.dtype
    total = total_length.item()
    slides = sliding_window_cache and not kept_capacity  # a kept cache has a row for every position
    if not slides and not context.assume.at_most(tokens, total):
        raise InvalidArgument(f"total_sequence_length is {total}; it must count the {tokens} new tokens too")
    filled = _filled(context, last_positions, counts, batch, tokens)
    is_written_out = not causal or context.outputs > 3  # the primitive is causal, and never stores its scores
    is_quantized = k_quant_type != "NONE" or v_quant_type != "NONE"
    if slides and is_written_out:
        raise Unimplemented("sliding_window_cache is 1; it is supported only with causal=1 and without output_qk")

    tables = {}
    if do_rotary:
        if cos is None or sin is None:
            raise InvalidArgument("do_rotary is 1; it needs cos_cache and sin_cache")
        if positions is None and (is_written_out or is_quantized or slides):
            positions = filled[:, None] + context.positions(tokens)
        elif positions is not None and counts is None and not context.assume.at_most(tokens + 1, total):
            positions = counted_from(context, positions[0, 0], tokens)  # in a first prompt, only the first counts
        if positions is None:
            tables = {"cos": cos, "sin": sin}
        else:
            query, key = (turned(context, x, cos, sin, positions, 2, bool(rotary_interleaved)) for x in (query, key))

    pasts = [past_key, past_value]
    past_type = kept_type or (None if past_key is None else past_key.dtype)
    cache_type = dtype
    if is_quantized:
        stored = quantized_type(past_type, kv_cache_bit_width)
        of_keys = CacheScale.of(context, "k", key_scale, k_quant_type, key, stored)
        of_values = CacheScale.of(context, "v", value_scale, v_quant_type, value, stored)
        query, key, value = of_keys.times(query), of_keys.levels(key), of_values.levels(value)
        pasts = [None if past is None else of_keys.from_past(past) for past in pasts]
        cache_type = of_keys.dtype
    elif past_type not in (None, dtype):
        raise InvalidArgument(f"past_key is {past_type} and query is {dtype}; such a cache needs a k_quant_type")

    sliding = SlidingCache.of(context, past_key, local_window_size, filled, last_positions) if slides else None
    if kept_capacity:
        named = zip(kept_names, (key, value))
        caches = [_kept(context, name, new, total, kept_capacity, cache_type) for name, new in named]
    else:
        rows = sliding.capacity + tokens if sliding else total
        caches = [_with_room(context, past, new, rows, cache_type) for past, new in zip(pasts, (key, value))]
    capacity = caches[0].dims[2]
    if sliding:
        filled = filled - sliding.evicted_before
        bias = None if bias is None else sliding.staged_bias(bias, capacity)
    else:
        context.limit_indices(last_positions, capacity, count_from_end=True)  # an empty sequence has -1

    if sinks is None and smooth_softmax == 1:
        sinks = context.graph.constant(np.zeros(num_heads))
    options: dict[str, Any] = {
        "mask": None if bias is None else as_mask(context, bias, [batch, num_heads, tokens, capacity]),
        "sinks": sinks,
        "scale": scale or query.dims[3] ** -0.5,
        "window": None if local_window_size < 0 else local_window_size,
        "soft_cap": softcap if softcap > 0 else None,
    }
    result, *presents = g.cached_attention(
        query, key, value, caches[0], caches[1], filled, **tables, **options, interleaved=bool(rotary_interleaved)
    )
    for name, cache in zip(kept_names, presents):
        context.graph.assign(name, cache)
    shown = []
    if is_written_out:
        keys, values = (cache.astype(query.dtype) for cache in presents)
        last_seen = filled[:, None] + context.positions(tokens) if causal else last_positions.reshape([batch, 1])
        result, scores, weights = _written_out(context, query, keys, values, last_seen, **options)
        shown = [(weights if qk_output == AFTER_SOFTMAX else scores)[..., :total].astype(dtype)]
    if sliding:
        presents = [sliding.as_present(cache) for cache in presents]
    if is_quantized:
        result = of_values.times(result).astype(dtype)
        presents = [of_keys.as_present(cache) for cache in presents]
    return [result.reshape([batch, tokens, num_heads * result.dims[3]]), *presents, *shown]


def _written_out(
    context: Context, query: Value, keys: Value, values: Value, last_seen: Value, mask: Value | None,
    sinks: Value | None, scale: float, window: int | None, soft_cap: float | None,
) -> tuple[Value, Value, Value]:  # fmt: skip
    """The attention's result, its scores and its weights. `last_seen` is the last position that each token sees."""
    batch, tokens, heads, size = query.dims
    _, key_heads, capacity, _ = keys.dims
    grouped = query.transpose([0, 2, 1, 3]).reshape([batch, key_heads, heads // key_heads * tokens, size])
    scores = (grouped @ keys.transpose([0, 1, 3, 2])).reshape([batch, heads, tokens, capacity]) * scale
    if soft_cap is not None:
        scores = g.elementwise(lambda score: e.tanh(score / soft_cap) * soft_cap, scores)
    if mask is not None:
        scores = scores + mask
    ages = last_seen[:, None, :, None] - context.positions(capacity)
    is_seen = ages >= 0 if window is None else (ages >= 0) & (ages < window)
    seen = g.where(is_seen, scores, -math.inf)
    if sinks is not None:
        seen = g.concat([seen, g.broadcast(sinks.astype(seen.dtype)[:, None, None], [batch, heads, tokens, 1])], 3)
    weights = g.softmax(seen)[..., :capacity]
    is_filled = context.positions(capacity)[:, None] <= last_seen[:, -1:, None, None]  # later rows may hold NaN
    sums = weights.reshape([*grouped.dims[:3], capacity]) @ g.where(is_filled, values, 0)
    result = sums.reshape([batch, heads, tokens, values.dims[3]]).transpose([0, 2, 1, 3])
    return result, g.where(is_seen, scores, 0), weights


def _heads(
    context: Context, query: Value, key: Value | None, value: Value | None, heads: int, key_heads: int
) -> tuple[Value, Value, Value]:
    """The three inputs as (batch, tokens, heads, size). Without a key and a value, query holds all three."""
    check_int("kv_num_heads", key_heads, 1)
    if key is None and value is None:
        joined = split_heads(context, query, heads + 2 * key_heads)
        return joined[:, :, :heads], joined[:, :, heads:-key_heads], joined[:, :, -key_heads:]
    if key is None or value is None:
        raise InvalidArgument("only one of key and value is given; it needs both or neither")
    context.assume.match(query.dims[:2], key.dims[:2])
    context.assume.match(query.dims[:2], value.dims[:2])
    keys, values = (split_heads(context, x, key_heads) for x in (key, value))
    return split_heads(context, query, heads), keys, values


def _filled(context: Context, last_positions: Value, counts: Value | None, batch: Size, tokens: Size) -> Value:
    """How many tokens each cache held before. A padded first prompt has fewer than `tokens`, and starts at 0."""
    key = "filled", last_positions, counts, tokens  # all the layers of a model have the same
    if key not in context.shared:
        context.assume.equal(last_positions.size, batch)
        count = g.fill(context.graph, [1], tokens, "s32") if counts is None else counts
        context.assume.broadcast(count.dims, [batch])
        last = last_positions.reshape([batch])
        context.shared[key] = g.elementwise(
            lambda last, count: e.maximum(last + 1 - count, 0), last, count, dtype="s32"
        )
    return context.shared[key]


def _kept(context: Context, name: str, new: Value, total: Size, capacity: int, dtype: str) -> Value:
    """The state that holds the keys or the values, of which `new` has those of the new tokens."""
    if not context.assume.at_most(total, capacity):
        raise InvalidArgument(f"there are {total} tokens in all; the cache has room for {capacity}")
    batch, _, heads, size = new.dims
    return context.graph.state(name, [context.assume.fixed(batch), heads, capacity, size], dtype)


def _with_room(context: Context, past: Value | None, new: Value, total: Size, dtype: str) -> Value:
    """The past keys or values, followed by as many zeros as `total` tokens need."""
    batch, tokens, heads, size = new.dims
    held = 0 if past is None else past.dims[2]
    if past is not None:
        context.assume.match([*past.dims[:2], past.dims[3]], [batch, heads, size])
        if not context.assume.equal(total, held + tokens):
            if context.assume.at_most(total, held):
                return past
            if not context.assume.at_most(total, held + tokens):
                raise InvalidArgument(f"there are {total} tokens in all, but only {held} past and {tokens} new ones")
    zeros = g.fill(context.graph, [batch, heads, total - held, size], 0, dtype)
    return zeros if past is None or held == 0 else g.concat([past, zeros], 2)
