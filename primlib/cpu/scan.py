"""The cumulative sum."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.dtypes import DTYPES
from primlib.primitives.scan import CumulativeSum


def cumulative_sum(op: CumulativeSum, arrays: Arrays) -> Arrays:
    terms = np.moveaxis(arrays["src"], op.axis, 0)
    if op.has_integers:
        terms = terms.astype(np.int64)
    if op.reverse:
        terms = terms[::-1]
    sums = terms.cumsum(0)
    if op.exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    if op.reverse:
        sums = sums[::-1]
    if op.has_integers:
        sums = sums.astype(DTYPES[op.dst.dtype].numpy).astype(np.int64)  # this wraps around
    return {"dst": np.moveaxis(sums, 0, op.axis)}


REFERENCES = {CumulativeSum: cumulative_sum}
