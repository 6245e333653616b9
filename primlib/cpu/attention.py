"""Attention and its gradient, for one head of keys and a block of its queries at a time, so the scores stay small."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from primlib.cpu.arrays import Arrays, evaluate
from primlib.cpu.random import block_words
from primlib.primitives.attention import Attention, AttentionBackward, AttentionOp

BLOCK = 2**18  # the most scores that are held at once, unless a single query has more


def forward(op: Attention, arrays: Arrays) -> Arrays:
    dst = np.empty(op.dst.dims)
    for key_head, block in _blocks(op):
        weights = softmax_or_zeros(_scores(op, arrays, key_head, block))
        sees_no_key = ~weights.any(-1, keepdims=True)
        kept_weights = weights * _dropout_factors(op, arrays, block)
        dst[block] = np.where(sees_no_key, 0, kept_weights @ arrays["value"][key_head])
    return {"dst": dst}


def backward(op: AttentionBackward, arrays: Arrays) -> Arrays:
    assert op.scale is not None
    results = {output.name: np.zeros(op.descs[output.name].dims) for output in op.outputs}
    for key_head, block in _blocks(op):
        weights = softmax_or_zeros(_scores(op, arrays, key_head, block))
        factors = _dropout_factors(op, arrays, block)
        diff_dst = arrays["diff_dst"][block]
        diff_weights = diff_dst @ arrays["value"][key_head].T * factors
        # This is the sum of weights * diff_weights over the keys.
        mean_diff = (diff_dst * arrays["dst"][block]).sum(-1, keepdims=True)
        diff_scores = weights * (diff_weights - mean_diff)

        queries = (list(range(weights.ndim - 1)),) * 2  # the axes that a key's gradient sums over
        results["diff_query"][block] = op.scale * diff_scores @ arrays["key"][key_head]
        results["diff_key"][key_head] += op.scale * np.tensordot(diff_scores, arrays["query"][block], queries)
        results["diff_value"][key_head] += np.tensordot(weights * factors, diff_dst, queries)
        if op.diff_mask is not None:
            results["diff_mask"][block] = diff_scores
    return results


def _blocks(op: AttentionOp) -> Iterator[tuple[Any, Any]]:
    """Yield the index of each head of keys, with that of each block of the queries that attend to it."""
    queries_in_block = max(1, BLOCK // max(1, op.key.dims[-2] * math.prod(op.sharing)))
    for key_head in np.ndindex(op.key.dims[:-2]):
        query_heads = [slice(index * count, (index + 1) * count) for index, count in zip(key_head, op.sharing)]
        for first in range(0, op.query.dims[-2], queries_in_block):
            yield key_head, (*query_heads, slice(first, first + queries_in_block))


def _scores(op: AttentionOp, arrays: Arrays, key_head: Any, block: Any) -> np.ndarray:
    mask = np.broadcast_to(arrays.get("mask", 0), op.score_dims)
    products = arrays["query"][block] @ arrays["key"][key_head].T
    scores = evaluate(op.score, {"product": products, "mask": mask[block]})
    if not op.causal:
        return scores
    is_visible = np.tri(scores.shape[-2], scores.shape[-1], block[-1].start + op.first_visible - 1, bool)
    return np.where(is_visible, scores, -np.inf)


def softmax_or_zeros(scores: np.ndarray) -> np.ndarray:
    """Return the softmax over the keys, or zeros for a query that sees no key."""
    maximum = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(maximum == -np.inf, 0, maximum))
    total = weights.sum(-1, keepdims=True)
    return np.where(total == 0, 0, weights / total)


def _dropout_factors(op: AttentionOp, arrays: Arrays, block: Any) -> np.ndarray | float:
    """Return what dropout multiplies each weight of the block by."""
    if not op.dropout:
        return 1.0
    *query_dims, keys = op.score_dims
    rows = np.arange(math.prod(query_dims)).reshape(query_dims)[block]
    numbers = (rows[..., None] * keys + np.arange(keys)).ravel()
    blocks = block_words(numbers // 4, arrays["state"], op.descs["state"].dtype, op.sequence)
    words = blocks[np.arange(numbers.size), numbers % 4]
    uniform = (words >> 8).reshape(*rows.shape, keys) / 2**24
    return np.where(uniform >= op.dropout, op.kept_factor, 0.0)


REFERENCES = {Attention: forward, AttentionBackward: backward}
