"""What can be told of a model before its inputs are known: which values the host needs, and what is unsupported."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from primlib.errors import Unimplemented
from primlib.interop.onnx.header import MAX_SHAPING_INPUT
from primlib.interop.onnx.operators import ON_CONSTANTS, OPERATORS
from primlib.interop.onnx.reading import DOMAINS, kind_of, onnx
from primlib.interop.onnx.types import TYPES, type_name

SHAPE_OPERATORS = ("Shape", "Size")  # their results follow from their input's dims alone


def _all_nodes(graph: Any) -> Iterator[Any]:
    """The graph's nodes in order. Each If is followed by its two branches, written out as plain nodes."""
    for node in graph.node:
        yield node
        for branch in branches(node):
            for tensor in branch.initializer:
                yield onnx.helper.make_node("Constant", [], [tensor.name])
            yield from _all_nodes(branch)
            for result, name in zip(branch.output, node.output):
                yield onnx.helper.make_node("Identity", [result.name], [name])


def branches(node: Any) -> list[Any]:
    """The graphs that an If runs when its condition is false and when it is true. Any other node has none."""
    if node.op_type != "If" or node.domain not in DOMAINS:
        return []
    options = attributes(node)
    return [options["else_branch"], options["then_branch"]]


def _values_read(node: Any) -> Sequence[str]:
    """The inputs of which the node needs the elements, and not only the dims or the type."""
    if node.op_type in SHAPE_OPERATORS:
        return []
    return node.input[:1] if node.op_type == "CastLike" else node.input


def _host_inputs(node: Any) -> list[str]:
    """The inputs that must be known while the node is translated."""
    if node.op_type == "If":
        return list(node.input)
    positions = OPERATORS[kind_of(node)].host_inputs if kind_of(node) in OPERATORS else ()
    return [name for position, name in enumerate(node.input) if position in positions]


def shaping_inputs(graph: Any) -> set[str]:
    """The names of the values that decide dims, such as a Reshape's shape, and of all that they are computed from."""
    needed: set[str] = set()
    for node in reversed(list(_all_nodes(graph))):
        needed.update(_host_inputs(node) if needed.isdisjoint(node.output) else _values_read(node))
    return needed - {""}


def unsupported_kinds(graph: Any, weights: Collection[str]) -> set[str]:
    """ONNX's own operators of which some node is unsupported."""
    return {node.op_type for node, _ in _node_faults(graph, weights) if node.domain in DOMAINS}


def check_support(graph: Any, weights: Collection[str]) -> None:
    """Raise one error that lists everything in the model that primlib lacks."""
    faults = collections.Counter(_port_faults(graph, weights))
    faults.update(f"operator {fault}" for _, fault in _node_faults(graph, weights))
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


def _node_faults(graph: Any, weights: Collection[str]) -> Iterator[tuple[Any, str]]:
    """Each node that is unsupported, with what about it is."""
    nodes = list(_all_nodes(graph))
    on_host = {"", *weights}  # the values that are known before the run; "" is an input that is left out
    may_shape = on_host | {value.name for value in graph.input if _may_be_small(value)}
    used = {output.name for output in graph.output}
    for node in nodes:
        used.update(node.input)
    for node in nodes:
        runs_on_host = _runs_on_host(node, on_host)
        if runs_on_host:
            on_host.update(node.output)
        faults = _faults_of(node, runs_on_host, used)
        if faults or _runs_on_host(node, may_shape):  # so that one fault is not listed again where it leads
            may_shape.update(node.output)
        if not faults and not may_shape.issuperset(_host_inputs(node)):
            faults = [f"{node.op_type} with dims or a choice that the model computes from its data"]
        for fault in faults:
            yield node, fault


def _may_be_small(value: Any) -> bool:
    """Whether an input may have so few elements that its values can decide dims."""
    return math.prod(max(1, dim.dim_value) for dim in value.type.tensor_type.shape.dim) <= MAX_SHAPING_INPUT


def _runs_on_host(node: Any, on_host: set[str]) -> bool:
    """Whether the node's results are computed while the model is translated, and not by the program."""
    if node.op_type in SHAPE_OPERATORS:
        return True
    if not on_host.issuperset(_values_read(node)):
        return False
    if kind_of(node) in OPERATORS:
        return OPERATORS[kind_of(node)].on_constants != "never"
    return node.op_type in ON_CONSTANTS


def _faults_of(node: Any, runs_on_host: bool, used: Collection[str]) -> list[str]:
    """What is unsupported about one node. `used` names the values that something reads."""
    kind = kind_of(node)
    if node.domain not in DOMAINS and kind not in OPERATORS:
        return [kind]
    if kind == "If":
        return []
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
