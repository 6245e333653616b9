"""The translation of an ONNX model into a graph.

Each of the model's tensors is a `Value`, or else an array, if it is known before the run as weights are. A shape that
depends on Dims is a size array (see size_arrays.py).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from primlib import dims as symbolic
from primlib.dims import Dim, Size
from primlib.dtypes import DTYPES
from primlib.errors import Error, InvalidArgument, NeedsFixedSize, OutOfMemory, Unimplemented
from primlib.expr import bitwise_and, call
from primlib.graph.ir import OwnedGraph, Value
from primlib.graph.ops.elementwise import elementwise, wrapping
from primlib.interop.onnx import size_arrays
from primlib.interop.onnx.assumptions import Assumptions, NarrowedDim
from primlib.interop.onnx.host import evaluate
from primlib.interop.onnx.inputs import IndexLimit
from primlib.interop.onnx.operators import OPERATORS, Context
from primlib.interop.onnx.operators.table import ArrayOrValue, Operator, dims_of
from primlib.interop.onnx.operators.unsigned import UINT64, for_uint64
from primlib.interop.onnx.reading import DOMAINS, OWN_DOMAIN, array_of, kind_of, onnx, opset_of
from primlib.interop.onnx.size_arrays import dims_in, is_size_array, simplified
from primlib.interop.onnx.survey import SHAPE_OPERATORS, attributes, branches, without_omitted
from primlib.interop.onnx.types import bits_of, chosen_type, result_types, storage_of

Arrays = Mapping[str, np.ndarray]
_REARRANGING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")  # they keep all elements
_ROUNDING = ("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Log", "Reciprocal")
_INPUTS_IN_ERRORS = 6  # how many of a node's inputs an error gives the dims of


class NodeTranslation:
    """Builds `graph` from nodes, one after another. The tensors in `known` are constants.

    `example` has a size for each Dim, and the graph is right at all sizes that meet the conditions in `assumptions`.
    NarrowedDim is raised if a Dim is too general.
    """

    def __init__(self, known: Arrays, opset: int, example: Mapping[str, int], has_f64: bool) -> None:
        self.graph = OwnedGraph()
        self.assumptions = Assumptions(example)
        self._context = Context(self.graph, opset, has_f64, self.assumptions)
        self._tensors: dict[str, ArrayOrValue] = dict(known)
        self._types: dict[str, Any] = {name: x.dtype for name, x in known.items()}
        self._constants: dict[int, tuple[np.ndarray, Value]] = {}  # by the id of the array
        self._input_behind: dict[Value, str] = {}  # for a value that has just the elements of an input, that input
        self._dims_behind: dict[str, set[Dim]] = {}  # for a tensor that would be a constant if these Dims were fixed
        self._sizes_as_floats: dict[str, np.ndarray] = {}  # for a size array that was cast to floats, that array

    def _input_index_limits(self) -> list[IndexLimit]:
        behind = self._input_behind
        limits = [(behind[x], start, size) for x, start, size in self._context.indexings if x in behind]
        return list(dict.fromkeys(limits))

    def _add_input(self, name: str, dims: Sequence[Size], dtype: np.dtype) -> None:
        value = self.graph.input(name, dims, storage_of(dtype))
        self._tensors[name] = value
        self._types[name] = dtype
        self._input_behind[value] = name

    def _add_node(self, node: Any) -> None:
        """Translate a node. Whatever goes wrong becomes one of primlib's errors, which names the node."""
        inputs = [self._tensors[name] if name else None for name in without_omitted(node.input)]
        if node.op_type == "Range":  # so that a length may be symbolic in a range of floats too
            inputs = [self._sizes_as_floats.get(name, x) for name, x in zip(node.input, inputs)]
        self.assumptions.operator = title_of(node)
        try:
            with self.graph.scope(node.name or node.op_type):
                if node.op_type == "If":
                    self._add_branch(node, inputs[0])
                else:
                    self._translate_or_fix(node, inputs)
        except NarrowedDim as narrowed:
            narrowed.cause = narrowed.cause or title_of(node)
            raise
        except MemoryError as error:
            raise OutOfMemory(f"{_describe(node, inputs)}: {error}") from None
        except Error as error:
            raise type(error)(f"{_describe(node, inputs)}: {error}") from None
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise InvalidArgument(f"{_describe(node, inputs)}: {error}") from None

    def _add_branch(self, node: Any, condition: Any) -> None:
        """Translate the branch that an If takes, in the place of the If."""
        branch = branches(node)[bool(self._known(node.input[0], condition).item())]
        for tensor in branch.initializer:
            array = array_of(tensor)
            self._define_array(tensor.name, array, array.dtype)
        for inner in branch.node:
            self._add_node(inner)
        for result, name in zip(branch.output, node.output, strict=True):
            self._add_node(onnx.helper.make_node("Identity", [result.name], [name]))

    def _known(self, name: str, x: Any) -> Any:
        """An input that must be known now. If it is computed from Dims, one of those gets fixed."""
        if isinstance(x, Value) and name in self._dims_behind:
            self.assumptions.fix_one_of(self._dims_behind[name])
        if isinstance(x, Value):
            raise Unimplemented(f"{name!r} decides dims, but is computed at run time")
        return x

    def _translate_or_fix(self, node: Any, inputs: Sequence[Any]) -> None:
        """Translate a node, or fix a Dim if that fails. An error is thus reported only for sizes that are real."""
        try:
            self._translate(node, inputs)
        except NeedsFixedSize as error:
            self.assumptions.fix_one_of(error.dims)
        except (Error, ValueError, TypeError, LookupError, ArithmeticError):
            dims = set(symbolic.dims_of(*(size for x in inputs if x is not None for size in dims_of(x))))
            dims.update(*(self._dims_behind.get(name, ()) for name in node.input))
            if not dims:
                raise
            self.assumptions.fix_one_of(dims)

    def _translate(self, node: Any, inputs: Sequence[Any]) -> None:
        context = self._context
        context.types = [self._types.get(name) for name in without_omitted(node.input)]
        context.outputs = len(without_omitted(node.output))
        options = attributes(node)
        # ONNX has no schema for a runtime's own operators. Their results are floats, which are stored in their type.
        declared: Sequence[Any]
        declared = result_types(node.op_type, context.opset, context.types) if node.domain in DOMAINS else [None]
        if not (node.op_type == "Cast" and _is_constant(inputs[0])):  # the host takes types that programs do not
            chosen = chosen_type(node.op_type, options, context.types)
            declared = declared if chosen is None else [chosen]
        types = itertools.chain(declared, itertools.repeat(declared[-1]))  # the last output may be variadic
        for name, dtype, result in zip(node.output, types, self._results(node, inputs, options, declared[0])):
            if not name:
                continue
            if isinstance(result, Value):
                self._define_value(name, result, DTYPES[result.dtype].numpy if dtype is None else dtype, node)
            else:
                self._define_array(name, np.asarray(result), dtype)

    def _define_array(self, name: str, array: np.ndarray, dtype: np.dtype | None) -> None:
        if is_size_array(array) and dtype is not None and dtype.kind in "biu":
            array = simplified(array, dtype)
        self._tensors[name] = array
        self._types[name] = dtype if dims_in(array) else array.dtype
        self._dims_behind.pop(name, None)  # two branches may use one name
        self._sizes_as_floats.pop(name, None)
        if dims_in(array):
            self._dims_behind[name] = set(dims_in(array))

    def _define_value(self, name: str, result: Value, dtype: np.dtype, node: Any) -> None:
        for size in result.dims:  # so that no operator need think of a symbolic dim that is 0
            if not self.assumptions.at_most(1, size):
                self.assumptions.fixed(size)
        value = _stored_as(result, dtype, may_overflow=node.op_type not in _REARRANGING)
        self._dims_behind.pop(name, None)
        self._sizes_as_floats.pop(name, None)
        self._tensors[name] = value
        self._types[name] = dtype
        first = self._tensors.get(node.input[0]) if node.input else None
        if node.op_type in _REARRANGING and isinstance(first, Value) and first in self._input_behind:
            self._input_behind[value] = self._input_behind[first]
        if node.op_type == "Cast" and value.dtype in ("f32", "f64") and isinstance(first, np.ndarray):
            self._sizes_as_floats[name] = first
        varying = [each for each in node.input if each and not _is_constant(self._tensors[each])]
        if varying and all(each in self._dims_behind for each in varying):
            self._dims_behind[name] = set().union(*(self._dims_behind[each] for each in varying))
            # A model may cut these into buckets, as T5 does the logarithms of distances. Then each rounding counts.
            if value.dtype == "f32" and node.op_type in _ROUNDING:
                self._tensors[name] = elementwise(lambda x: call("to_f32", x), value)

    def _results(
        self, node: Any, inputs: Sequence[Any], options: dict[str, Any], dtype: np.dtype
    ) -> Sequence[ArrayOrValue]:
        """The node's outputs, from the host if it can compute them, and else from the operator's function."""
        results = self._on_host(node, inputs, options, dtype)
        if results is None:
            operator = OPERATORS.get(kind_of(node))
            if operator is None or any(operator.faults(len(inputs), 1, options)):
                raise Unimplemented("this form of the operator is supported only on constants")
            if node.domain not in (*DOMAINS, OWN_DOMAIN):
                operator.check_none_omitted(inputs)
            has_values = any(isinstance(x, Value) for x in inputs)
            takes_arrays = operator.on_constants == "function" and not has_values
            arguments = inputs if takes_arrays else self._arguments(operator, node.input, inputs)
            has_uint64 = any(dtype == UINT64 for dtype in self._context.types if dtype is not None)
            function = operator.function
            if has_uint64 and not takes_arrays:
                function = for_uint64(kind_of(node), function, options)
            results = function(self._context, *arguments, **options)
        return results if isinstance(results, list) else [results]

    def _on_host(self, node: Any, inputs: Sequence[Any], options: dict[str, Any], dtype: np.dtype) -> Any:
        """The node's results from dims alone, from the arithmetic of sizes, or from ONNX's evaluator, or else None."""
        kind = kind_of(node)
        if kind in SHAPE_OPERATORS:
            dims = dims_of(inputs[0])[options.get("start") : options.get("end")]
            return np.array(dims if kind == "Shape" else math.prod(dims), object)
        if kind == "Constant" and "value" in options:
            return array_of(options["value"])
        if kind == "CastLike" and _is_constant(inputs[0]):
            to = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            cast = onnx.helper.make_node("Cast", ["x"], ["y"], to=to, **options)
            return evaluate(cast, self._context.opset, {"x": inputs[0]})
        if any(isinstance(x, Value) for x in inputs):
            return None
        if not all(map(_is_constant, inputs)):
            return size_arrays.compute(kind, list(inputs), options, dtype, self.assumptions)
        if kind in OPERATORS and OPERATORS[kind].on_constants != "evaluator":
            return None
        return evaluate(node, self._context.opset, {name: x for name, x in zip(node.input, inputs) if name})

    def _arguments(self, operator: Operator, names: Sequence[str], inputs: Sequence[Any]) -> list[Any]:
        """The inputs as the operator's function takes them: arrays for its `host_inputs`, and else values."""
        arguments = []
        for position, (name, x) in enumerate(zip(names, inputs)):
            if position in operator.host_inputs:
                x = self._known(name, x)
            elif dims_in(x):
                x = self._context.value_of_array(x, self._types[name])
            elif isinstance(x, np.ndarray):
                x = self._constant(x)
            arguments.append(x)
        return arguments

    def _constant(self, array: np.ndarray) -> Value:
        if id(array) not in self._constants:
            self._constants[id(array)] = array, self._context.value_of_array(array, array.dtype)
        return self._constants[id(array)][1]


