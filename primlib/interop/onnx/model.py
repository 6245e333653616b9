"""A loaded ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from primlib.errors import InvalidArgument, Unimplemented, check_type
from primlib.graph import Program, Weights
from primlib.graph.cache import ShapeCache
from primlib.graph.ir import MAX_DIMS
from primlib.interop.onnx.reading import read
from primlib.interop.onnx.survey import check_support, shaping_inputs
from primlib.interop.onnx.translation import Translation
from primlib.interop.onnx.types import check_digits, numpy_type
from primlib.runtime.arrays import as_array
from primlib.runtime.engine import Engine

MAX_PROGRAMS = 8  # sets of input shapes that stay compiled
MAX_SHAPING_INPUT = 64  # elements


class Port(NamedTuple):
    """An input or an output. A dim that is not fixed is its name in the model, or "?"."""

    dims: tuple[int | str, ...]
    dtype: np.dtype

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(dim, str) for dim in self.dims)


class _ModelProgram(NamedTuple):
    """The model, compiled for one set of input shapes."""

    program: Program
    known_outputs: Mapping[str, np.ndarray]  # those that the host computed
    index_limits: Mapping[str, int]  # the inputs that index an axis, and its size


def load(path: Any, engine: Engine | None = None) -> Model:
    """Read a model from a file or a ModelProto. Everything in it that is unsupported is listed in one error."""
    return Model(path, engine)


class Model:
    """An ONNX model on an engine. It compiles a program for each set of input shapes, and they share its weights."""

    def __init__(self, path: Any, engine: Engine | None = None) -> None:
        self.engine = Engine() if engine is None else check_type("engine", engine, Engine)
        self._model, self._initializers = read(path)
        graph = self._model.graph
        check_support(graph, self._initializers)
        inputs = [value for value in graph.input if value.name not in self._initializers]
        self.inputs = MappingProxyType({value.name: _port(value) for value in inputs})
        self.outputs = MappingProxyType({value.name: _port(value) for value in graph.output})
        for name, port in self.inputs.items():
            if len(port.dims) > MAX_DIMS:
                raise Unimplemented(f"{name!r} has {len(port.dims)} dims; the limit is {MAX_DIMS}")
        self._shaping = shaping_inputs(graph) & self.inputs.keys()
        self._programs = ShapeCache[_ModelProgram](MAX_PROGRAMS)
        has_one_program = not self._shaping and all(port.is_fixed for port in self.inputs.values())
        self._weights = None if has_one_program else Weights(self.engine)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Run the model, and return every output in the model's own type."""
        arrays = self._arrays(inputs)
        program, known, index_limits = self._program_for(arrays)
        for name, size in index_limits.items():
            _check_indices(name, arrays[name], size)
        given = {name: arrays[name] for name in program.inputs}
        _check_int64_digits(self.inputs, given)
        results = program.run(given)
        _check_int64_digits(self.outputs, results)
        results |= known
        return {name: results[name].astype(port.dtype, copy=name in known) for name, port in self.outputs.items()}

    def program(self, inputs: Mapping[str, ArrayLike]) -> Program:
        """The program that runs inputs of these shapes, for its listing and its profile."""
        return self._program_for(self._arrays(inputs)).program

    def _program_for(self, arrays: Mapping[str, np.ndarray]) -> _ModelProgram:
        shapes = tuple(array.shape for array in arrays.values())
        shaping_values = tuple(arrays[name].tobytes() for name in self._shaping)
        return self._programs.get((shapes, shaping_values), lambda: self._compile(arrays))

    def _compile(self, arrays: Mapping[str, np.ndarray]) -> _ModelProgram:
        translation = Translation(self._model, self._initializers, arrays, self._shaping, self.engine.has_f64)
        program = translation.graph.compile(self.engine, weights=self._weights)
        return _ModelProgram(program, translation.known_outputs, translation.index_limits)

    def _arrays(self, inputs: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """The inputs, checked, in the model's order and types."""
        if not isinstance(inputs, Mapping) or inputs.keys() != self.inputs.keys():
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise InvalidArgument(f"the inputs given are {given}; the model needs a dict of {list(self.inputs)}")
        arrays = {name: _typed(name, as_array(inputs[name]), port) for name, port in self.inputs.items()}
        for name in self._shaping:
            if arrays[name].size > MAX_SHAPING_INPUT:
                rule = f"dims may depend only on inputs of at most {MAX_SHAPING_INPUT}"
                raise Unimplemented(f"{name!r} has {arrays[name].size} elements; {rule}")
        return arrays


def _port(value: Any) -> Port:
    tensor = value.type.tensor_type
    if not isinstance(value.name, str) or not all(isinstance(dim.dim_param, str) for dim in tensor.shape.dim):
        raise InvalidArgument(f"the name of {value.name!r}, or of one of its dims, is not UTF-8")
    return Port(tuple(_size_or_name(dim) for dim in tensor.shape.dim), numpy_type(tensor.elem_type))


def _size_or_name(dim: Any) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return dim.dim_param or "?"


def _check_indices(name: str, indices: np.ndarray, size: int) -> None:
    if indices.size and not -size <= indices.min().item() <= indices.max().item() < size:
        extremes = f"from {indices.min()} to {indices.max()}"
        raise InvalidArgument(f"{name!r} has values {extremes}; it indexes {size} elements")


def _check_int64_digits(ports: Mapping[str, Port], arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if ports[name].dtype == np.int64:
            check_digits(repr(name), array)


def _typed(name: str, array: np.ndarray, port: Port) -> np.ndarray:
    """The array in the input's type, if that loses no more than a float's rounding."""
    if not _fits(array.shape, port.dims):
        raise InvalidArgument(f"{name!r} has shape {array.shape}; the model needs {port.dims}")
    if array.dtype == port.dtype:
        return array
    needs_integers = port.dtype.kind in "biu"
    if not np.can_cast(array.dtype, np.float64) or (needs_integers and array.dtype.kind not in "biu"):
        raise InvalidArgument(f"{name!r} has dtype {array.dtype}; the model needs {port.dtype}")
    converted = array.astype(port.dtype)
    if needs_integers and not np.array_equal(converted, array):
        raise InvalidArgument(f"{name!r} has values from {array.min()} to {array.max()}; they must fit {port.dtype}")
    return converted


def _fits(shape: Sequence[int], dims: Sequence[int | str]) -> bool:
    return len(shape) == len(dims) and all(isinstance(dim, str) or dim == size for size, dim in zip(shape, dims))
