"""What can be told of a model before its inputs are known: which values the host needs, and what is unsupported."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from primlib.errors import Unimplemented
from primlib.interop.onnx.operators import ON_CONSTANTS, OPERATORS
from primlib.interop.onnx.reading import DOMAINS, onnx
from primlib.interop.onnx.types import TYPES, type_name

SHAPE_OPERATORS = ("Shape", "Size")  # their results follow from their input's dims alone


def shaping_inputs(graph: Any) -> set[str]:
    """The names of the values that decide dims, such as a Reshape's shape, and of all that they are computed from."""
    needed: set[str] = set()
    for node in reversed(graph.node):
        is_needed = not needed.isdisjoint(node.output)
        if is_needed and node.op_type not in SHAPE_OPERATORS:
            needed.update(node.input)
        elif node.op_type in OPERATORS:
            host_inputs = OPERATORS[node.op_type].host_inputs
            needed.update(name for position, name in enumerate(node.input) if position in host_inputs)
    return needed - {""}


def check_support(graph: Any, weights: Collection[str]) -> None:
    """Raise one error that lists everything in the model that primlib lacks."""
    faults = collections.Counter(_port_faults(graph, weights))
    faults.update(_node_faults(graph, weights))
    if graph.sparse_initializer:
        faults["sparse initializers"] = 1
    if faults:
        lines = [fault if count == 1 else f"{fault} ({count} nodes)" for fault, count in sorted(faults.items())]
        raise Unimplemented("\n  ".join(["the model needs what is not supported:", *lines]))


def _port_faults(graph: Any, weights: Collection[str]) -> Iterator[str]:
    """The model's inputs and outputs that have unsupported types."""
    inputs = [value for value in graph.input if value.name not in weights]
    for value in [*inputs, *graph.output]:
        if not value.type.HasField("tensor_type"):
            yield f"{value.name!r} is not a tensor"
        elif value.type.tensor_type.elem_type not in TYPES:
            yield f"{value.name!r} has the type {type_name(value.type.tensor_type.elem_type)}"


def _node_faults(graph: Any, weights: Collection[str]) -> Iterator[str]:
    """The operators, and the forms of operators, that are unsupported."""
    on_host = {"", *weights}  # the values that are known before the run; "" is an input that is left out
    used = {output.name for output in graph.output}
    for node in graph.node:
        used.update(node.input)
    for node in graph.node:
        runs_on_host = _runs_on_host(node, on_host)
        if runs_on_host:
            on_host.update(node.output)
        for fault in _faults_of(node, runs_on_host, used):
            yield f"operator {fault}"


def _runs_on_host(node: Any, on_host: set[str]) -> bool:
    """Whether the node's results are computed while the model is translated, and not by the program."""
    if node.op_type in SHAPE_OPERATORS:
        return True
    if not on_host.issuperset(node.input):
        return False
    if node.op_type in OPERATORS:
        return OPERATORS[node.op_type].on_constants != "never"
    return node.op_type in ON_CONSTANTS


def _faults_of(node: Any, runs_on_host: bool, used: Collection[str]) -> list[str]:
    """What is unsupported about one node. `used` names the values that something reads."""
    kind = node.op_type
    if node.domain not in DOMAINS:
        return [f"{node.domain}.{kind}"]
    if any(attribute.type == attribute.SPARSE_TENSOR for attribute in node.attribute):
        return [f"{kind} with a sparse tensor"]
    operator = OPERATORS.get(kind)
    if operator is None:
        if runs_on_host:
            return []
        return [f"{kind} on values that are computed at run time" if kind in ON_CONSTANTS else kind]
    if runs_on_host and operator.on_constants == "evaluator":
        return []  # ONNX's evaluator takes every form of the operator
    inputs = without_omitted(node.input)
    outputs = without_omitted([name if name in used else "" for name in node.output])
    return [f"{kind} with {fault}" for fault in operator.faults(len(inputs), len(outputs), attributes(node))]


def without_omitted(names: Sequence[str]) -> list[str]:
    """The names of a node's inputs or outputs, without the empty ones at the end, which stand for omitted ones."""
    given = list(names)
    while given and not given[-1]:
        given.pop()
    return given


def attributes(node: Any) -> dict[str, Any]:
    """A node's attributes by name, with text as `str`."""
    values = {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        values[attribute.name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return values
