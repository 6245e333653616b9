"""What the passes that look for a pattern share. They walk back from the pattern's last node, and replace only that.

The pattern's other nodes are then dead, unless something else reads them. These passes run after elementwise nodes are
fused, so each stretch between two other nodes is one formula.
"""

from __future__ import annotations

from primlib.graph.ir import Graph, Node, Value
from primlib.graph.views import ReshapeView


class Matcher:
    """Finds the nodes behind a graph's values."""

    def __init__(self, graph: Graph) -> None:
        self._readers = graph.readers()
        self._makers = {value: node for node in graph.nodes for value in node.outputs.values()}

    def maker(self, value: Value, kind: type = object) -> Node | None:
        """The node that computes `value`, if its op is of this kind and it is plain.

        A plain node has one output, no semiring, and no attributes that change values.
        """
        node = self._makers.get(value)
        if node is None or not isinstance(node.op, kind):
            return None
        is_plain = len(node.outputs) == 1 and not node.attr.changes_values and not node.op.parameters.get("semiring")
        return node if is_plain else None

    def private_maker(self, value: Value, kind: type = object) -> Node | None:
        """The same as `maker`, if only one node reads the value."""
        return self.maker(value, kind) if len(self._readers[value]) == 1 else None

    def before_reshapes(self, value: Value) -> Value:
        """The value ahead of any reshapes that keep its rows, such as older ONNX opsets put around a softmax."""
        while True:
            node = self.private_maker(value, ReshapeView)
            if node is None or node.inputs["src"].dims[-1:] != value.dims[-1:]:
                return value
            value = node.inputs["src"]
