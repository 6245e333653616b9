"""Concatenation."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.concat import Concat


def concat(op: Concat, arrays: Arrays) -> Arrays:
    return {"dst": np.concatenate([arrays[name] for name in op.sources], op.axis)}


REFERENCES = {Concat: concat}
