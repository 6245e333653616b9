"""ONNX's element types. A program stores int64 as s32, and bool as u8."""

from __future__ import annotations

import numpy as np

from primlib.errors import Unimplemented
from primlib.interop.onnx.reading import onnx

_NAMES = {"FLOAT": "f32", "FLOAT16": "f16", "BFLOAT16": "bf16", "DOUBLE": "f64"}
_NAMES |= {"INT64": "s32", "INT32": "s32", "INT8": "s8", "UINT8": "u8", "BOOL": "u8"}
TYPES = {getattr(onnx.TensorProto, name): dtype for name, dtype in _NAMES.items()}
BOOL = onnx.TensorProto.BOOL


def type_name(element_type: int) -> str:
    known = element_type in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def stored_as(element_type: int) -> str:
    if element_type not in TYPES:
        raise Unimplemented(f"the type {type_name(element_type)} is not supported")
    return TYPES[element_type]


def storage_of(array: np.ndarray) -> str:
    return stored_as(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


def numpy_type(element_type: int) -> np.dtype:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
