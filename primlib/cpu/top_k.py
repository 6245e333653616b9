"""Top-k, by sorting."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.top_k import TopK


def top_k(op: TopK, arrays: Arrays) -> Arrays:
    src = arrays["src"]
    if op.largest:  # sorted backwards and read backwards, so that equal elements keep their order
        last = src.shape[op.axis] - 1
        order = last - np.flip(np.argsort(np.flip(src, op.axis), op.axis, kind="stable"), op.axis)
    else:
        order = np.argsort(src, op.axis, kind="stable")
    indices = order.take(np.arange(op.taken), op.axis)
    return {"dst": np.take_along_axis(src, indices, op.axis), "indices": indices}


REFERENCES = {TopK: top_k}
