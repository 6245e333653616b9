"""Primitives that exporters write out as several operations: attention and layer normalization.

These passes run after elementwise nodes are fused, so each stretch between two other nodes is one formula.
"""

from __future__ import annotations

import math

import numpy as np

from primlib import expr as e
from primlib.expr import Expr
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.elementwise import formula_of, known_formula, map_node, replaced
from primlib.graph.passes.fusion import MAX_TERMS
from primlib.graph.views import Reshape, Transpose
from primlib.primitives.attention import Attention
from primlib.primitives.matmul import Matmul
from primlib.primitives.norm import LayerNormForward
from primlib.primitives.reduction import Reduction
from primlib.primitives.softmax import SoftmaxForward

SWAMPING = -1e30  # added to a score, a number below this gives itself
X = e.variable("x")


class _Links:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers = graph, graph.readers()
        self.makers = {value: node for node in graph.nodes for value in node.outputs.values()}

    def maker(self, value: Value, kind: type = object) -> Node | None:
        """The node that computes `value`, if it is of this kind, has no attributes and gives nothing else."""
        node = self.makers.get(value)
        if not node or not isinstance(node.op, kind) or node.op.parameters.get("semiring"):
            return None
        return node if len(node.outputs) == 1 and not node.attr.changes_values else None

    def feeder(self, value: Value, kind: type = object) -> Node | None:
        """As `maker`, if only one node reads the value."""
        return self.maker(value, kind) if len(self.readers[value]) == 1 else None

    def unreshaped(self, value: Value) -> Value:
        """The value ahead of reshapes that keep its rows, such as older opsets put around a softmax."""
        while (node := self.feeder(value, Reshape)) and node.inputs["src"].dims[-1:] == value.dims[-1:]:
            value = node.inputs["src"]
        return value


def find_patterns(graph: Graph) -> None:
    """The last node of each pattern is replaced. The others are then dead, unless something else reads them."""
    links = _Links(graph)
    graph.nodes = [new for node in graph.nodes for new in _attention(links, node) or _layer_norm(links, node) or [node]]


def _attention(links: _Links, last: Node) -> list[Node] | None:
    """softmax(scale * query @ key^T + mask) @ value."""
    if links.maker(last.result, Matmul) is not last or "bias" in last.inputs:
        return None
    weights = last.inputs["src"]
    if (guard := links.feeder(weights)) and _is_nan_guard(guard):
        weights = guard.inputs["src_0"]
    softmax = links.feeder(links.unreshaped(weights), SoftmaxForward)
    if not softmax or softmax.op.parameters != SoftmaxForward(softmax.result.desc).parameters:
        return None
    scores = links.unreshaped(softmax.inputs["src"])
    scoring = links.feeder(scores) if scores in links.makers and formula_of(links.makers[scores]) is not None else None
    if scoring and len(known_formula(scoring).nodes()) > MAX_TERMS:
        return None
    for name, products in scoring.inputs.items() if scoring else [("x", scores)]:
        first = links.feeder(products, Matmul)
        parts = _scale_and_mask(known_formula(scoring) if scoring else X, e.variable(name))
        if not first or not parts or "bias" in first.inputs or not products.dims == scores.dims == weights.dims:
            continue
        query, turned, value = first.inputs["src"], first.inputs["weights"], last.inputs["weights"]
        types = {x.dtype for x in (query, turned, value, products, scores, weights, last.result)}
        is_shared = turned.dims[:-2] == value.dims[:-2] and query.dims[:-2] == last.result.dims[:-2]
        if is_shared and types in ({"f32"}, {"f16"}, {"bf16"}):
            return _attention_nodes(last, query, turned, parts[0], parts[1], scoring)
    return None


def _attention_nodes(
    last: Node, query: Value, turned: Value, scale: float, added: Expr | None, scoring: Node | None
) -> list[Node]:
    order = [*range(turned.ndim - 2), turned.ndim - 1, turned.ndim - 2]
    key = Value(query.graph, tuple(turned.dims[axis] for axis in order), turned.dtype)
    nodes = [Node(Transpose(turned.desc, key.desc, order=order), {"src": turned}, {"dst": key}, scope=last.scope)]
    inputs = {"query": query, "key": key, "value": last.inputs["weights"]}
    if added is not None and scoring:
        read = [scoring.inputs[name].dims for name in added.variables()]
        inputs["mask"] = Value(query.graph, np.broadcast_shapes((1,) * query.ndim, *read), "f32")
        nodes.append(map_node(added, scoring.inputs, inputs["mask"], last.scope))
    mask = inputs["mask"].desc if "mask" in inputs else None
    op = Attention(query.desc, key.desc, inputs["value"].desc, mask, last.result.desc, scale=scale)
    return [*nodes, Node(op, inputs, last.outputs, scope=last.scope)]


