"""A traced graph of ATen operators, in which each run of supported ones becomes one program."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.errors import Error, Unimplemented
from primlib.graph.ir import OwnedGraph
from primlib.interop.torch.operators import OPERATORS, SHAPED
from primlib.runtime import extras

torch = extras.load("torch", extra="torch")
TYPES = {torch.float32: "f32", torch.bool: "u8"}
_PLUMBING = ("placeholder", "get_attr", "output")


class Segment:
    """A run of `nodes`, compiled to a program. `constants` gives the arrays of the placeholders that never change."""

    def __init__(self, nodes: Sequence[Any], constants: Mapping[Any, np.ndarray], weights: g.Weights) -> None:
        inside = set(nodes)
        graph = OwnedGraph()
        values: dict[Any, g.Value] = {}
        self.inputs = []
        for source in itertools.chain.from_iterable(node.all_input_nodes for node in nodes):
            if source in inside or source in values:
                continue
            if source in constants:
                values[source] = graph.constant(constants[source])
            else:
                values[source] = _input(graph, source)
                self.inputs.append(source)
        for node in nodes:
            with graph.scope(node.name):
                values[node] = _translate(node, values)
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        for node in self.outputs:
            graph.output(node.name, values[node])
        self.program = graph.compile(weights.engine, weights=weights)

    def __call__(self, *tensors: Any) -> list[Any]:
        results = self.program.run({node.name: x.numpy(force=True) for node, x in zip(self.inputs, tensors)})
        return [_like(torch.from_numpy(results[node.name]), _traced(node)) for node in self.outputs]


def convert(module: Any, constants: Mapping[Any, np.ndarray], weights: g.Weights) -> Counter[str]:
    """Replace the supported runs of a GraphModule by calls of programs, and return what is left, with the reasons."""
    nodes = [node for node in module.graph.nodes if node.op not in _PLUMBING]
    faults: dict[Any, str] = {}
    for node in nodes:
        is_item_of_result = node.target is operator.getitem and node.args[0] in faults
        faults[node] = faults[node.args[0]] if is_item_of_result else _fault(node)
    left = {node for node in nodes if faults[node]}
    for node in reversed(nodes):
        if _must_stay_a_view(node, left):
            left.add(node)
    for is_left, group in itertools.groupby(nodes, left.__contains__):
        run = list(group)
        if not is_left and not all(map(_is_view, run)):
            _replace(module.graph, run, Segment(run, constants, weights))
    module.recompile()
    return Counter(fault for node, fault in faults.items() if fault and node.target is not operator.getitem)


def _must_stay_a_view(node: Any, left: set[Any]) -> bool:
    """A program gives copies, so PyTorch keeps a view that is returned, or that one of its own views is taken of."""
    return _is_view(node) and any(user.op == "output" or (user in left and _is_view(user)) for user in node.users)


def _replace(graph: Any, run: Sequence[Any], segment: Segment) -> None:
    """Put a call of `segment` into an fx graph, in place of the nodes of `run`."""

    def program(*tensors: Any) -> list[Any]:
        return segment(*tensors)

    inside = set(run)
    with graph.inserting_before(run[-1].next):
        call = graph.call_function(program, tuple(segment.inputs))
        for number, node in enumerate(segment.outputs):
            result = graph.call_function(operator.getitem, (call, number))
            result.meta = node.meta
            node.replace_all_uses_with(result, lambda user: user not in inside)
    for node in reversed(run):
        graph.erase_node(node)


def _fault(node: Any) -> str:
    """Why PyTorch must run the node, or "" if it need not. The node is translated alone to find out."""
    try:
        if _name(node) not in OPERATORS and _name(node) not in SHAPED:
            raise Unimplemented("it is not supported")
        if _later_results_are_read(node):
            raise Unimplemented("only its first result is supported")
        graph = OwnedGraph()
        result = _translate(node, {source: _input(graph, source) for source in node.all_input_nodes})
        if (result.dims, result.dtype) != (tuple(_traced(node).shape), TYPES.get(_traced(node).dtype)):
            raise Unimplemented(f"it gives {_traced(node).dtype}")
        if result.dtype == "u8" and _name(node) in ("add.Tensor", "sub.Tensor"):
            raise Unimplemented("it adds bools")
    except TypeError:
        return f"{node.target}: it has an argument that is not supported"
    except Error as error:
        return f"{node.target}: {error}"
    return ""


def _later_results_are_read(node: Any) -> bool:
    """Whether the node gives a tuple, and something reads an item other than its first."""
    if not isinstance(node.meta.get("val"), (tuple, list)):
        return False
    return any(getitem.args[1] != 0 and getitem.users for getitem in node.users)


def _translate(node: Any, values: Mapping[Any, g.Value]) -> g.Value:
    """Add the node to the graph, given the values of the nodes that it reads."""
    arguments, options = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    if node.target is operator.getitem:
        return arguments[0]
    if _name(node) in SHAPED:
        return SHAPED[_name(node)](arguments[0], tuple(_traced(node).shape))
    return OPERATORS[_name(node)](*arguments, **options)


def is_supported(x: Any) -> bool:
    """Whether a program can take x as an input or a constant."""
    return isinstance(x, torch.Tensor) and x.dtype in TYPES and x.is_cpu and x.layout == torch.strided


def base_of(node: Any) -> Any:
    """The node whose memory this one's result lies in."""
    while _is_view(node):
        node = node.args[0]
    return node


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False) or _name(node) in SHAPED


def _name(node: Any) -> str:
    return str(node.target).removeprefix("aten.")


def _traced(node: Any) -> Any:
    """The tensor without data that tracing found for the node's first result."""
    value = node.meta.get("val")
    return value[0] if isinstance(value, (tuple, list)) else value


def _input(graph: g.Graph, node: Any) -> g.Value:
    tensor = _traced(node)
    if not is_supported(tensor):
        raise Unimplemented("it needs dense float32 or bool tensors on the CPU")
    if not all(isinstance(size, int) for size in tensor.shape):
        raise Unimplemented("its dims depend on data")
    return graph.input(node.name, tuple(tensor.shape), TYPES[tensor.dtype])


def _like(result: Any, traced: Any) -> Any:
    """The result in the type of `traced`, and with its strides, which later views were traced for."""
    result = result.to(traced.dtype)
    if result.stride() == traced.stride() or 0 in traced.stride():
        return result
    return torch.empty_strided(traced.shape, traced.stride(), dtype=traced.dtype).copy_(result)
