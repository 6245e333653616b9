"""Attention, with the whole matrix of scores."""

from __future__ import annotations

import numpy as np

from primlib.cpu.elementwise import Arrays, evaluate
from primlib.primitives.attention import Attention


def forward(op: Attention, arrays: Arrays) -> Arrays:
    heads = np.ix_(*(np.arange(size) // shared for size, shared in zip(op.query.dims, op.sharing)))
    key, value = arrays["key"][heads], arrays["value"][heads]
    scores = evaluate(op.score, {**arrays, "product": arrays["query"] @ key.swapaxes(-1, -2)})
    if op.causal:
        scores = np.where(np.tri(scores.shape[-2], scores.shape[-1], op.first_visible - 1, dtype=bool), scores, -np.inf)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    return {"dst": np.where(total == 0, 0, weights @ value / total)}
