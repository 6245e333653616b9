"""Dynamic scales of dst."""

from __future__ import annotations

import numpy as np

from primlib.block_scales import block_element, block_scale
from primlib.cpu.arrays import evaluate
from primlib.dtypes import convert
from primlib.quant import Quant


def in_blocks(values: np.ndarray, quant: Quant, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the elements that stand for `values` in a dst of type `dtype`, still unrounded, and their scales."""
    assert quant.dynamic and quant.dtype
    largest = quant.largest_of_groups(abs(values))
    scales = convert(evaluate(block_scale(quant.dynamic, dtype), {"largest": largest}), quant.dtype)
    return evaluate(block_element(dtype), {"value": values, "scale": quant.repeated(scales, values.shape)}), scales
