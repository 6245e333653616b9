"""Attention, for one head of keys and a block of its queries at a time, so that the scores stay small."""

from __future__ import annotations

import math

import numpy as np

from primlib.cpu.arrays import Arrays, evaluate
from primlib.primitives.attention import Attention

BLOCK = 2**18  # the most scores that are held at once, unless a single query has more


def forward(op: Attention, arrays: Arrays) -> Arrays:
    *batch, queries, _ = op.query.dims
    keys = op.key.dims[-2]
    mask = np.broadcast_to(arrays.get("mask", 0), (*batch, queries, keys))
    score = op.score
    queries_in_block = max(1, BLOCK // max(1, keys * math.prod(op.sharing)))
    dst = np.empty(op.dst.dims)
    for key_head in np.ndindex(op.key.dims[:-2]):
        query_heads = [slice(index * count, (index + 1) * count) for index, count in zip(key_head, op.sharing)]
        for first in range(0, queries, queries_in_block):
            block = (*query_heads, slice(first, first + queries_in_block))
            products = arrays["query"][block] @ arrays["key"][key_head].T
            scores = evaluate(score, {"product": products, "mask": mask[block]})
            if op.causal:
                is_visible = np.tri(scores.shape[-2], keys, first + op.first_visible - 1, bool)
                scores = np.where(is_visible, scores, -np.inf)
            dst[block] = _weighted_values(scores, arrays["value"][key_head])
    return {"dst": dst}


def _weighted_values(scores: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return softmax(scores) @ value, or 0 for a query that sees no key."""
    maximum = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(maximum == -np.inf, 0, maximum))
    total = weights.sum(-1, keepdims=True)
    return np.where(total == 0, 0, weights @ value / total)


REFERENCES = {Attention: forward}
