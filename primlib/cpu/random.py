"""Philox4x32-10."""

from __future__ import annotations

import numpy as np

from primlib.cpu.elementwise import Arrays
from primlib.primitives.random import BITS, KEY_STEPS, MULTIPLIERS, ROUNDS, Random

_WORD = 2**32 - 1


def philox(counters: np.ndarray, key: tuple[int, int]) -> np.ndarray:
    """Four words for each row of four."""
    a, b, c, d = counters.astype(np.uint64).T
    for number in range(ROUNDS):
        first, second = (word + number * step & _WORD for word, step in zip(key, KEY_STEPS))
        p, q = a * np.uint64(MULTIPLIERS[0]), c * np.uint64(MULTIPLIERS[1])
        a, b, c, d = q >> 32 ^ b ^ first, q & _WORD, p >> 32 ^ d ^ second, p & _WORD
    return np.stack([a, b, c, d], 1)


def uniform(op: Random, arrays: Arrays) -> Arrays:
    (seed, step), bits = map(int, arrays["state"]), BITS[op.dst.dtype]
    blocks = np.arange((op.dst.size + 3) // 4, dtype=np.int64)
    counters = np.stack(np.broadcast_arrays(blocks & _WORD, blocks >> 32, step & _WORD, 0), 1)
    words = philox(counters, (seed & _WORD, op.sequence)).ravel()[: op.dst.size].reshape(op.dst.dims)
    next_step = (step + 1 + 2**31 & _WORD) - 2**31
    return {"dst": (words >> 32 - bits) / 2**bits, "next_state": np.array([seed, next_step], np.float64)}
