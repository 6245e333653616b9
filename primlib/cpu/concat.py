"""Concatenation."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.dtypes import convert
from primlib.primitives.concat import Concat


def concat(op: Concat, arrays: Arrays) -> Arrays:
    parts = [arrays[name] for name in op.sources]
    if op.dst.dtype == "s64":  # or one float among them would turn them all into floats
        parts = [convert(part, "s64") for part in parts]
    return {"dst": np.concatenate(parts, op.axis)}


REFERENCES = {Concat: concat}
