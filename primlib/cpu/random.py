"""Uniform random numbers from Philox4x32-10."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.random import BITS, KEY_STEPS, MULTIPLIERS, ROUNDS, Random

_WORD = 2**32 - 1  # the mask of a word's bits


def philox(counters: np.ndarray, key: tuple[int, int]) -> np.ndarray:
    """Return four random words for each row of four words in `counters`."""
    a, b, c, d = counters.astype(np.uint64).T
    for number in range(ROUNDS):
        first_key = (key[0] + number * KEY_STEPS[0]) & _WORD
        second_key = (key[1] + number * KEY_STEPS[1]) & _WORD
        product_a = a * np.uint64(MULTIPLIERS[0])
        product_c = c * np.uint64(MULTIPLIERS[1])
        a = (product_c >> 32) ^ b ^ first_key
        b = product_c & _WORD
        c = (product_a >> 32) ^ d ^ second_key
        d = product_a & _WORD
    return np.stack([a, b, c, d], 1)


def uniform(op: Random, arrays: Arrays) -> Arrays:
    seed, step = map(int, arrays["state"])
    blocks = np.arange((op.dst.size + 3) // 4, dtype=np.int64)
    counters = np.stack(np.broadcast_arrays(blocks & _WORD, blocks >> 32, step & _WORD, 0), 1)
    words = philox(counters, (seed & _WORD, op.sequence)).ravel()[: op.dst.size]
    bits = BITS[op.dst.dtype]
    values = (words >> (32 - bits)) / 2**bits
    next_step = -(2**31) if step == 2**31 - 1 else step + 1  # it wraps round, as an s32 does
    return {"dst": values.reshape(op.dst.dims), "next_state": np.array([seed, next_step], np.float64)}


REFERENCES = {Random: uniform}
