"""ONNX's element types, as NumPy's, and how a program stores them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented
from primlib.interop.onnx.header import converted
from primlib.interop.onnx.reading import onnx

_STORAGE = {
    "FLOAT": "f32",
    "FLOAT16": "f16",
    "BFLOAT16": "bf16",
    "DOUBLE": "f64",
    "INT64": "s64",
    "INT32": "s32",
    "UINT32": "s64",
    "INT16": "s32",
    "UINT16": "s32",
    "INT8": "s8",
    "UINT8": "u8",
    "BOOL": "u8",
    "UINT64": "s64",  # see operators/unsigned.py
    "INT4": "s8",
    "UINT4": "u8",
    "INT2": "s8",
    "UINT2": "u8",
    "FLOAT8E4M3FN": "f8_e4m3",
    "FLOAT8E5M2": "f8_e5m2",
    "FLOAT8E4M3FNUZ": "f16",
    "FLOAT8E5M2FNUZ": "bf16",
    "FLOAT8E8M0": "f32",
    "FLOAT6E2M3": "f16",
    "FLOAT6E3M2": "f16",
    "FLOAT4E2M1": "f16",
}
TYPES = {getattr(onnx.TensorProto, name): dtype for name, dtype in _STORAGE.items() if hasattr(onnx.TensorProto, name)}
# An output whose type no input decides gets the first of these that its schema allows.
_DEFAULTS: dict[str, np.dtype] = {"float": np.dtype("f4"), "int64": np.dtype("i8"), "bool": np.dtype(bool)}
_DEFAULTS |= {"int32": np.dtype("i4"), "uint8": np.dtype("u1")}


def type_name(element_type: int) -> str:
    known = element_type in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def numpy_type(element_type: int) -> np.dtype:
    if element_type not in TYPES:
        raise Unimplemented(f"the type {type_name(element_type)} is not supported")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))


@functools.cache
def storage_of(dtype: np.dtype) -> str:
    """The type that a program stores `dtype` in."""
    element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    numpy_type(element_type)  # which refuses an unsupported one
    return TYPES[element_type]


def stored_type(dtype: np.dtype) -> np.dtype:
    """`storage_of`, as NumPy's type."""
    return DTYPES[storage_of(dtype)].numpy


def is_integer(dtype: np.dtype) -> bool:
    """Whether the type holds whole numbers, as bool does."""
    return not DTYPES[storage_of(dtype)].is_float


def is_narrow_float(dtype: np.dtype) -> bool:
    return dtype.itemsize == 1 and not is_integer(dtype)


def bits_of(dtype: np.dtype) -> int:
    if dtype.kind != "V":
        return 8 * dtype.itemsize
    return ml_dtypes.iinfo(dtype).bits if is_integer(dtype) else ml_dtypes.finfo(dtype).bits


def as_stored(array: np.ndarray) -> np.ndarray:
    """The array in the type that a program stores it in."""
    return converted(array, stored_type(array.dtype))


def chosen_type(kind: str, attributes: Mapping[str, Any], inputs: Sequence[Any]) -> np.dtype | None:
    """The type of a node's result, if its attributes choose that."""
    if kind == "ConstantOfShape" and "value" in attributes:
        return numpy_type(attributes["value"].data_type)
    for name in "to", "dtype", "output_datatype", "output_dtype":
        if attributes.get(name):
            return numpy_type(attributes[name])
    if kind == "QuantizeLinear":
        return inputs[2] if len(inputs) > 2 else np.dtype("u1")
    if kind == "DequantizeLinear":
        return inputs[1]
    return inputs[0] if kind in ("EyeLike", "RandomNormalLike", "RandomUniformLike") else None


def result_types(kind: str, opset: int, inputs: Sequence[np.dtype | None]) -> list[Any]:
    """The type of each output, by the operator's schema, which the types of `inputs` are checked against.

    An omitted input is None. Any float of 16 bits or more passes where the schema allows float.
    """
    formal_inputs, formal_outputs = _signature(kind, opset)
    if formal_inputs and not inputs:
        inputs = [None]
    bound: dict[str, np.dtype] = {}  # the type that each of the schema's type variables stands for
    for position, dtype in enumerate(inputs):
        formal = formal_inputs[min(position, len(formal_inputs) - 1)]  # the last may be variadic
        if dtype is None:
            if not formal.is_optional:
                raise InvalidArgument(f"{formal.name} is missing; only an optional input may have an empty name")
            continue
        earlier = bound.setdefault(formal.variable, dtype)
        if dtype != earlier:
            raise InvalidArgument(f"{formal.name} is {dtype}; it needs the type of the inputs before it, {earlier}")
        name_in_schema = dtype.name if dtype.kind in "biu" else "float"
        if dtype.itemsize == 1 and dtype.kind not in "biu":
            name_in_schema = type_name(onnx.helper.np_dtype_to_tensor_dtype(dtype))
        if name_in_schema not in formal.types:
            raise InvalidArgument(f"{formal.name} is {dtype}; it must be one of {', '.join(sorted(formal.types))}")
    return [bound.get(formal.variable, _default_type(formal)) for formal in formal_outputs]


class _FormalParameter(NamedTuple):
    """An input or an output in an operator's schema."""

    name: str
    variable: str  # parameters with the same type variable have the same type
    types: set[str]
    is_optional: bool


def _default_type(formal: _FormalParameter) -> np.dtype | None:
    return next((dtype for name, dtype in _DEFAULTS.items() if name in formal.types), None)


@functools.cache
def _signature(kind: str, opset: int) -> tuple[list[_FormalParameter], list[_FormalParameter]]:
    """The inputs and the outputs of an operator's schema."""

    def formal(x: Any) -> _FormalParameter:
        types = {name.removeprefix("tensor(").removesuffix(")") for name in x.types}
        return _FormalParameter(x.name, x.type_str, types, x.option.name == "Optional")

    schema = onnx.defs.get_schema(kind, opset)
    return [formal(x) for x in schema.inputs], [formal(x) for x in schema.outputs]
