"""A loaded model. It compiles a program for each set of input shapes that it meets."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from primlib.arrays import as_array
from primlib.engine import Engine
from primlib.errors import InvalidArgument, Unimplemented, check_type
from primlib.graph import Program
from primlib.interop.onnx.reading import read
from primlib.interop.onnx.survey import check_support, shaping_inputs
from primlib.interop.onnx.translation import Translation
from primlib.interop.onnx.types import numpy_type, storage_of

MAX_PROGRAMS = 8  # each holds a copy of the weights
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
        self._model = read(path)
        graph = self._model.graph
        check_support(graph)
        weights = {tensor.name for tensor in graph.initializer}
        self.inputs = MappingProxyType({value.name: _port(value) for value in graph.input if value.name not in weights})
        self.outputs = MappingProxyType({value.name: _port(value) for value in graph.output})
        self._shaping = shaping_inputs(graph) & self.inputs.keys()
        self._compiled: OrderedDict[object, _Compiled] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Every output, in the model's own types."""
        arrays = self._arrays(inputs)
        program, known, ranges = self._compile(arrays)
        for name, size in ranges.items():
            if arrays[name].size and not -size <= (low := arrays[name].min()) <= (high := arrays[name].max()) < size:
                raise InvalidArgument(f"{name!r} has values from {low} to {high}; it indexes {size} elements")
        results = {**known, **program.run({name: arrays[name] for name in program.inputs})}
        return {name: results[name].astype(port.dtype, copy=name in known) for name, port in self.outputs.items()}

    def program(self, inputs: Mapping[str, ArrayLike]) -> Program:
        """The program that runs inputs of these shapes, for its listing and its profile."""
        return self._compile(self._arrays(inputs)).program

    def _compile(self, arrays: Mapping[str, np.ndarray]) -> _Compiled:
        key = tuple((array.shape, name in self._shaping and array.tobytes()) for name, array in arrays.items())
        with self._lock:
            if key not in self._compiled:
                inputs = {
                    name: x.copy() if name in self._shaping else (x.shape, storage_of(x)) for name, x in arrays.items()
                }
                done = Translation(self._model, inputs, getattr(self.engine.backend.device, "has_f64", True))
                ranges = {
                    name: done.context.ranges[x] for name, x in done.graph.inputs.items() if x in done.context.ranges
                }
                self._compiled[key] = _Compiled(done.graph.compile(self.engine), done.known_outputs, ranges)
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
