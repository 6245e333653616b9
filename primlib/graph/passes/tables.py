"""A language model often uses its table of embeddings as the weights of its last product too.

This pass makes the gather read the product's own constant. Lowering then gives both one layout, and so one copy.
"""

from __future__ import annotations

import math

import numpy as np

from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.shapes import reshape, swap_axes
from primlib.graph.passes.rewriter import Rewriter
from primlib.graph.runtime.layouts import large_weights
from primlib.primitives.gather import Gather
from primlib.primitives.matmul import Matmul


def tie_tables(graph: Graph) -> None:
    products = large_weights(graph)
    with Rewriter(graph) as rewriter:
        for node in filter(_gathers_rows, graph.nodes):
            table = node.inputs["src"]
            for weights, product in products.items():
                has_columns = isinstance(product.op, Matmul)
                if weights is not table and _are_equal(graph, table, weights, has_columns):
                    with rewriter.replacing(node):
                        rewriter.redefine(node.result, _rows_of(weights, node.inputs["indices"], has_columns))
                    break


def _gathers_rows(node: Node) -> bool:
    if not isinstance(node.op, Gather) or node.attr.changes_values:
        return False
    table, indices = node.inputs["src"], node.inputs["indices"]
    return table.ndim == 2 and node.op.axis == 0 and indices.dims[1] == 1 and table.dtype == node.result.dtype


def _are_equal(graph: Graph, table: Value, weights: Value, has_columns: bool) -> bool:
    """Whether the table's rows are the weights' rows, or their columns, bit for bit."""
    dims = weights.dims[-2:][::-1] if has_columns else weights.dims
    if table not in graph.constants or (table.dims, table.dtype) != (dims, weights.dtype):
        return False
    if math.prod(dims) != weights.size:
        return False
    rows = graph.constants[weights].reshape(weights.dims[-2:])
    bits = f"u{rows.itemsize}"
    first, second = graph.constants[table].view(bits), (rows.T if has_columns else rows).view(bits)
    is_one_array = first.ctypes.data == second.ctypes.data and first.strides == second.strides
    return is_one_array or (np.array_equal(first[0], second[0]) and np.array_equal(first, second))


def _rows_of(weights: Value, indices: Value, has_columns: bool) -> Value:
    axis = weights.ndim - 1 if has_columns else 0
    indices = reshape(indices, [indices.size if dim == axis else 1 for dim in range(weights.ndim)])
    op = Gather(weights.desc, indices.desc, axis=axis)
    taken = weights.graph.add(op, {"src": weights, "indices": indices}).result
    return reshape(swap_axes(taken, -1, -2), [indices.size, weights.dims[-2]]) if has_columns else taken
