"""A loaded model. It compiles a program for each set of input shapes that it meets."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from primlib.errors import InvalidArgument, Unimplemented, check_type
from primlib.graph import Program
from primlib.graph.ir import MAX_DIMS
from primlib.graph.passes.integers import has_f64
from primlib.interop.onnx.reading import read
from primlib.interop.onnx.survey import check_support, shaping_inputs
from primlib.interop.onnx.translation import Translation
from primlib.interop.onnx.types import check_digits, numpy_type
from primlib.runtime.arrays import as_array
from primlib.runtime.engine import Engine

MAX_PROGRAMS = 8  # each holds the weights in its own layouts
MAX_SHAPING_INPUT = 64  # elements


class Port(NamedTuple):
    """An input or an output. A dim that is not fixed is its name in the model, or "?"."""

    dims: tuple[int | str, ...]
    dtype: np.dtype


class _Compiled(NamedTuple):
    program: Program
    known_outputs: Mapping[str, np.ndarray]
    ranges: Mapping[str, int]  # the inputs that index an axis, and its size


def load(path: Any, engine: Engine | None = None) -> Model:
    """Read a model from a file or a ModelProto. Everything in it that is unsupported is listed in one error."""
    return Model(path, engine)


class Model:
    def __init__(self, path: Any, engine: Engine | None = None) -> None:
        self.engine = Engine() if engine is None else check_type("engine", engine, Engine)
        self._model, self._weights = read(path)
        graph, weights = self._model.graph, self._weights
        check_support(graph, weights)
        self.inputs = MappingProxyType({value.name: _port(value) for value in graph.input if value.name not in weights})
        self.outputs = MappingProxyType({value.name: _port(value) for value in graph.output})
        for name, port in self.inputs.items():
            if len(port.dims) > MAX_DIMS:
                raise Unimplemented(f"{name!r} has {len(port.dims)} dims; the limit is {MAX_DIMS}")
        self._shaping = shaping_inputs(graph) & self.inputs.keys()
        self._compiled: OrderedDict[object, _Compiled] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Every output, in the model's own types."""
        arrays = self._arrays(inputs)
        program, known, ranges = self._compile(arrays)
        for name, size in ranges.items():
            if (x := arrays[name]).size and not -size <= x.min().item() <= x.max().item() < size:
                raise InvalidArgument(f"{name!r} has values from {x.min()} to {x.max()}; it indexes {size} elements")
        self._check_digits(self.inputs, given := {name: arrays[name] for name in program.inputs})
        self._check_digits(self.outputs, results := program.run(given))
        results |= known
        return {name: results[name].astype(port.dtype, copy=name in known) for name, port in self.outputs.items()}

    def program(self, inputs: Mapping[str, ArrayLike]) -> Program:
        """The program that runs inputs of these shapes, for its listing and its profile."""
        return self._compile(self._arrays(inputs)).program

    @staticmethod
    def _check_digits(ports: Mapping[str, Port], arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            if ports[name].dtype == np.int64:
                check_digits(repr(name), array)

    def _compile(self, arrays: Mapping[str, np.ndarray]) -> _Compiled:
        key = tuple((array.shape, name in self._shaping and array.tobytes()) for name, array in arrays.items())
        with self._lock:
            if key not in self._compiled:
                done = Translation(self._model, self._weights, arrays, self._shaping, has_f64(self.engine))
                self._compiled[key] = _Compiled(done.graph.compile(self.engine), done.known_outputs, done.ranges)
                done.graph.constants.clear()  # so that they go with the program, and do not wait for a collection
                if len(self._compiled) > MAX_PROGRAMS:
                    self._compiled.popitem(last=False)
            self._compiled.move_to_end(key)
            return self._compiled[key]

    def _arrays(self, inputs: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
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
    dims = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in tensor.shape.dim
    )
    return Port(tuple(dims), numpy_type(tensor.elem_type))


def _typed(name: str, array: np.ndarray, port: Port) -> np.ndarray:
    """The array in the input's type, if that loses no more than a float's rounding."""
    if not _fits(array.shape, port.dims):
        raise InvalidArgument(f"{name!r} has shape {array.shape}; the model needs {port.dims}")
    if array.dtype == port.dtype:
        return array
    is_whole = port.dtype.kind in "biu"
    if not np.can_cast(array.dtype, np.float64) or (is_whole and array.dtype.kind not in "biu"):
        raise InvalidArgument(f"{name!r} has dtype {array.dtype}; the model needs {port.dtype}")
    converted = array.astype(port.dtype)
    if is_whole and not np.array_equal(converted, array):
        raise InvalidArgument(f"{name!r} has values from {array.min()} to {array.max()}; they must fit {port.dtype}")
    return converted


def _fits(shape: Sequence[int], dims: Sequence[int | str]) -> bool:
    return len(shape) == len(dims) and all(isinstance(dim, str) or dim == size for size, dim in zip(shape, dims))
