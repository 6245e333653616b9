"""Attention over a cache, for one token at a time."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays, evaluate
from primlib.cpu.attention import softmax_or_zeros
from primlib.dtypes import convert
from primlib.primitives.cached_attention import CachedAttention


def cached_attention(op: CachedAttention, arrays: Arrays) -> Arrays:
    batch, tokens, heads, depth = op.query.dims
    _, key_heads, capacity, columns = op.value_cache.dims
    keys, values = arrays["key_cache"].copy(), arrays["value_cache"].copy()
    mask = np.broadcast_to(arrays.get("mask", 0), (batch, heads, tokens, capacity))
    sinks = arrays.get("sinks", np.full(heads, -np.inf))
    score = op.score
    dst = np.zeros(op.dst.dims)
    for sequence, token in np.ndindex(batch, tokens):
        position = int(arrays["lengths"][sequence]) + token
        if not 0 <= position < capacity:
            continue
        key = _turned(op, arrays, arrays["key"][sequence, token], position)
        keys[sequence, :, position] = convert(key, op.key_cache.dtype)
        values[sequence, :, position] = convert(arrays["value"][sequence, token], op.value_cache.dtype)

        first = 0 if op.window is None else max(0, position + 1 - op.window)
        seen, count = slice(first, position + 1), position + 1 - first
        query = _turned(op, arrays, arrays["query"][sequence, token], position)
        products = query.reshape(key_heads, op.sharing, depth) @ keys[sequence, :, seen].swapaxes(1, 2)
        scores = evaluate(score, {"product": products.reshape(heads, count), "mask": mask[sequence, :, token, seen]})
        weights = softmax_or_zeros(np.column_stack([scores, sinks]))[:, :count]
        sums = weights.reshape(key_heads, op.sharing, count) @ values[sequence, :, seen]
        dst[sequence, token] = sums.reshape(heads, columns)
    return {"dst": dst, "next_key_cache": keys, "next_value_cache": values}


def _turned(op: CachedAttention, arrays: Arrays, rows: np.ndarray, position: int) -> np.ndarray:
    """Return one token's queries or keys, which have a row for each head, after the rotary embedding."""
    if not op.pairs:
        return rows
    pair = np.arange(op.pairs)
    first, second = (2 * pair, 2 * pair + 1) if op.interleaved else (pair, op.pairs + pair)
    cos, sin = arrays["cos"][position], arrays["sin"][position]
    turned = rows.copy()
    turned[:, first] = rows[:, first] * cos - rows[:, second] * sin
    turned[:, second] = rows[:, second] * cos + rows[:, first] * sin
    return turned


REFERENCES = {CachedAttention: cached_attention}
