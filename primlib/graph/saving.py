"""The saved form of a graph: a safetensors file of its arrays' bytes, described by JSON.

Loading runs nothing from the file. It names classes only from a closed set, and builds the graph through the checks
that any other graph passes. Values are numbered in the order of inputs, state, constants and the nodes' outputs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

import primlib
from primlib import codec
from primlib.dims import size_from_json, size_to_json
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_int
from primlib.graph import files
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.views import ReshapeView, SizeNumber, SliceView, TransposeView, Update
from primlib.op import Op

VERSION = 2  # adds Dims, prologues, and more ops and attributes

# The ops that only graphs have, by their names in a file.
_GRAPH_OPS: dict[str, type[Op]] = {
    "Reshape": ReshapeView,
    "SizeNumber": SizeNumber,
    "Slice": SliceView,
    "Transpose": TransposeView,
    "Update": Update,
}
_SAVED_NAMES = {kind: name for name, kind in _GRAPH_OPS.items()}


def save(graph: Graph, path: files.FilePath) -> None:
    """Write the graph to a file, which `load` reads."""
    values = [*graph.inputs.values(), *graph.states.values(), *graph.constants]
    for node in graph.nodes:
        values += _results(node)
    numbers = {value: number for number, value in enumerate(values)}

    def numbered(named: Mapping[str, Value]) -> dict[str, int]:
        return {name: numbers[value] for name, value in named.items()}

    nodes = []
    for node in graph.nodes:
        attr = codec.encode(node.attr, layouts=False)
        is_scalar = not node.result.dims
        nodes.append([_encode_op(node.op), attr, numbered(node.inputs), node.scope, is_scalar])
    description = {
        "inputs": [[name, _encode_dims(x.dims), x.dtype] for name, x in graph.inputs.items()],
        "state": [[name, x.dims, x.dtype, graph.initial[x].shape] for name, x in graph.states.items()],
        "constants": [[x.dims, x.dtype] for x in graph.constants],
        "nodes": nodes,
        "outputs": numbered(graph.outputs),
        "updates": numbered(graph.updates),
    }
    arrays = graph.initial | graph.constants
    stored = {value: np.asarray(array, DTYPES[value.dtype].numpy) for value, array in arrays.items()}
    tensors = {str(numbers[value]): array.reshape(-1).view(np.uint8) for value, array in stored.items()}
    files.write(path, "program", VERSION, description, tensors)


def load(path: files.FilePath) -> Graph:
    """The graph that `Graph.save` or `Program.save` wrote, in this release or an earlier one."""
    graph = Graph()
    values: list[Value] = []
    namespaces = primlib, SimpleNamespace(**_GRAPH_OPS)
    with files.reading(path, "program", VERSION) as (description, tensors):

        def next_array(dims: list[int], dtype: str) -> np.ndarray:
            return tensors[str(len(values))].view(DTYPES[dtype].numpy).reshape(dims)

        def value(number: int) -> Value:
            return values[check_int("the number of a value", number, 0, len(values) - 1)]

        for name, dims, dtype in description["inputs"]:
            values.append(graph.input(name, _decode_dims(dims), dtype))
        for name, dims, dtype, stored_dims in description["state"]:
            values.append(graph.state(name, dims, dtype, next_array(stored_dims, dtype)))
        for dims, dtype in description["constants"]:
            values.append(graph.constant(next_array(dims, dtype), dtype))
        for op, attr, inputs, scope, is_scalar in description["nodes"]:
            given = {name: value(number) for name, number in inputs.items()}
            with graph.scope(scope):
                node = graph.add(codec.decode(op, *namespaces), given, codec.decode(attr, *namespaces), is_scalar)
            values += _results(node)
        for name, number in description["outputs"].items():
            graph.output(name, value(number))
        for name, number in description["updates"].items():
            graph.assign(name, value(number))
    return graph


def _results(node: Node) -> list[Value]:
    """The node's outputs, in the order in which a file numbers them."""
    return [node.outputs[name] for name in sorted(node.outputs)]


def _encode_op(op: Op) -> Any:
    kind = type(op)
    if kind not in _SAVED_NAMES and getattr(primlib, kind.__name__, None) is not kind:
        raise InvalidArgument(f"{kind.__name__} is not primlib's own class of that name; it cannot be saved")
    (fields,) = codec.encode(op, layouts=False).values()
    return {_SAVED_NAMES.get(kind, kind.__name__): fields}


def _encode_dims(dims: Sequence[Any]) -> list[Any]:
    return [size_to_json(size) for size in dims]


def _decode_dims(data: Any) -> list[Any]:
    return [size_from_json(size) for size in data]
