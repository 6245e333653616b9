"""One model at one set of input shapes, as a graph.

A value is an array if it is known before the run, as weights and shapes are, and else a `Value`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from primlib.errors import Error, InvalidArgument, OutOfMemory, Unimplemented
from primlib.graph import Graph, Value
from primlib.interop.onnx.host import evaluate
from primlib.interop.onnx.operators import OPERATORS, Context
from primlib.interop.onnx.operators.table import Known, dims_of
from primlib.interop.onnx.reading import array_of, opset_of
from primlib.interop.onnx.survey import OF_SHAPES, attributes, present
from primlib.interop.onnx.types import check_digits, numpy_type, result_types, storage_of

Arrays = Mapping[str, np.ndarray]
_REARRANGING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


class Translation:
    """Only the dims and types of `inputs` matter, unless they are named in `shaping`.

    The model's outputs are the graph's, or are among `known_outputs`. `ranges` gives the inputs that index an axis,
    and its size.
    """

    def __init__(self, model: Any, weights: Arrays, inputs: Arrays, shaping: Collection[str], has_f64: bool) -> None:
        self.graph = Graph()
        self._context = Context(self.graph, opset_of(model), has_f64)
        self._values: dict[str, Known] = dict(weights)
        self._constants: dict[int, Value] = {}  # by the id of an array that `_values` keeps alive
        self._types: dict[str, Any] = {name: x.dtype for name, x in {**weights, **inputs}.items()}
        for name, x in inputs.items():
            dtype = storage_of(x.dtype, has_f64)
            self._values[name] = x.copy() if name in shaping else self.graph.input(name, x.shape, dtype)
        self._origins = {value: name for name, value in self.graph.inputs.items()}  # of those with the same elements
        for node in model.graph.node:
            self._add(node)
        self.known_outputs: dict[str, np.ndarray] = {}
        for name in dict.fromkeys(output.name for output in model.graph.output):
            if name not in self._values:
                raise InvalidArgument(f"nothing computes the model's output {name!r}")
            if isinstance(value := self._values[name], Value):
                self.graph.output(name, value)
            else:
                self.known_outputs[name] = value
        longest_first = sorted(self._context.indexings, key=lambda indexing: -indexing[1])
        self.ranges = {self._origins[indices]: size for indices, size in longest_first if indices in self._origins}

    def _add(self, node: Any) -> None:
        inputs = [self._values[name] if name else None for name in present(node.input)]
        try:
            with self.graph.scope(node.name or node.op_type):
                self._translate(node, inputs)
        except (Error, ValueError, TypeError, LookupError, ArithmeticError, MemoryError) as error:
            kind = type(error) if isinstance(error, Error) else InvalidArgument
            dims = ", ".join(str(dims_of(x)) for x in inputs[:6] if x is not None)
            where = f"{node.op_type} {node.name or node.output[0]!r}" + f" on dims {dims}" * bool(dims)
            raise (OutOfMemory if isinstance(error, MemoryError) else kind)(f"{where}: {error}") from None

    def _translate(self, node: Any, inputs: Sequence[Any]) -> None:
        context, options = self._context, attributes(node)
        context.types = [self._types.get(name) for name in present(node.input)]
        context.outputs = len(present(node.output))
        types = result_types(node.op_type, context.opset, context.types)
        each_type = itertools.chain(types, itertools.repeat(types[-1]))  # the last output may be variadic
        for name, dtype, result in zip(node.output, each_type, self._results(node, inputs, options)):
            if name and isinstance(result, Value):
                self._types[name] = dtype = numpy_type(options["to"]) if node.op_type == "Cast" else dtype
                self._values[name] = value = result.astype(storage_of(dtype, context.has_f64))
                if node.op_type in _REARRANGING and inputs[0] in self._origins:
                    self._origins[value] = self._origins[inputs[0]]
            elif name:
                self._values[name], self._types[name] = np.asarray(result), result.dtype

    def _results(self, node: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Sequence[Known]:
        if node.op_type in OF_SHAPES:
            dims = dims_of(inputs[0])[options.get("start") : options.get("end")]
            return [np.array(dims if node.op_type == "Shape" else math.prod(dims), np.int64)]
        if node.op_type == "Constant" and "value" in options:
            return [array_of(options["value"])]
        operator, is_known = OPERATORS.get(node.op_type), not any(isinstance(x, Value) for x in inputs)
        if is_known and (operator is None or operator.on_constants == "evaluator"):
            return evaluate(node, self._context.opset, {name: x for name, x in zip(node.input, inputs) if name})
        assert operator is not None
        if late := [node.input[i] for i, x in enumerate(inputs) if i in operator.known and isinstance(x, Value)]:
            raise Unimplemented(f"{late[0]!r} decides dims, but is computed at run time")
        keeps_arrays = is_known and operator.on_constants == "function"
        arguments = [
            x if keeps_arrays or i in operator.known or not isinstance(x, np.ndarray) else self._constant(name, x)
            for i, (name, x) in enumerate(zip(node.input, inputs))
        ]
        results = operator.function(self._context, *arguments, **options)
        return results if isinstance(results, list) else [results]

    def _constant(self, name: str, array: np.ndarray) -> Value:
        if id(array) not in self._constants:
            exact = check_digits(repr(name), array) if array.dtype == np.int64 else array
            self._constants[id(array)] = self.graph.constant(exact, storage_of(array.dtype, self._context.has_f64))
        return self._constants[id(array)]
