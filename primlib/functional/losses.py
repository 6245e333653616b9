"""Losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.errors import InvalidArgument
from primlib.functional.call import ArrayCall, with_dims
from primlib.functional.tensors import Tensor, naming
from primlib.primitives.axis import check_axis, with_size
from primlib.primitives.cross_entropy import CrossEntropyForward
from primlib.runtime.arrays import as_array, is_opencl_array
from primlib.runtime.memory import Memory


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor | None = None, axis: int = 1, **options: Any) -> Any:
    """Run `CrossEntropyForward`. The labels lack `axis`. The result has their dims, or one element if it is reduced."""
    if not isinstance(labels, Memory) and not is_opencl_array(labels):
        labels = _labels_in_s64(labels)
    call = ArrayCall(CrossEntropyForward, options, optional=("weights",), src=logits, labels=labels, weights=weights)
    dims = call.descs["src"].dims
    axis = check_axis(axis, call.descs["src"])
    needed = dims[:axis] + dims[axis + 1 :] or (1,)
    if call.descs["labels"].dims != needed:
        given = call.descs["labels"].dims
        raise InvalidArgument(f"labels has dims {given}; logits {dims} with axis {axis} need {needed}")
    call.inputs["labels"] = with_dims(call.inputs["labels"], with_size(dims, axis, 1))
    loss = call.execute(axis=axis)["dst"]
    loss.wait()
    return call.result(with_dims(loss, needed if options.get("reduction") == "none" else (1,)))


def _labels_in_s64(tensor: Any) -> np.ndarray:
    with naming("labels"):
        labels = np.atleast_1d(as_array(tensor))
    if labels.size and not np.can_cast(labels.dtype, np.int64):
        raise InvalidArgument(f"labels has dtype {labels.dtype}; it must hold integers that fit int64")
    return labels.astype(np.int64)
