"""Input values. They are mostly small integers, whose sums are exact in any order, so no tolerance hides a fault."""

from __future__ import annotations

import numpy as np

from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc

Arrays = dict[str, np.ndarray]

DIGITS = {"f32": 24, "f16": 11, "bf16": 8, "s32": 24, "s8": 7, "u8": 8}  # of the integers that survive a store


def integers(rng: np.random.Generator, desc: MemoryDesc, low: int, high: int) -> np.ndarray:
    """From `low` to `high`, as far as the type reaches."""
    dtype = DTYPES[desc.dtype]
    return rng.integers(max(low, dtype.lowest), min(high, dtype.highest) + 1, desc.dims, np.int32)  # type: ignore[call-overload]


def nonzero_integers(rng: np.random.Generator, desc: MemoryDesc, limit: int) -> np.ndarray:
    values = integers(rng, desc, 1 - limit, limit)
    return values + (values == 0) if desc.dtype == "u8" else values - (values <= 0)


def factors(
    rng: np.random.Generator, data: MemoryDesc, weights: MemoryDesc, output: MemoryDesc, terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """Operands for sums of `terms` products. `data` is sparse enough for the output's type to hold the sums."""
    limit = 32 if DIGITS[data.dtype] == DIGITS[weights.dtype] == DIGITS[output.dtype] == 24 else 4
    safe_terms = 2 ** DIGITS[output.dtype] / limit**2 * (1 if DTYPES[output.dtype].is_float else 3)
    values = nonzero_integers(rng, data, limit)
    if safe_terms < terms:
        values *= rng.random(data.dims, np.float32) < safe_terms / terms
    values.flat[:1] = limit
    return values, nonzero_integers(rng, weights, limit)
