"""The saved form of a graph: a safetensors file of its arrays' bytes, described by JSON.

Loading runs nothing from the file. It names classes only from a closed set, and builds the graph through the checks
that any other graph passes. Values are numbered in the order of inputs, state, constants and the nodes' outputs.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

import primlib
from primlib.attr import Attr, PostFormula, PostOp, Quant
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.expr import Expr
from primlib.graph import files
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.views import Reshape, Slice, Transpose, Update
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.semiring import SEMIRINGS, Semiring

VERSION = 1
_VIEWS = {kind.__name__: kind for kind in (Reshape, Slice, Transpose, Update)}


def save(graph: Graph, path: files.FilePath) -> None:
    made = (value for node in graph.nodes for value in _results(node))
    values = [*graph.inputs.values(), *graph.states.values(), *graph.constants, *made]
    numbers, arrays = {value: number for number, value in enumerate(values)}, graph.initial | graph.constants

    def named(given: Mapping[str, Value]) -> dict[str, int]:
        return {name: numbers[value] for name, value in given.items()}

    description = {
        "inputs": [[name, x.dims, x.dtype] for name, x in graph.inputs.items()],
        "state": [[name, x.dims, x.dtype, arrays[x].shape] for name, x in graph.states.items()],
        "constants": [[x.dims, x.dtype] for x in graph.constants],
        "nodes": [
            [_encode(node.op), _encode(node.attr), named(node.inputs), node.scope, not node.result.dims]
            for node in graph.nodes
        ],
        "outputs": named(graph.outputs),
        "updates": named(graph.updates),
    }
    tensors = {str(numbers[value]): array.reshape(-1).view(np.uint8) for value, array in arrays.items()}
    files.write(path, "program", VERSION, description, tensors)


def load(path: files.FilePath) -> Graph:
    """The graph that `Graph.save` or `Program.save` wrote, in this release or an earlier one."""
    graph, values = Graph(), list[Value]()
    with files.reading(path, "program", VERSION) as (description, tensors):

        def next_array(dims: list[int], dtype: str) -> np.ndarray:
            return tensors[str(len(values))].view(DTYPES[dtype].numpy).reshape(dims)

        def value(number: int) -> Value:
            return values[check_int("the number of a value", number, 0, len(values) - 1)]

        for name, dims, dtype in description["inputs"]:
            values.append(graph.input(name, dims, dtype))
        for name, dims, dtype, stored in description["state"]:
            values.append(graph.state(name, dims, dtype, next_array(stored, dtype)))
        for dims, dtype in description["constants"]:
            values.append(graph.constant(next_array(dims, dtype), dtype))
        for op, attr, inputs, scope, scalar in description["nodes"]:
            with graph.scope(scope):
                given = {name: value(number) for name, number in inputs.items()}
                values += _results(graph.add(_decode(op), given, _decode(attr), scalar))
        for name, number in description["outputs"].items():
            graph.output(name, value(number))
        for name, number in description["updates"].items():
            graph.assign(name, value(number))
    return graph


def _results(node: Node) -> list[Value]:
    return [node.outputs[name] for name in sorted(node.outputs)]


def _encode(item: Any) -> Any:
    """Anything but a number, a string or a sequence becomes {its kind: its parts}."""
    if isinstance(item, (tuple, list)):
        return [*map(_encode, item)]
    if isinstance(item, MemoryDesc):
        return {"desc": [item.dims, item.dtype]}
    if isinstance(item, Expr):
        return {"formula": item.to_json()}
    if isinstance(item, Mapping):
        return {"mapping": {name: _encode(part) for name, part in item.items()}}
    if isinstance(item, Semiring) and SEMIRINGS.get(item.name) is item:
        return item.name
    if not is_dataclass(item):
        return item
    if _class(type(item).__name__) is not type(item):
        raise InvalidArgument(f"{type(item).__name__} is not primlib's own class of that name; it cannot be saved")
    names = [field.name for field in fields(item) if field.init and field.compare]
    return {type(item).__name__: {name: _encode(getattr(item, name)) for name in names}}


def _decode(item: Any) -> Any:
    if isinstance(item, list):
        return tuple(map(_decode, item))
    if not isinstance(item, dict):
        return item
    ((kind, parts),) = item.items()
    if kind == "desc":
        return MemoryDesc(*check_type("desc", parts, list)[:2])
    if kind == "formula":
        return Expr.from_json(parts)
    arguments = {name: _decode(part) for name, part in parts.items()}
    if kind == "PostFormula":
        return PostFormula(arguments["formula"], **dict(arguments["descs"]))
    return arguments if kind == "mapping" else _class(kind)(**arguments)


def _class(name: str) -> type:
    found = _VIEWS.get(name) or getattr(primlib, name, None) if name[:1].isupper() else None
    if not (isinstance(found, type) and issubclass(found, (Op, PostOp, Attr, Quant, Semiring))):
        raise InvalidArgument(f"{name!r} is not one of primlib's operations")
    return found
