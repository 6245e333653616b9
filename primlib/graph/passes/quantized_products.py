"""Lets a convolution, a matmul or a gather read the integers that its inputs were dequantized from.

If both factors of a product are bytes whose scales are the same for a whole sum, the product sums integers exactly, and
a Map scales the sums. Otherwise constant weights still stay in 8 or 4 bits, and the kernel dequantizes them as it goes.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from primlib.attr import Attr, Quant
from primlib.dims import bounds
from primlib.dtypes import BYTE_TYPES, DTYPES
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.elementwise import elementwise
from primlib.graph.ops.linear_quantization import as_dequantization
from primlib.graph.passes.folding import rearranged
from primlib.graph.passes.rewriter import Rewriter
from primlib.graph.views import ReshapeView, TransposeView
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.conv import ConvForward
from primlib.primitives.gather import Gather
from primlib.primitives.matmul import Matmul


class _Quantized(NamedTuple):
    """The integers behind a value. The two arrays have their rank, and a size of 1 where all values are equal."""

    integers: Value
    scales: np.ndarray
    zero_points: np.ndarray

    def varies_only_along(self, *axes: int) -> bool:
        shape = np.broadcast_shapes(self.scales.shape, self.zero_points.shape)
        return all(size == 1 or axis in axes for axis, size in enumerate(shape))


def is_integer_product(node: Node) -> bool:
    return isinstance(node.op, (Matmul, ConvForward)) and all(
        node.inputs[x].dtype in BYTE_TYPES for x in ("src", "weights")
    )


def multiply_integers(graph: Graph) -> None:
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            op = node.op
            if is_integer_product(node):
                _sign_weights(rewriter, node)
            if not isinstance(op, (Matmul, ConvForward, Gather)) or not _is_plain(node):
                continue
            name = "src" if isinstance(op, Gather) else "weights"
            weights = _quantized_behind(rewriter, node.inputs[name])
            if weights is None or weights.integers.size == 0:
                continue
            src = None if isinstance(op, Gather) else _quantized_behind(rewriter, node.inputs["src"])
            if src and src.varies_only_along() and weights.varies_only_along(_output_axis(op)) and _fits_s32(op):
                with rewriter.replacing(node):
                    rewriter.redefine(node.result, _add_integer_product(node, src, weights))
            elif weights.integers in graph.constants and _gains_from_narrow_weights(op, weights):
                with rewriter.replacing(node):
                    rewriter.redefine(node.result, _add_with_narrow_weights(node, name, weights))


def _is_plain(node: Node) -> bool:
    op = node.op
    if isinstance(op, ConvForward) and (op.has_group_dim or op.algorithm == "winograd"):
        return False
    return not node.attr.changes_values and not op.parameters.get("semiring") and node.result.dtype != "f64"


def _output_axis(op: Op) -> int:
    """The dim of the weights that the result's channels follow."""
    return 0 if isinstance(op, ConvForward) else op.descs["weights"].ndim - 1


def _fits_s32(op: Op) -> bool:
    dims = op.descs["weights"].dims
    terms = math.prod(dims[1:]) if isinstance(op, ConvForward) else dims[-2]
    return bounds(terms)[1] * 255 * 255 <= DTYPES["s32"].highest


def _gains_from_narrow_weights(op: Op, weights: _Quantized) -> bool:
    return not isinstance(op, ConvForward) or weights.varies_only_along(0)


def _quantized_behind(rewriter: Rewriter, value: Value) -> _Quantized | None:
    """What the value is dequantized from, with known scales and zero points. Weights may be rearranged in between."""
    graph = rewriter.graph
    node = rewriter.maker(value)
    if node and isinstance(node.op, (ReshapeView, TransposeView)):
        inner = _quantized_behind(rewriter, node.inputs["src"])
        if inner is None or inner.integers not in graph.constants:
            return None
        arrays = graph.constants[inner.integers], inner.scales, inner.zero_points
        integers, scales, zero_points = (rearranged(np.broadcast_to(x, inner.integers.dims), node) for x in arrays)
        return _Quantized(graph.constant(integers, inner.integers.dtype), _compact(scales), _compact(zero_points))
    found = as_dequantization(node)
    if found is None or found.zero_point.dtype != found.x.dtype:
        return None
    if found.scale not in graph.constants or found.zero_point not in graph.constants:
        return None
    return _Quantized(found.x, _compact(graph.constants[found.scale]), _compact(graph.constants[found.zero_point]))


