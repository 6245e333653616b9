"""Input values. They are mostly small integers, whose sums are exact in any order, so no tolerance hides a fault."""

from __future__ import annotations

import math

import numpy as np

from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc

Arrays = dict[str, np.ndarray]  # by argument name

# Each type holds every integer of this many bits exactly. Kernels sum in f32, so no type counts for more than 24.
EXACT_BITS = {"f64": 24, "f32": 24, "f16": 11, "bf16": 8, "f8_e4m3": 4, "f8_e5m2": 3, "f4_e2m1": 2, "e8m0": 1}
EXACT_BITS |= {"s64": 24, "s32": 24, "s8": 7, "u8": 8, "s4": 3, "u4": 4}
SCALES = (1 / 2, 2, 4)


def is_wide(desc: MemoryDesc) -> bool:
    """Whether the tensor's type holds every integer that f32 holds."""
    return EXACT_BITS[desc.dtype] == EXACT_BITS["f32"]


def integers(rng: np.random.Generator, desc: MemoryDesc, low: int, high: int) -> np.ndarray:
    """Draw integers from `low` to `high` inclusive, as far as the tensor's type reaches."""
    dtype = DTYPES[desc.dtype]
    return rng.integers(max(low, math.ceil(dtype.lowest)), min(high, int(dtype.highest)) + 1, desc.dims, np.int32)


def nonzero_integers(rng: np.random.Generator, desc: MemoryDesc, limit: int) -> np.ndarray:
    """Draw integers other than 0, of a magnitude up to `limit`."""
    values = integers(rng, desc, 1 - limit, limit)
    if DTYPES[desc.dtype].lowest >= 0:
        return np.maximum(values, 1)
    return np.where(values <= 0, values - 1, values)


def factors(
    rng: np.random.Generator, data: MemoryDesc, weights: MemoryDesc, output: MemoryDesc, terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the two operands of sums of `terms` products. `data` gets enough zeros that the output holds the sums."""
    limit = 32 if all(map(is_wide, (data, weights, output))) else 4
    safe_terms = 2 ** EXACT_BITS[output.dtype] / limit**2
    if not DTYPES[output.dtype].is_float:
        safe_terms *= 3  # the rare sum that is too large saturates, which is exact too
    safe_terms = max(safe_terms, 2)  # 8-bit floats round even a short sum, but all engines round it alike
    values = nonzero_integers(rng, data, limit)
    if safe_terms < terms:
        values *= rng.random(data.dims, np.float32) < safe_terms / terms
    values.flat[:1] = limit
    return values, nonzero_integers(rng, weights, limit)


def thinned(rng: np.random.Generator, values: np.ndarray, entries: int) -> np.ndarray:
    """Return the values with 0 in all but so many places, which are drawn at random."""
    is_kept = rng.permutation(values.size).reshape(values.shape) < entries
    return values * is_kept


def quantization(rng: np.random.Generator, argument: str, desc: MemoryDesc) -> np.ndarray:
    """Draw scales that are powers of two, or zero points that are small, so that sums stay exact.

    A single value is never the neutral one, which would hide a kernel that ignores it.
    """
    if argument.endswith("_scales"):
        return rng.choice(np.array(SCALES, np.float32), desc.dims)
    if desc.size > 1:
        return integers(rng, desc, -2, 2)
    return np.full(desc.dims, 2)
