"""Input values. They are mostly small integers, whose sums are exact in any order, so no tolerance hides a fault."""

from __future__ import annotations

import numpy as np

from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc

Arrays = dict[str, np.ndarray]

# The binary digits of the integers that survive a store.
DIGITS = {"f64": 24, "f32": 24, "f16": 11, "bf16": 8, "f8_e4m3": 4, "f8_e5m2": 3}
DIGITS |= {"s32": 24, "s8": 7, "u8": 8, "s4": 3, "u4": 4}
SCALES = (1 / 2, 2, 4)


def integers(rng: np.random.Generator, desc: MemoryDesc, low: int, high: int) -> np.ndarray:
    """From `low` to `high`, as far as the type reaches."""
    dtype = DTYPES[desc.dtype]
    return rng.integers(max(low, dtype.lowest), min(high, dtype.highest) + 1, desc.dims, np.int32)  # type: ignore[call-overload]


def nonzero_integers(rng: np.random.Generator, desc: MemoryDesc, limit: int) -> np.ndarray:
    values = integers(rng, desc, 1 - limit, limit)
    return values + (values == 0) if DTYPES[desc.dtype].lowest == 0 else values - (values <= 0)


def factors(
    rng: np.random.Generator, data: MemoryDesc, weights: MemoryDesc, output: MemoryDesc, terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """Operands for sums of `terms` products. `data` is sparse enough for the output's type to hold the sums."""
    limit = 32 if DIGITS[data.dtype] == DIGITS[weights.dtype] == DIGITS[output.dtype] == 24 else 4
    safe_terms = 2 ** DIGITS[output.dtype] / limit**2 * (1 if DTYPES[output.dtype].is_float else 3)
    values = nonzero_integers(rng, data, limit)
    safe_terms = max(safe_terms, 2)  # 8-bit floats round even a short sum, but all engines round it alike
    if safe_terms < terms:
        values *= rng.random(data.dims, np.float32) < safe_terms / terms
    values.flat[:1] = limit
    return values, nonzero_integers(rng, weights, limit)


def quantization(rng: np.random.Generator, argument: str, desc: MemoryDesc) -> np.ndarray:
    """Scales are powers of two and zero points are small, so that sums stay exact. A single value is never neutral."""
    if argument.endswith("_scales"):
        return rng.choice(np.array(SCALES, np.float32), desc.dims)
    return integers(rng, desc, -2, 2) if desc.size > 1 else np.full(desc.dims, 2)
