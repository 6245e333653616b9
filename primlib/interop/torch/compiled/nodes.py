"""The nodes of a traced graph, and their translation by the table of rules.

Tracing leaves a tensor without data on each node. It has the dims, the strides and the type of the node's result.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import primlib.graph as g
from primlib.dims import SymbolicSize
from primlib.graph.ir import Dims, OwnedGraph
from primlib.graph.ops.elementwise import size_as_value
from primlib.interop.torch.aten.table import RULES, Call, Check, Result, by_name, need, translate
from primlib.interop.torch.aten.types import storage_type, torch
from primlib.interop.torch.compiled.sizes import Meanings, Sizes, as_size, evaluate

Node = Any  # of torch.fx


def traced(node: Node) -> Any:
    return node.meta.get("val")


def is_tensor(node: Node) -> bool:
    return isinstance(traced(node), torch.Tensor)


def is_size(node: Node) -> bool:
    return isinstance(traced(node), torch.SymInt | int) and not isinstance(traced(node), bool)


def tensors_of(node: Node) -> list[Any]:
    """The traced tensors among the node's results."""
    results = traced(node) if isinstance(traced(node), tuple | list) else [traced(node)]
    return [x for x in results if isinstance(x, torch.Tensor)]


def is_item(node: Node) -> bool:
    """Whether the node takes one result of a node that has several."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    """Whether the node's result lies in the memory of its first argument."""
    if is_item(node):
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default


def base_of(node: Node) -> Node:
    """The node in whose memory this one's result lies."""
    while is_view(node):
        node = node.args[0]
    return node


def changes_an_argument(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def is_random(node: Node) -> bool:
    """Whether the node draws random numbers. Attention is tagged so, but draws none without dropout."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    arguments = by_name(node.target, node.args, node.kwargs)
    return arguments.get("dropout_p", arguments.get("dropout")) != 0


def shape_at(x: Any, sizes: Sizes) -> tuple[int, ...]:
    return tuple(evaluate(size, sizes) for size in x.shape)


def strides_at(x: Any, sizes: Sizes) -> tuple[int, ...]:
    return tuple(evaluate(stride, sizes) for stride in x.stride())


def dense_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """The dims from the outermost to the innermost, or None if the elements leave gaps or overlap."""
    order = sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1))
    expected = 1
    for dim in reversed(order):
        if shape[dim] != 1 and strides[dim] != expected and 0 not in shape:
            return None
        expected *= shape[dim]
    return tuple(order)


class TranslatedNodes:
    """A graph that grows by traced nodes."""

    def __init__(self, meanings: Meanings) -> None:
        self.graph = OwnedGraph()
        self.values: dict[Node, Any] = {}  # a value, or a list of them for a node with several results
        self.checks: list[Check] = []
        self.random_states: list[str] = []  # the names of their inputs
        self._meanings = meanings

    def dims_of(self, x: Any) -> Dims:
        return tuple(as_size(size, self._meanings) for size in x.shape)

    def add_input(self, node: Node) -> g.Value:
        x = traced(node)
        self.values[node] = self.graph.input(node.name, self.dims_of(x), storage_type(x.dtype))
        return self.values[node]

    def add(self, node: Node) -> None:
        """Translate a node whose tensors have values already."""
        if is_item(node):
            self.values[node] = self.values[node.args[0]][node.args[1]]
            return
        need(node.target in RULES, "primlib has no rule for it")
        call = Call(self.graph, list(self._results(node)), self._random_state, torch.fx.node.map_arg(node.args, traced))
        with self.graph.scope(node.name):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._argument)
            arguments = by_name(node.target, args, kwargs)
            for name in RULES[node.target].numbers:
                if isinstance(arguments.get(name), SymbolicSize):
                    arguments[name] = size_as_value(self.graph, arguments[name], "s64")
            values = translate(node.target, call, (), arguments)
        need(not call.updates, "it changes one of its arguments")
        self.checks += call.checks
        self.values[node] = values[0] if is_tensor(node) else values

    def _argument(self, node: Node) -> Any:
        return as_size(traced(node), self._meanings) if is_size(node) else self.values[node]

    def _results(self, node: Node) -> Iterator[Result | None]:
        """What the node gives, with None for each later result that nothing reads."""
        if is_tensor(node):
            yield Result(self.dims_of(traced(node)), traced(node).dtype)
            return
        read = {user.args[1] for user in node.users if is_item(user)}
        for number, x in enumerate(traced(node) or ()):
            is_wanted = x is not None and (number == 0 or number in read or is_view(node))
            yield Result(self.dims_of(x), x.dtype) if is_wanted else None

    def _random_state(self) -> g.Value:
        self.random_states.append(f"random/{len(self.random_states)}")
        return self.graph.input(self.random_states[-1], (2,), "s32")
