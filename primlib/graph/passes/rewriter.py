"""How a pass changes a graph: with the same operations, and so the same checks, that built it.

    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            if is_a_square(node):
                with rewriter.replacing(node):
                    x = node.inputs["src_0"]
                    rewriter.redefine(node.result, mul(x, x))

The nodes that are added inside `replacing` take the old node's place and scope. `redefine` makes one of them compute a
value that exists already, so its readers need not change. `graph.nodes` stays as it was until the rewriter closes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from primlib.errors import InvalidArgument
from primlib.expr import Expr
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.maps import add_map
from primlib.primitives.map import Map


class Rewriter:
    """Collects replacements of a graph's nodes. On closing it applies them, and checks that the graph is in order."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._nodes_at = [[node] for node in graph.nodes]  # what stands at each old node's position
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._makers = {value: node for node in graph.nodes for value in node.outputs.values()}
        self._redefined: dict[Value, Value] = {}  # each new value of the open replacement, and the old one it becomes
        self._has_changes = False

    def __enter__(self) -> Rewriter:
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        if error_type is None and self._has_changes:
            self.graph.nodes = [node for nodes in self._nodes_at for node in nodes]
            check_order(self.graph)

    def maker(self, value: Value) -> Node | None:
        """The node that computes `value` after the replacements so far. Inputs, state and constants have none."""
        return self._makers.get(value)

    def position(self, value: Value) -> int:
        """The number of the old node at whose place `value` is computed, or -1 if no node computes it."""
        return self._positions[self._makers[value]] if value in self._makers else -1

    @contextlib.contextmanager
    def replacing(self, node: Node, scope: str | None = None) -> Iterator[None]:
        """Put the nodes that the block adds to the graph in place of `node`, with its scope unless one is given."""
        graph = self.graph
        all_nodes = graph.nodes
        graph.nodes = []
        self._redefined = {}
        try:
            with graph.absolute_scope(node.scope if scope is None else scope):
                yield
            added = [new.with_values(self._redefined) for new in graph.nodes]
        finally:
            graph.nodes = all_nodes
        self._put(node, added)

    @contextlib.contextmanager
    def after(self, node: Node) -> Iterator[None]:
        """Put the nodes that the block adds to the graph right after `node`."""
        with self.replacing(node):
            self.graph.nodes.append(node)
            yield

    def redefine(self, old: Value, new: Value) -> None:
        """Let the node that computes `new`, which the open block has added, compute `old` instead."""
        if (new.desc.dims, new.dtype) != (old.desc.dims, old.dtype):
            raise InvalidArgument(f"new is {new}; to stand for {old}, it needs the same dims and type")
        is_added = any(new is output for node in self.graph.nodes for output in node.outputs.values())
        if not is_added or new in self._redefined:
            raise InvalidArgument(f"new is {new}; it must be a result of this replacement, and stand for one value")
        self._redefined[new] = old

    def replace_with_map(self, node: Node, formula: Expr, inputs: Mapping[str, Value], kind: type[Map] = Map) -> None:
        """Compute the node's one result by a formula over `inputs` instead."""
        with self.replacing(node):
            self.redefine(node.result, add_map(formula, inputs, node.result, kind))

    def remove(self, node: Node) -> None:
        """Drop a node whose results nothing reads any more, or another node computes."""
        self._put(node, [])

    def _put(self, old: Node, added: list[Node]) -> None:
        position = self._positions.pop(old)
        nodes = self._nodes_at[position]
        index = nodes.index(old)
        nodes[index : index + 1] = added
        for value in old.outputs.values():
            if self._makers.get(value) is old:
                del self._makers[value]
        for node in added:
            self._positions[node] = position
            self._makers.update(dict.fromkeys(node.outputs.values(), node))
        self._has_changes = True


def check_order(graph: Graph) -> None:
    """Raise unless each value is computed once, before anything reads it."""
    known = {*graph.inputs.values(), *graph.states.values(), *graph.constants}
    for node in graph.nodes:
        if not known.issuperset(node.inputs.values()):
            raise InvalidArgument(f"a rewrite leaves {type(node.op).__name__} reading a value that is not yet computed")
        if not known.isdisjoint(node.outputs.values()):
            raise InvalidArgument(f"a rewrite leaves {type(node.op).__name__} computing a value a second time")
        known.update(node.outputs.values())
    if not known.issuperset([*graph.outputs.values(), *graph.updates.values()]):
        raise InvalidArgument("a rewrite leaves an output or a state's next contents uncomputed")
