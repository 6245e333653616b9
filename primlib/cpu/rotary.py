"""Rotary position embedding."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.rotary import Rotary


def rotary(op: Rotary, arrays: Arrays) -> Arrays:
    src, cos, sin = arrays["src"], arrays["cos"], arrays["sin"]
    is_valid = np.array(True)
    if op.positions is not None:
        positions = arrays["positions"]
        in_tables = (positions >= 0) & (positions < len(cos))
        rows = np.where(in_tables, positions, len(cos)).astype(np.intp)  # an added row stands in for all the others
        cos = np.insert(cos, len(cos), 0, axis=0)[rows]
        sin = np.insert(sin, len(sin), 0, axis=0)[rows]
        is_valid = in_tables[..., None]

    if op.interleaved:
        first, second = slice(0, 2 * op.pairs, 2), slice(1, 2 * op.pairs, 2)
    else:
        first, second = slice(0, op.pairs), slice(op.pairs, 2 * op.pairs)
    a, b = src[..., first], src[..., second]
    dst = src.copy()
    dst[..., first] = np.where(is_valid, a * cos - b * sin, 0)
    dst[..., second] = np.where(is_valid, b * cos + a * sin, 0)
    return {"dst": dst}


REFERENCES = {Rotary: rotary}
