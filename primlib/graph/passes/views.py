"""Passes that take out what stands between a product and its neighbours: a view after it, and a padding before it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.maps import add_map, formula_of, known_formula
from primlib.graph.ops.shapes import transpose
from primlib.graph.passes.fusion import Readers
from primlib.graph.passes.rewriter import Rewriter
from primlib.graph.views import ReshapeView, TransposeView
from primlib.primitives.conv import ConvForward
from primlib.primitives.matmul import Matmul
from primlib.primitives.pad import Pad


def hoist_maps(graph: Graph) -> None:
    """A Map that alone reads a transposed or reshaped product moves ahead of those views, to become a post-op."""
    readers = graph.readers()
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            if formula_of(node) is None:
                continue
            for name, x in node.inputs.items():
                views = _views_after_product(rewriter, readers, node, x)
                if views:
                    with rewriter.replacing(node):
                        rewriter.redefine(node.result, _add_hoisted(node, name, views))
                    break


def _views_after_product(rewriter: Rewriter, readers: Readers, node: Node, x: Value) -> list[Node]:
    """The views that lead from a product to the Map's input x, the last first, if the Map can move ahead of them."""
    views: list[Node] = []
    maker = rewriter.maker(x)
    while maker and len(readers[maker.result]) == 1 and x.desc == node.result.desc:
        if isinstance(maker.op, (Matmul, ConvForward)):
            return views
        if not _may_pass(node, maker):
            break
        views.append(maker)
        maker = rewriter.maker(maker.inputs["src"])
    return []


def _may_pass(node: Node, view: Node) -> bool:
    """Whether the Map's other inputs can be seen through the inverse of the view."""
    return isinstance(view.op, TransposeView) or (isinstance(view.op, ReshapeView) and len(node.inputs) == 1)


def _add_hoisted(node: Node, name: str, views: list[Node]) -> Value:
    """The Map on the source of the views, which lead to its input `name`, and then the views again."""
    source = views[-1].inputs["src"]
    others = {other: x for other, x in node.inputs.items() if other != name}
    for view in views:
        others = {other: transpose(x, np.argsort(view.op.parameters["order"]).tolist()) for other, x in others.items()}
    result = add_map(known_formula(node), {name: source, **others}, source)
    for view in reversed(views):
        result = source.graph.add(view.op, {"src": result}, scalar=not view.result.dims).result
    return result


def fold_paddings(graph: Graph) -> None:
    """Zeros around an image become the padding of the convolution that reads it."""
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            op = node.op
            if not isinstance(op, ConvForward) or op.semiring or node.attr.quants or op.algorithm == "winograd":
                continue
            pad = rewriter.maker(node.inputs["src"])
            if pad is None or not _surrounds_with_zeros(pad):
                continue
            added = pad.op.parameters["padding"][2:]
            padding = [(axis.before + before, axis.after + after) for axis, (before, after) in zip(op.axes, added)]
            image = pad.inputs["src"]
            with rewriter.replacing(node):
                padded = replace(op, src=image.desc, padding=padding)
                rewriter.redefine(node.result, graph.add(padded, {**node.inputs, "src": image}, node.attr).result)


def _surrounds_with_zeros(node: Node) -> bool:
    """Whether the node only adds fixed numbers of zeros to the spatial dims of an image that is not empty."""
    op = node.op
    if not isinstance(op, Pad) or op.value != 0 or op.flip or any(op.interior) or node.attr.changes_values:
        return False
    are_added = all(isinstance(size, int) and size >= 0 for pair in op.padding for size in pair)
    return are_added and op.padding[0] == op.padding[1] == (0, 0) and op.src.dtype == op.dst.dtype and op.src.size != 0
