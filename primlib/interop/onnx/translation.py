"""The translation of an ONNX model, at one set of input shapes, into a graph.

Each of the model's tensors is either an array, if it is known before the run as weights and shapes are, or a `Value`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from primlib.errors import Error, InvalidArgument, OutOfMemory, Unimplemented
from primlib.graph.ir import OwnedGraph, Value
from primlib.interop.onnx.host import evaluate
from primlib.interop.onnx.operators import OPERATORS, Context
from primlib.interop.onnx.operators.table import ArrayOrValue, Operator, dims_of
from primlib.interop.onnx.reading import array_of, opset_of
from primlib.interop.onnx.survey import SHAPE_OPERATORS, attributes, without_omitted
from primlib.interop.onnx.types import check_digits, numpy_type, result_types, storage_of

Arrays = Mapping[str, np.ndarray]
_REARRANGING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")  # they keep all elements
_INPUTS_IN_ERRORS = 6  # how many of a node's inputs an error gives the dims of


class Translation:
    """Builds `graph` from the model. Only the dims and types of `inputs` matter, unless they are named in `shaping`.

    Each output of the model is an output of the graph, or is among `known_outputs`. `index_limits` names the inputs
    that index an axis, and gives the size of the shortest such axis.
    """

    def __init__(self, model: Any, weights: Arrays, inputs: Arrays, shaping: Collection[str], has_f64: bool) -> None:
        self.graph = OwnedGraph()
        self.known_outputs: dict[str, np.ndarray] = {}
        self._context = Context(self.graph, opset_of(model), has_f64)
        self._tensors: dict[str, ArrayOrValue] = dict(weights)
        self._types: dict[str, Any] = {name: x.dtype for name, x in {**weights, **inputs}.items()}
        self._constants: dict[int, Value] = {}  # by the id of an array that `_tensors` keeps alive
        self._input_behind: dict[Value, str] = {}  # for a value that has just the elements of an input, that input

        for name, x in inputs.items():
            self._add_input(name, x, name in shaping)
        for node in model.graph.node:
            self._add_node(node)
        for name in dict.fromkeys(output.name for output in model.graph.output):
            self._add_output(name)
        self.index_limits = self._index_limits()

    def _add_input(self, name: str, array: np.ndarray, is_shaping: bool) -> None:
        if is_shaping:
            self._tensors[name] = array.copy()
            return
        value = self.graph.input(name, array.shape, storage_of(array.dtype, self._context.has_f64))
        self._tensors[name] = value
        self._input_behind[value] = name

    def _add_output(self, name: str) -> None:
        if name not in self._tensors:
            raise InvalidArgument(f"nothing computes the model's output {name!r}")
        tensor = self._tensors[name]
        if isinstance(tensor, Value):
            self.graph.output(name, tensor)
        else:
            self.known_outputs[name] = tensor

    def _index_limits(self) -> dict[str, int]:
        limits: dict[str, int] = {}
        for indices, size in self._context.indexings:
            if indices in self._input_behind:
                name = self._input_behind[indices]
                limits[name] = min(size, limits.get(name, size))
        return limits

    def _add_node(self, node: Any) -> None:
        """Translate a node. Whatever goes wrong becomes one of primlib's errors, which names the node."""
        inputs = [self._tensors[name] if name else None for name in without_omitted(node.input)]
        try:
            with self.graph.scope(node.name or node.op_type):
                self._translate(node, inputs)
        except MemoryError as error:
            raise OutOfMemory(f"{_describe(node, inputs)}: {error}") from None
        except Error as error:
            raise type(error)(f"{_describe(node, inputs)}: {error}") from None
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise InvalidArgument(f"{_describe(node, inputs)}: {error}") from None

    def _translate(self, node: Any, inputs: Sequence[Any]) -> None:
        context = self._context
        context.types = [self._types.get(name) for name in without_omitted(node.input)]
        context.outputs = len(without_omitted(node.output))
        options = attributes(node)
        declared = result_types(node.op_type, context.opset, context.types)
        types = itertools.chain(declared, itertools.repeat(declared[-1]))  # the last output may be variadic
        for name, dtype, result in zip(node.output, types, self._results(node, inputs, options)):
            if not name:
                continue
            if not isinstance(result, Value):
                self._tensors[name] = np.asarray(result)
                self._types[name] = result.dtype
                continue
            self._types[name] = numpy_type(options["to"]) if node.op_type == "Cast" else dtype
            value = result.astype(storage_of(self._types[name], context.has_f64))
            self._tensors[name] = value
            if node.op_type in _REARRANGING and inputs[0] in self._input_behind:
                self._input_behind[value] = self._input_behind[inputs[0]]

    def _results(self, node: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Sequence[ArrayOrValue]:
        """The node's outputs: from dims alone, from ONNX's evaluator, or from the operator's function."""
        if node.op_type in SHAPE_OPERATORS:
            dims = dims_of(inputs[0])[options.get("start") : options.get("end")]
            return [np.array(dims if node.op_type == "Shape" else math.prod(dims), np.int64)]
        if node.op_type == "Constant" and "value" in options:
            return [array_of(options["value"])]
        operator = OPERATORS.get(node.op_type)
        is_constant = not any(isinstance(x, Value) for x in inputs)
        if is_constant and (operator is None or operator.on_constants == "evaluator"):
            return evaluate(node, self._context.opset, {name: x for name, x in zip(node.input, inputs) if name})
        assert operator is not None
        takes_arrays = is_constant and operator.on_constants == "function"
        arguments = inputs if takes_arrays else self._arguments(operator, node.input, inputs)
        results = operator.function(self._context, *arguments, **options)
        return results if isinstance(results, list) else [results]

    def _arguments(self, operator: Operator, names: Sequence[str], inputs: Sequence[Any]) -> list[Any]:
        """The inputs as the operator's function takes them: arrays for its `host_inputs`, and else values."""
        arguments = []
        for position, (name, x) in enumerate(zip(names, inputs)):
            if position in operator.host_inputs:
                if isinstance(x, Value):
                    raise Unimplemented(f"{name!r} decides dims, but is computed at run time")
            elif isinstance(x, np.ndarray):
                x = self._constant(name, x)
            arguments.append(x)
        return arguments

    def _constant(self, name: str, array: np.ndarray) -> Value:
        if id(array) not in self._constants:
            if array.dtype == np.int64:
                check_digits(repr(name), array)
            self._constants[id(array)] = self.graph.constant(array, storage_of(array.dtype, self._context.has_f64))
        return self._constants[id(array)]


def _describe(node: Any, inputs: Sequence[Any]) -> str:
    """The node as an error names it, such as "Add 'sum' on dims (2, 3), (4,)"."""
    named = f"{node.op_type} {node.name or node.output[0]!r}"
    dims = ", ".join(str(dims_of(x)) for x in inputs[:_INPUTS_IN_ERRORS] if x is not None)
    return f"{named} on dims {dims}" if dims else named
