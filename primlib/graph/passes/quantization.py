"""Keeps a quantized model in integers.

An exporter writes such a model as float operations, each between a dequantization and a quantization. These passes run
before the weights' dequantizations could be folded:

1. Signed activations become unsigned, because processors multiply unsigned bytes by signed weights.
2. Whatever only moves or selects elements is done on the integers, and their dequantization comes after it.
3. A quantization that merely undoes a dequantization is dropped.
4. Products read the integers; see quantized_products.py.
5. A quantization of what an integer product gave multiplies by the reciprocal of its scale.

The rest is ordinary fusion, which makes the scales, the bias, a residual and the next quantization one post-op.
"""

from __future__ import annotations

import numpy as np

from primlib.dtypes import BYTE_TYPES
from primlib.expr import Expr, call
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.elementwise import copy, elementwise
from primlib.graph.ops.linear_quantization import (
    Conversion,
    as_dequantization,
    as_quantization,
    dequantize_linear,
    quantize_linear,
)
from primlib.graph.passes.folding import drop_dead_nodes, fold_constants
from primlib.graph.passes.quantized_products import is_integer_product, multiply_integers
from primlib.graph.passes.rewriter import Rewriter
from primlib.graph.views import ViewOp
from primlib.layout import MemoryDesc
from primlib.primitives.pool import PoolForward

ROUNDING = 1.5 * 2**23  # adding it leaves a small f32 no bits for a fraction


def keep_integers(graph: Graph) -> None:
    if not any(as_dequantization(node) or as_quantization(node) or is_integer_product(node) for node in graph.nodes):
        return
    fold_constants(graph, spares=as_dequantization)
    for rewrite in make_unsigned, move_integers, drop_round_trips, multiply_integers, multiply_by_reciprocals:
        rewrite(graph)
        drop_dead_nodes(graph)


def _is_constant(graph: Graph, found: Conversion | None) -> bool:
    """Whether there is a conversion, and its scale and zero point are known."""
    return found is not None and found.scale in graph.constants and found.zero_point in graph.constants


def _numbers(graph: Graph, found: Conversion | None) -> tuple[float, int] | None:
    """The scale and the zero point, if the whole tensor has one known pair and the scale keeps the order."""
    if found is None or not _is_constant(graph, found) or not found.scale.size == found.zero_point.size == 1:
        return None
    scale, zero_point = (graph.constants[x].item() for x in (found.scale, found.zero_point))
    return (scale, zero_point) if 0 < scale < np.inf and found.zero_point.dtype in BYTE_TYPES else None


def make_unsigned(graph: Graph) -> None:
    """A signed quantization that is only ever dequantized gets 128 added, and so do the zero points."""
    readers = graph.readers()

    def shifted(zero_point: Value) -> Value:
        return graph.constant(graph.constants[zero_point].astype(np.int16) + 128, "u8")

    def is_signed(found: Conversion | None) -> bool:
        return found is not None and _is_constant(graph, found) and found.zero_point.dtype == "s8"

    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            found = as_quantization(node)
            if found is None or node.result.dtype != "s8":
                continue
            inverses = {reader: as_dequantization(reader) for reader in readers[node.result]}
            if not all(map(is_signed, [found, *inverses.values()])):
                continue
            with rewriter.replacing(node):
                unsigned = quantize_linear(found.x, found.scale, shifted(found.zero_point), "u8")
            for reader, inverse in inverses.items():
                assert reader and inverse
                with rewriter.replacing(reader):
                    floats = dequantize_linear(
                        unsigned, inverse.scale, shifted(inverse.zero_point), reader.result.dtype
                    )
                    rewriter.redefine(reader.result, floats)


def move_integers(graph: Graph) -> None:
    """A view or a maximum of a dequantized activation becomes the dequantization of a view or a maximum."""
    with Rewriter(graph) as rewriter:
        for node in filter(_only_selects, graph.nodes):
            found = as_dequantization(rewriter.maker(node.inputs["src"]))
            if found is None or found.x in graph.constants or not _numbers(graph, found):
                continue
            op = node.op.with_tensors({"src": found.x.desc, "dst": MemoryDesc(node.result.desc.dims, found.x.dtype)})
            scale, zero_point = (_with_rank_of(node.result, x) for x in (found.scale, found.zero_point))
            with rewriter.replacing(node):
                moved = graph.add(op, {"src": found.x}, scalar=not node.result.dims).result
                rewriter.redefine(node.result, dequantize_linear(moved, scale, zero_point, node.result.dtype))


def _only_selects(node: Node) -> bool:
    """Whether each element of the result is one of the source. A window that lies wholly in the padding has none."""
    op = node.op
    if not isinstance(op, PoolForward):
        return isinstance(op, ViewOp)
    is_plain_maximum = op.algorithm == "max" and len(node.outputs) == 1 and not node.attr.changes_values
    return is_plain_maximum and all(
        axis.dilation == 1 and max(axis.before, axis.after) < axis.kernel for axis in op.axes
    )


def _with_rank_of(model: Value, number: Value) -> Value:
    return number.graph.constant(number.graph.constants[number].reshape([1] * model.ndim), number.dtype)


def drop_round_trips(graph: Graph) -> None:
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            found = as_quantization(node)
            if found is None or found.x.dtype != "f32":
                continue
            inverse = as_dequantization(rewriter.maker(found.x))
            numbers = _numbers(graph, found)
            if inverse and inverse.x.dtype == node.result.dtype and numbers and numbers == _numbers(graph, inverse):
                with rewriter.replacing(node):
                    rewriter.redefine(node.result, copy(inverse.x))


def multiply_by_reciprocals(graph: Graph) -> None:
    """The scale of a product's sums is rounded already, so a division would be no more exact."""
    follow_products: set[Value] = set()
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            if not is_integer_product(node) and follow_products.isdisjoint(node.inputs.values()):
                continue
            follow_products.update(node.outputs.values())
            found = as_quantization(node)
            numbers = _numbers(graph, found)
            if found and numbers and numbers[0] >= np.finfo(np.float32).smallest_normal:
                with rewriter.replacing(node):
                    rewriter.redefine(node.result, _requantized(found.x, *numbers, node.result.dtype))


def _requantized(x: Value, scale: float, zero_point: int, dtype: str) -> Value:
    """The store rounds and saturates. A zero point has to wait for the rounding, or an odd one would turn the ties."""

    def levels(x: Expr) -> Expr:
        scaled = x * (1 / scale)
        return call("to_f32", scaled + ROUNDING) - (ROUNDING - zero_point) if zero_point else scaled

    return elementwise(levels, x, dtype=dtype)
