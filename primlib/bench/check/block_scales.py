"""Judging a dst with dynamic scales.

One rounding error can take a block's scale to the next value, and then every element of the block changes. So a scale
must be one that results within the tolerance could have, and the elements are judged by the scale that they got.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from primlib.attr import Attr
from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays
from primlib.bench.check.reference import reference
from primlib.block_scales import block_element
from primlib.cpu.arrays import evaluate
from primlib.cpu.block_scales import in_blocks
from primlib.dtypes import convert
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.reorder import Reorder


def wrong_in_blocks(op: Op, attr: Attr, inputs: Arrays, outputs: Arrays, tolerance: Tolerance) -> Arrays:
    """Return the flat indices of the wrong elements of dst and of its scales. `tolerance` is that of an f32 dst."""
    quant, dst = attr.scales["dst"], op.descs["dst"]
    plain_attr = replace(attr, scales={name: own for name, own in attr.scales.items() if name != "dst"})
    plain_attr = replace(plain_attr, rounding="nearest")
    plain_inputs = {name: array for name, array in inputs.items() if name != "rounding_state"}
    values = reference(op.with_tensors({"dst": MemoryDesc(dst.dims)}), plain_inputs, plain_attr)["dst"].astype(
        np.float64
    )
    error = tolerance.allowed(np.nan_to_num(values, posinf=0, neginf=0))
    scales = quant.repeated(outputs["dst_scales"], dst.dims)

    def scales_of(magnitudes: np.ndarray) -> np.ndarray:
        return in_blocks(np.maximum(magnitudes, 0), quant, dst.dtype)[1]

    def elements_of(results: np.ndarray) -> np.ndarray:
        elements = evaluate(block_element(dst.dtype), {"value": results, "scale": scales})
        if attr.rounding == "nearest":
            return convert(elements, dst.dtype)
        rounding = Reorder(MemoryDesc(dst.dims), MemoryDesc(dst.dims, dst.dtype))
        given = {"src": elements, "rounding_state": inputs["rounding_state"]}
        return reference(rounding, given, Attr(rounding=attr.rounding))["dst"]

    with np.errstate(all="ignore"):
        return {
            "dst": _outside(outputs["dst"], elements_of(values - error), elements_of(values + error), values == 0),
            "dst_scales": _outside(
                outputs["dst_scales"], scales_of(abs(values) - error), scales_of(abs(values) + error)
            ),
        }


def _outside(got: np.ndarray, low: np.ndarray, high: np.ndarray, may_be_zero: np.ndarray | bool = False) -> np.ndarray:
    got, low, high = (array.astype(np.float32) for array in (got, low, high))
    is_within = (low <= got) & (got <= high)
    return np.flatnonzero(~(is_within | (np.isnan(got) & np.isnan(low)) | (may_be_zero & (got == 0))))
