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
from primlib.interop.onnx.size_arrays import ARITHMETIC
from primlib.interop.onnx.types import TYPES, type_name

SHAPE_OPERATORS = ("Shape", "Size")  # their results follow from their input's dims alone
# The operators that models compute shapes with.
SIZE_OPERATORS = {*ARITHMETIC, "Cast", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
COUNTED = ("Compress", "NonMaxSuppression", "NonZero", "Unique")  # their data decide the size of their result
# The operators that run between two programs. See stages/.
STEPS = (
    "BitCast", "ConcatFromSequence", "Loop", "Optional", "OptionalGetElement", "OptionalHasElement", "Scan",
    "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength",
    "SplitToSequence",
)  # fmt: skip


def _all_nodes(graph: Any) -> Iterator[Any]:
    """The graph's nodes in order. Each is followed by its inner graphs, written out as plain nodes."""
    for node in graph.node:
        yield node
        for inner in inner_graphs(node).values():
            for tensor in inner.initializer:
                yield onnx.helper.make_node("Constant", [], [tensor.name])
            yield from _all_nodes(inner)
        for branch in branches(node):
            for result, name in zip(branch.output, node.output):
                yield onnx.helper.make_node("Identity", [result.name], [name])


def inner_graphs(node: Any) -> dict[str, Any]:
    """The branches of an If or the body of a loop, by the names of their attributes."""
    if node.op_type not in ("If", "Loop", "Scan") or node.domain not in DOMAINS:
        return {}
    return {attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")}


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


def host_inputs(node: Any) -> list[str]:
    """The inputs that must be known while the node is translated."""
    if node.op_type == "If":
        return list(node.input)
    positions = OPERATORS[kind_of(node)].host_inputs if kind_of(node) in OPERATORS else ()
    return [name for position, name in enumerate(node.input) if position in positions]


def shaping_inputs(graph: Any) -> set[str]:
    """The names of the values that decide dims, such as a Reshape's shape, and of all that they are computed from."""
    needed: set[str] = set()
    for node in reversed(list(_all_nodes(graph))):
        needed.update(host_inputs(node) if needed.isdisjoint(node.output) else _values_read(node))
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
        tensor = tensor_type_in(value.type)
        if tensor is None:
            yield f"{value.name!r} is not a tensor, a sequence of tensors, or an optional one of those"
        elif tensor.elem_type not in TYPES:
            yield f"{value.name!r} has the type {type_name(tensor.elem_type)}"


def tensor_type_in(declared: Any) -> Any:
    """The type of a tensor, or of the tensors in a sequence or an optional. Any other type gives None."""
    for wrapper in "optional_type", "sequence_type":
        if declared.HasField(wrapper):
            declared = getattr(declared, wrapper).elem_type
    return declared.tensor_type if declared.HasField("tensor_type") else None


def _node_faults(graph: Any, weights: Collection[str]) -> Iterator[tuple[Any, str]]:
    """Each node that is unsupported, with what about it is."""
    nodes = list(_all_nodes(graph))
    on_host = {"", *weights}  # the values that are known before the run; "" is an input that is left out
    used = {output.name for output in graph.output}
    for node in nodes:
        used.update(node.input)
        used.update(output.name for inner in inner_graphs(node).values() for output in inner.output)
    for node in nodes:
        runs_on_host = _runs_on_host(node, on_host)
        if runs_on_host:
            on_host.update(node.output)
        for fault in _faults_of(node, runs_on_host, used):
            yield node, fault


def needs_stages(graph: Any, weights: Collection[str]) -> bool:
    """Whether one program cannot run the model, even if it is compiled for the values of small inputs."""
    if not all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
        return True
    on_host = {"", *weights}
    from_small_inputs = on_host | {value.name for value in graph.input if _is_small(value)}
    for node in _all_nodes(graph):
        kind = kind_of(node)
        if _runs_on_host(node, on_host):
            on_host.update(node.output)
            from_small_inputs.update(node.output)
        elif kind in STEPS or kind in COUNTED or not from_small_inputs.issuperset(host_inputs(node)):
            return True
        elif kind in (*SIZE_OPERATORS, "And", "Not", "Or") and from_small_inputs.issuperset(node.input):
            from_small_inputs.update(node.output)
    return False


def _is_small(value: Any) -> bool:
    """Whether an input has so few elements that a program can be compiled for its values."""
    dims = value.type.tensor_type.shape.dim
    return all(dim.HasField("dim_value") for dim in dims) and math.prod(x.dim_value for x in dims) <= MAX_SHAPING_INPUT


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
    if kind == "If" or kind in STEPS or kind in COUNTED:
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
    return {attribute.name: _decoded(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


def _decoded(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], bytes):
        return [_decoded(text) for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