def _compact(array: np.ndarray) -> np.ndarray:
    """The array with a size of 1 along each axis along which it does not change."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(0, 1),)]
        if array.strides[axis] == 0 or (array == first).all():
            array = first
    return array


def _signed(weights: _Quantized) -> _Quantized:
    """Constant unsigned weights less 128, and their zero points too."""
    graph = weights.integers.graph
    if weights.integers.dtype != "u8" or weights.integers not in graph.constants:
        return weights
    integers = graph.constant(_less_128(graph.constants[weights.integers]))
    return _Quantized(integers, weights.scales, _less_128(weights.zero_points))


def _less_128(unsigned: np.ndarray) -> np.ndarray:
    return (unsigned ^ 128).view(np.int8)


def _sign_weights(rewriter: Rewriter, node: Node) -> None:
    """The same for a product that was written in integers, if its weights have zero points of their own type."""
    graph = rewriter.graph
    unsigned = {name: x for name, x in node.inputs.items() if name in ("weights", "weights_zero_points")}
    if len(unsigned) < 2 or not all(x.dtype == "u8" and x in graph.constants for x in unsigned.values()):
        return
    inputs = {**node.inputs, **{name: graph.constant(_less_128(graph.constants[x])) for name, x in unsigned.items()}}
    quants = {**node.attr.zero_points, "weights": replace(node.attr.zero_points["weights"], dtype="s8")}
    if not graph.constants[inputs["weights_zero_points"]].any():
        del quants["weights"], inputs["weights_zero_points"]
    op = node.op.with_tensors({"weights": inputs["weights"].desc})
    with rewriter.replacing(node):
        rewriter.redefine(node.result, graph.add(op, inputs, replace(node.attr, zero_points=quants)).result)


def _add_integer_product(node: Node, src: _Quantized, weights: _Quantized) -> Value:
    graph = node.result.graph
    factors = {"src": src, "weights": _signed(weights)}
    inputs = {name: factor.integers for name, factor in factors.items()}
    descs = {name: x.desc for name, x in inputs.items()}
    op = replace(node.op, **descs, bias=None, dst=MemoryDesc(node.result.dims, "s32", "any"))  # type: ignore[call-arg]
    quants = {}
    for name, factor in factors.items():
        if factor.zero_points.any():
            quants[name], inputs[f"{name}_zero_points"] = _spread(graph, factor.zero_points, inputs[name].dtype)
    sums = graph.add(op, inputs, Attr(zero_points=quants)).result

    # A convolution's channels are its second dim, and a matmul's its last.
    along_channels = [-1, *[1] * (sums.ndim - 2)] if isinstance(op, ConvForward) else [-1]
    scales = graph.constant((src.scales.item() * weights.scales.astype(np.float64)).reshape(along_channels), "f32")
    if "bias" not in node.inputs:
        return elementwise(lambda sums, scales: sums * scales, sums, scales, dtype=node.result.dtype)
    bias = node.inputs["bias"].reshape(along_channels) if isinstance(op, ConvForward) else node.inputs["bias"]
    return elementwise(lambda sums, scales, bias: sums * scales + bias, sums, scales, bias, dtype=node.result.dtype)


def _add_with_narrow_weights(node: Node, name: str, weights: _Quantized) -> Value:
    """The node with its argument `name` in integers. A matmul's weights take 4 bits if their values allow."""
    graph = node.result.graph
    integers = weights.integers
    narrow = {"s8": "s4", "u8": "u4"}[integers.dtype]
    lowest, highest = DTYPES[narrow].lowest, DTYPES[narrow].highest
    arrays = graph.constants[integers], weights.zero_points
    if isinstance(node.op, Matmul) and all(lowest <= x.min() and x.max() <= highest for x in arrays):
        integers = graph.constant(graph.constants[integers], narrow)

    inputs = {**node.inputs, name: integers}
    scales, inputs[f"{name}_scales"] = _spread(graph, weights.scales, "f32")
    attr = replace(node.attr, scales={name: scales})
    if weights.zero_points.any():
        zero_points, inputs[f"{name}_zero_points"] = _spread(graph, weights.zero_points, integers.dtype)
        attr = replace(attr, zero_points={name: zero_points})
    op = node.op.with_tensors({name: integers.desc, "dst": node.result.desc})
    return graph.add(op, inputs, attr).result


def _spread(graph: Graph, values: np.ndarray, dtype: str) -> tuple[Quant, Value]:
    """The `Quant` of these scales or zero points, and its argument. Runs of equal values become groups."""
    groups = [_run_length(values, axis) for axis in range(values.ndim)]
    mask = sum(1 << axis for axis, size in enumerate(values.shape) if size > 1)
    quant = Quant(mask, dtype=dtype, groups=groups)
    firsts = values[tuple(slice(None, None, group) for group in groups)]
    return quant, graph.constant(firsts.reshape(quant.desc(values.shape).dims), dtype)


def _run_length(values: np.ndarray, axis: int) -> int:
    """The longest blocks along the axis within which the values do not change."""
    lines = np.moveaxis(values, axis, 0)
    has_changed = (lines[1:] != lines[:-1]).any(axis=tuple(range(1, values.ndim)))
    return max(1, math.gcd(*(np.flatnonzero(has_changed) + 1)))
