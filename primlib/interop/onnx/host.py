"""Nodes whose inputs are all known before the run. ONNX's own evaluator computes them, with all 64 bits of a shape."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument
from primlib.interop.onnx.operators.table import MAX_TABLE, check_table
from primlib.interop.onnx.reading import onnx
from primlib.interop.onnx.size_arrays import SMALL_TENSOR
from primlib.runtime import extras

_GROWING = ("Expand", "OneHot", "Pad", "Tile")  # the values of their inputs decide the size of their result


def evaluate(node: Any, opset: int, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """The node's outputs. One that might be huge is refused before it is computed."""
    evaluator = extras.load("onnx.reference", extra="onnx").ReferenceEvaluator
    largest_broadcast = math.prod(inputs[name].size + 1 for name in node.input if name)
    if node.op_type in _GROWING or largest_broadcast > MAX_TABLE:
        check_table(_result_dims(node, opset, inputs))
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in evaluator(node, opsets={"": opset}).run(None, inputs)]
    except Exception as error:  # it raises many kinds
        raise InvalidArgument(f"its constant inputs do not fit it: {error}") from None


def _result_dims(node: Any, opset: int, inputs: Mapping[str, np.ndarray]) -> list[int]:
    """The dims of the node's first output, as ONNX's shape inference gives them."""
    helper = onnx.helper
    schema = onnx.defs.get_schema(node.op_type, opset)
    element_type = helper.np_dtype_to_tensor_dtype
    types = {name: helper.make_tensor_type_proto(element_type(x.dtype), x.shape) for name, x in inputs.items()}
    small = {name: onnx.numpy_helper.from_array(x) for name, x in inputs.items() if x.size <= SMALL_TENSOR}
    try:
        results = onnx.shape_inference.infer_node_outputs(schema, node, types, small)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise InvalidArgument(f"its constant inputs do not fit it: {error}") from None
    return [dim.dim_value for dim in results.get(node.output[0], onnx.TypeProto()).tensor_type.shape.dim]
