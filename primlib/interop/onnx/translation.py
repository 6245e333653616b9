"""One model at one set of input shapes, as a graph.

A value is an array if it is known before the run, as weights and shapes are, and else a `Value`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primlib import extras
from primlib.errors import Error, InvalidArgument, Unimplemented
from primlib.graph import Graph, Value
from primlib.interop.onnx.operators import OPERATORS, Context
from primlib.interop.onnx.reading import onnx, opset_of
from primlib.interop.onnx.survey import attributes
from primlib.interop.onnx.types import storage_of

Known = np.ndarray | Value


class Translation:
    """`inputs` gives each one's dims and type, or its values if dims depend on them."""

    def __init__(self, model: Any, inputs: Mapping[str, tuple[Sequence[int], str] | np.ndarray], has_f64: bool) -> None:
        self.graph = Graph()
        self.context = Context(self.graph, has_f64)
        self._opset = opset_of(model)
        self._values: dict[str, Known] = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        self._constants: dict[int, Value] = {}
        for name, given in inputs.items():
            self._values[name] = given if isinstance(given, np.ndarray) else self.graph.input(name, *given)
        for node in model.graph.node:
            try:
                with self.graph.scope(node.name or node.op_type):
                    self._values |= zip(node.output, self._results(node))
            except (Error, ValueError, IndexError) as error:
                kind = type(error) if isinstance(error, Error) else InvalidArgument
                raise kind(f"{node.op_type} {node.name or node.output[0]!r}: {error}") from None
        self.known_outputs: dict[str, np.ndarray] = {}
        for name in dict.fromkeys(output.name for output in model.graph.output):
            if isinstance(value := self._values[name], Value):
                self.graph.output(name, value)
            else:
                self.known_outputs[name] = value

    def _results(self, node: Any) -> Sequence[Known]:
        inputs, options = [self._values[name] if name else None for name in node.input], attributes(node)
        if node.op_type in ("Shape", "Size"):
            dims = np.array(inputs[0].dims if isinstance(inputs[0], Value) else np.shape(inputs[0]), np.int64)  # type: ignore[arg-type]
            return [
                dims[options.get("start") : options.get("end")] if node.op_type == "Shape" else np.array(dims.prod())
            ]
        if node.op_type == "Identity" or (node.op_type == "Constant" and "value" in options):
            return inputs or [onnx.numpy_helper.to_array(options["value"])]  # type: ignore[return-value]
        if not any(isinstance(value, Value) for value in inputs) and node.op_type not in ("ConstantOfShape", "Range"):
            return self._evaluate(node)
        operator = OPERATORS[node.op_type]
        arguments = [
            value if i in operator.known or value is None else self._value(value) for i, value in enumerate(inputs)
        ]
        if late := [node.input[i] for i in operator.known if i < len(inputs) and isinstance(inputs[i], Value)]:
            raise Unimplemented(f"{late[0]!r} decides dims, but is computed at run time")
        self.context.outputs = len(node.output)
        results = operator.function(self.context, *arguments, **options)
        return [results] if isinstance(results, Value) else results

    def _evaluate(self, node: Any) -> Sequence[np.ndarray]:
        """Shapes are worked out before the run, in 64 bits, by ONNX's own evaluator."""
        evaluator = extras.load("onnx.reference", extra="onnx").ReferenceEvaluator(node, opsets={"": self._opset})
        try:
            with np.errstate(all="ignore"):
                results = evaluator.run(None, {name: self._values[name] for name in node.input if name})
        except Exception as error:  # it raises many kinds
            raise InvalidArgument(f"its constant inputs do not fit it: {error}") from None
        return [np.asarray(result) for result in results]

    def _value(self, known: Known) -> Value:
        if isinstance(known, Value):
            return known
        if id(known) not in self._constants:  # `_values` keeps the array alive
            self._constants[id(known)] = self.graph.constant(known, storage_of(known))
        return self._constants[id(known)]
