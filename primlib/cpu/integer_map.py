"""A formula of integers. NumPy's int64 wraps around, and gives 0 for a divisor of 0."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import OPERATIONS, Arrays, evaluate_with
from primlib.dtypes import DTYPES
from primlib.primitives.integer_map import IntegerMap


def _truncated_quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


_INTEGER_OPERATIONS = OPERATIONS | {
    "floor_div": np.floor_divide,
    "trunc_div": _truncated_quotient,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}


def integer_map(op: IntegerMap, arrays: Arrays) -> Arrays:
    result = evaluate_with(_INTEGER_OPERATIONS, np.int64, op.formula, arrays)  # type: ignore[arg-type]
    return {"dst": result.astype(DTYPES[op.dst.dtype].numpy)}


REFERENCES = {IntegerMap: integer_map}