class Translation(NodeTranslation):
    """The graph of a whole model. `inputs` has the dims and the type of each of its inputs.

    The inputs in `shaping` decide dims, so they count as constants. Each output of the model is an output of the graph,
    or is among `known_outputs`.
    """

    def __init__(
        self, model: Any, weights: Arrays, inputs: Mapping[str, tuple[Sequence[Size], np.dtype]], shaping: Arrays,
        example: Mapping[str, int], has_f64: bool,
    ) -> None:  # fmt: skip
        super().__init__({**weights, **shaping}, opset_of(model), example, has_f64)
        self.shaping = shaping
        self.known_outputs: dict[str, np.ndarray] = {}
        for name, (dims, dtype) in inputs.items():
            self._add_input(name, dims, dtype)
        for node in model.graph.node:
            self._add_node(node)
        for name in dict.fromkeys(output.name for output in model.graph.output):
            self._add_output(name)
        self.index_limits = self._input_index_limits()

    def _add_output(self, name: str) -> None:
        if name not in self._tensors:
            raise InvalidArgument(f"nothing computes the model's output {name!r}")
        tensor = self._tensors[name]
        if isinstance(tensor, Value):
            self.graph.output(name, tensor)
        else:
            self.known_outputs[name] = tensor


def _stored_as(x: Value, dtype: np.dtype, may_overflow: bool) -> Value:
    """x in the type that stores `dtype`. Where that has more bits, such as s32 for int16, x is wrapped around."""
    storage = storage_of(dtype)
    if DTYPES[storage].is_float or DTYPES[storage].bits == bits_of(dtype) or not may_overflow:
        return x.astype(storage)
    lowest = int(ml_dtypes.iinfo(dtype).min)
    mask = 2 ** bits_of(dtype) - 1
    return wrapping(lambda x: bitwise_and(x - lowest, mask) + lowest, x.astype(storage), dtype=storage)


def _is_constant(x: Any) -> bool:
    """Whether a tensor is the same in every run. An omitted one is."""
    return not isinstance(x, Value) and not dims_in(x)


def title_of(node: Any) -> str:
    """The node as a note names it, such as "Add 'sum'"."""
    return f"{node.op_type} {node.name or node.output[0]!r}"


def _describe(node: Any, inputs: Sequence[Any]) -> str:
    """The node as an error names it, such as "Add 'sum' on dims (2, 3), (4,)"."""
    named = title_of(node)
    dims = ", ".join(str(dims_of(x)) for x in inputs[:_INPUTS_IN_ERRORS] if x is not None)
    return f"{named} on dims {dims}" if dims else named
