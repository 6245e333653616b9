"""Random numbers from Philox4x32-10."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays, evaluate
from primlib.dtypes import DTYPES
from primlib.primitives.random import KEY_STEPS, MULTIPLIERS, ROUNDS, Random, box_muller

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


def block_words(blocks: np.ndarray, state: np.ndarray, dtype: str, sequence: int) -> np.ndarray:
    """Return the four words of each of these blocks of `Random`, for a state of the type `dtype`."""
    seed, step = (int(number) % 2 ** DTYPES[dtype].bits for number in state)
    counters = np.stack(np.broadcast_arrays(blocks & _WORD, blocks >> 32, step & _WORD, step >> 32), 1)
    return philox(counters, (seed & _WORD, (seed >> 32) + sequence))


def uniform(op: Random, arrays: Arrays) -> Arrays:
    """Compute a `Random` of the uniform distribution."""
    return {"dst": _fractions(op, arrays["state"])[: op.dst.size].reshape(op.dst.dims)}


def draw(op: Random, arrays: Arrays) -> Arrays:
    seed, step = map(int, arrays["state"])
    dtype = DTYPES[op.state.dtype]
    next_step = dtype.lowest if step == dtype.highest else step + 1  # it wraps round, as an integer does
    values = normal(op, arrays) if op.distribution == "normal" else uniform(op, arrays)
    return values | {"next_state": np.array([seed, next_step], np.int64)}


def normal(op: Random, arrays: Arrays) -> Arrays:
    """Compute a `Random` of the normal distribution."""
    pairs = _fractions(op, arrays["state"]).reshape(-1, 2)
    values = evaluate(box_muller, {"u": pairs[:, :1], "v": pairs[:, 1:], "is_second": np.arange(2)})
    return {"dst": values.ravel()[: op.dst.size].reshape(op.dst.dims)}


def _fractions(op: Random, state: np.ndarray) -> np.ndarray:
    """Return the uniform numbers of all the blocks that dst needs."""
    blocks = np.arange((op.dst.size + 3) // 4, dtype=np.int64)
    words = block_words(blocks, state, op.state.dtype, op.sequence).ravel()
    return (words >> (32 - op.used_bits)) / 2**op.used_bits


REFERENCES = {Random: draw}