def _is_nan_guard(node: Node) -> bool:
    """PyTorch's export turns the NaN of a wholly masked row into 0, as the primitive does."""
    x = e.variable("src_0")
    is_nan = e.not_equal(x, x)
    return formula_of(node) in [e.where(test, 0, x) for test in (is_nan, e.not_equal(is_nan, 0))]


def _scale_and_mask(formula: Expr, product: Expr) -> tuple[float, Expr | None] | None:
    """The formula as scale * product + mask, if it is that."""
    if formula is product:
        return 1.0, None
    holding = [i for i, arg in enumerate(formula.args) if product in arg.nodes()]
    if len(holding) != 1 or not (inner := _scale_and_mask(formula.args[holding[0]], product)):
        return None
    (scale, mask), (position,) = inner, holding
    other = formula.args[-2 if position == len(formula.args) - 1 else -1] if len(formula.args) > 1 else e.lift(math.nan)
    number = other.number if other.op == "constant" else math.nan
    if formula.op == "add":
        return scale, other if mask is None else mask + other
    if (formula.op, position) in [("mul", 0), ("mul", 1), ("div", 0)] and mask is None and 1e-9 < abs(number) < 1e9:
        return scale * (number if formula.op == "mul" else 1 / number), None
    if formula.op == "where" and position and number < SWAMPING:
        kept = 0 if mask is None else mask
        return scale, e.where(formula.args[0], *((kept, other) if position == 1 else (other, kept)))
    return None


def _layer_norm(links: _Links, last: Node) -> list[Node] | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) along the last axis. What follows becomes a post-op."""
    if formula_of(last) is None or any(x.dtype != "f32" for x in (*last.inputs.values(), last.result)):
        return None
    named = {e.variable(name): value for name, value in last.inputs.items()}
    for quotient in known_formula(last).nodes():
        if quotient.op != "div" or not named.keys() >= set(quotient.args):
            continue
        centred, root = (named[arg] for arg in quotient.args)
        x, epsilon = _centred_from(links, centred), _deviation_of(links, root, centred)
        if x is not None and epsilon is not None and x.dims == last.result.dims:
            normal, rest = Value(x.graph, x.dims, x.dtype), replaced(known_formula(last), {quotient: X})
            op = LayerNormForward(x.desc, normal.desc, epsilon=epsilon)
            return [
                Node(op, {"src": x}, {"dst": normal}, scope=last.scope),
                map_node(rest, {**last.inputs, "x": normal}, last.result, last.scope),
            ]
    return None


def _centred_from(links: _Links, centred: Value) -> Value | None:
    node = links.maker(centred)
    formula = formula_of(node) if node else None
    if node is None or formula is None or formula.op != "sub" or any(arg.op != "variable" for arg in formula.args):
        return None
    x, mean = (node.inputs[arg.text] for arg in formula.args)
    return x if _row_mean_of(links, mean) is x and x.ndim > 1 else None


def _deviation_of(links: _Links, root: Value, centred: Value) -> float | None:
    """The epsilon with which `root` is the standard deviation of the rows of `centred`."""
    node, only = links.maker(root), e.variable("src_0")
    formula = formula_of(node) if node else None
    if node is None or formula is None or formula.op != "sqrt" or formula.args[0].op != "add":
        return None
    variance, epsilon = formula.args[0].args
    squares = _row_mean_of(links, node.inputs["src_0"]) if variance is only else None
    squaring = links.maker(squares) if squares is not None else None
    is_square = squaring and formula_of(squaring) is only * only and squaring.inputs["src_0"] is centred
    return epsilon.number if is_square and epsilon.op == "constant" and 0 <= epsilon.number < math.inf else None


def _row_mean_of(links: _Links, mean: Value) -> Value | None:
    node = links.maker(mean, Reduction)
    is_mean = node and (node.op.parameters["algorithm"], node.op.parameters["axes"]) == ("mean", (mean.ndim - 1,))
    return node.inputs["src"] if node and is_mean and mean.dtype == node.inputs["src"].dtype == "f32" else None
