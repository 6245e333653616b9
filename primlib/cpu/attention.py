"""Attention, for one head of keys and a block of its queries at a time, so that the scores stay small."""

from __future__ import annotations

import math

import numpy as np

from primlib.cpu.elementwise import Arrays, evaluate
from primlib.primitives.attention import Attention

BLOCK = 2**18  # scores


def forward(op: Attention, arrays: Arrays) -> Arrays:
    dst, (*batch, queries, _), keys = np.empty(op.dst.dims), op.query.dims, op.key.dims[-2]
    mask = np.broadcast_to(arrays.get("mask", 0), (*batch, queries, keys))
    score, height = op.score, max(1, BLOCK // max(1, keys * math.prod(op.sharing)))
    for head in np.ndindex(op.key.dims[:-2]):
        users = [slice(index * count, (index + 1) * count) for index, count in zip(head, op.sharing)]
        for first in range(0, queries, height):
            block = (*users, slice(first, first + height))
            scores = evaluate(score, {"product": arrays["query"][block] @ arrays["key"][head].T, "mask": mask[block]})
            if op.causal:
                scores = np.where(np.tri(scores.shape[-2], keys, first + op.first_visible - 1, bool), scores, -np.inf)
            dst[block] = _blend(scores, arrays["value"][head])
    return {"dst": dst}


def _blend(scores: np.ndarray, value: np.ndarray) -> np.ndarray:
    """softmax(scores) @ value, or 0 for a query that sees no key."""
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    return np.where(total == 0, 0, weights @ value / total)
