"""Padding, cropping, dilation and flips."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.dtypes import convert
from primlib.primitives.pad import Pad


def pad(op: Pad, arrays: Arrays) -> Arrays:
    src = np.flip(arrays["src"], tuple(op.flip))
    kept = []  # for each dim: which positions of src are not cropped
    targets = []  # and where those land in dst
    for size, gap, (before, _), dst_size in zip(src.shape, op.interior, op.padding, op.dst.dims):
        places = before + np.arange(size) * (gap + 1)
        is_inside = (places >= 0) & (places < dst_size)
        kept.append(is_inside)
        targets.append(places[is_inside])
    value = np.array(op.value)
    dst = np.full(op.dst.dims, convert(value, "s64") if src.dtype == np.int64 else value)
    dst[np.ix_(*targets)] = src[np.ix_(*kept)]
    return {"dst": dst}


REFERENCES = {Pad: pad}
