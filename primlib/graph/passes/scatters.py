"""A table of embeddings that is also the weights of a product has two gradients, which are added.

One of them is mostly zeros. This pass scatters its few rows into the other, so that the zeros are never written.
"""

from __future__ import annotations

from primlib.expr import variable
from primlib.graph.ir import Graph, Node
from primlib.graph.ops.maps import formula_of
from primlib.graph.ops.movement import scatter
from primlib.graph.passes.matching import Matcher
from primlib.graph.passes.rewriter import Rewriter
from primlib.primitives.gather import GatherBackward


def scatter_into_sums(graph: Graph) -> None:
    matcher = Matcher(graph)
    with Rewriter(graph) as rewriter:
        for node in filter(_adds_like_values, graph.nodes):
            first, second = node.inputs.values()
            for dense, sparse in (first, second), (second, first):
                maker = matcher.private_maker(sparse, GatherBackward)
                if maker is None or maker.inputs["diff_dst"].dtype != dense.dtype:
                    continue
                indices, rows = maker.inputs["indices"], maker.inputs["diff_dst"]
                with rewriter.replacing(node):
                    rewriter.redefine(node.result, scatter(dense, indices, rows, maker.op.parameters["axis"], "sum"))
                break


def _adds_like_values(node: Node) -> bool:
    """Whether the node is the sum of two values that have its dims, in a type that a scatter sums in."""
    if [x.desc for x in node.inputs.values()] != [node.result.desc] * 2 or node.result.dtype not in ("f32", "f64"):
        return False
    first, second = map(variable, node.inputs)
    return bool(node.result.dims) and any(formula_of(node) is total for total in (first + second, second + first))
