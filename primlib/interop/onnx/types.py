"""ONNX's element types, as NumPy's, and how a program stores them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from primlib.errors import InvalidArgument, Unimplemented
from primlib.interop.onnx.reading import onnx

_STORAGE = {"FLOAT": "f32", "FLOAT16": "f16", "BFLOAT16": "bf16", "DOUBLE": "f64"}
_STORAGE |= {"INT64": "f64", "INT32": "s32", "INT8": "s8", "UINT8": "u8", "BOOL": "u8"}
TYPES = {getattr(onnx.TensorProto, name): dtype for name, dtype in _STORAGE.items()}
MAX_INT64 = 2**53 - 1  # in magnitude, at run time
_DEFAULTS = {"float": np.dtype("f4"), "int64": np.dtype("i8"), "bool": np.dtype(bool)}  # for an output that is free


def type_name(element_type: int) -> str:
    known = element_type in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def numpy_type(element_type: int) -> np.dtype:
    if element_type not in TYPES:
        raise Unimplemented(f"the type {type_name(element_type)} is not supported")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))


@functools.cache
def storage_of(dtype: np.dtype, has_f64: bool) -> str:
    """Programs have no s64. An f64 holds more integers than an s32 does."""
    element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return "s32" if numpy_type(element_type) == np.int64 and not has_f64 else TYPES[element_type]


def check_digits(name: str, array: np.ndarray) -> np.ndarray:
    """Refuse integers that an f64 may not hold exactly."""
    if array.size and not -MAX_INT64 <= array.min().item() <= array.max().item() <= MAX_INT64:
        raise Unimplemented(f"{name} has values from {array.min()} to {array.max()}; int64 is exact only below 2^53")
    return array


def result_types(kind: str, opset: int, inputs: Sequence[np.dtype | None]) -> list[Any]:
    """Of each output in the operator's schema, unless an attribute gives it. Any float passes where float does."""
    formal_inputs, formal_outputs = _signature(kind, opset)
    bound: dict[str, np.dtype] = {}
    for number, dtype in enumerate(inputs or [None] * bool(formal_inputs)):
        name, variable, allowed, is_optional = formal_inputs[min(number, len(formal_inputs) - 1)]
        if dtype is None:
            if not is_optional:
                raise InvalidArgument(f"{name} is missing; only an optional input may have an empty name")
        elif bound.setdefault(variable, dtype) != dtype:
            raise InvalidArgument(f"{name} is {dtype}; it needs the type of the inputs before it, {bound[variable]}")
        elif (dtype.name if dtype.kind in "biu" else "float") not in allowed:
            raise InvalidArgument(f"{name} is {dtype}; it must be one of {', '.join(sorted(allowed))}")
    defaults = (next((_DEFAULTS[name] for name in _DEFAULTS if name in x.types), None) for x in formal_outputs)
    return [bound.get(output.variable, default) for output, default in zip(formal_outputs, defaults)]


class _Formal(NamedTuple):
    name: str
    variable: str  # those that share one have the same type
    types: set[str]
    is_optional: bool


@functools.cache
def _signature(kind: str, opset: int) -> tuple[list[_Formal], list[_Formal]]:
    def formal(x: Any) -> _Formal:
        types = {name.removeprefix("tensor(").removesuffix(")") for name in x.types}
        return _Formal(x.name, x.type_str, types, x.option.name == "Optional")

    schema = onnx.defs.get_schema(kind, opset)
    return [*map(formal, schema.inputs)], [*map(formal, schema.outputs)]
