"""Passes that do work at compile time, or drop it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from primlib.dims import dims_of
from primlib.expr import lift, variable
from primlib.formulas import ELTWISE
from primlib.graph.ir import Graph, Node, OwnedGraph
from primlib.graph.ops.maps import formula_of
from primlib.graph.passes.rewriter import Rewriter
from primlib.graph.runtime.runner import evaluate_on_host
from primlib.graph.runtime.sizes import sizes_used_by
from primlib.graph.views import ReshapeView, TransposeView
from primlib.primitives.conv import ConvForward
from primlib.primitives.inner_product import InnerProductForward
from primlib.primitives.norm import BatchNormForward

SMALL = 2**16  # elements; a constant that is larger than this is not made from smaller ones
PASSING = 2**21  # elements; the largest result that is computed only on the way to a constant


def drop_dead_nodes(graph: Graph) -> None:
    """Drop the nodes that no output and no state depends on."""
    needed = {*graph.outputs.values(), *graph.updates.values()}
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs.values()):
            needed.update(node.inputs.values())
            kept.append(node)
    graph.nodes = kept[::-1]


def fold_constants(graph: Graph, spares: Callable[[Node], object] = lambda node: False) -> None:
    """Compute what depends only on constants, but for the nodes that `spares` holds for.

    The NumPy engine does it, so nothing is compiled. A result that is much larger than the constants behind it does not
    become a constant, but it may be computed on the way to a smaller one.
    """
    room = {value: value.size for value in graph.constants}  # the largest constant that each known value may lead to
    kept = set(graph.constants)
    folded = OwnedGraph()  # it borrows the nodes that fold, with their values
    remaining = []
    for node in graph.nodes:
        inputs = node.inputs.values()
        if not all(x in room for x in inputs) or dims_of(*sizes_used_by(node)) or spares(node):
            remaining.append(node)
            continue
        limit = max(SMALL, sum(x.size for x in inputs if x in kept), *(room[x] for x in inputs))
        if node.result.size <= limit:
            kept.update(node.outputs.values())
        else:
            remaining.append(node)
        if node.result.size > max(limit, PASSING):
            continue
        room.update(dict.fromkeys(node.outputs.values(), limit))
        if isinstance(node.op, (ReshapeView, TransposeView)) and node.inputs["src"] in graph.constants:
            graph.constants[node.result] = rearranged(graph.constants[node.inputs["src"]], node)
        else:
            folded.nodes.append(node)
    graph.nodes = remaining
    drop_dead_nodes(graph)
    still_read = [value for value in graph.readers() if value in kept and value not in graph.constants]
    if not still_read:
        return
    folded.constants = graph.constants
    folded.outputs = {str(number): value for number, value in enumerate(still_read)}
    drop_dead_nodes(folded)
    for name, array in evaluate_on_host(folded).items():
        graph.constants[folded.outputs[name]] = array


def rearranged(array: np.ndarray, node: Node) -> np.ndarray:
    """A reshape or a transpose of a constant, as NumPy's view of it, so that the host need not hold weights twice."""
    if isinstance(node.op, TransposeView):
        array = np.atleast_1d(array).transpose(node.op.order)
    return array.reshape(node.result.dims)


def inline_numbers(graph: Graph) -> None:
    """A small constant that repeats one number becomes a part of the formulas that read it."""
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            formula = formula_of(node)
            if formula is None:
                continue
            arrays = {name: graph.constants[x] for name, x in node.inputs.items() if x in graph.constants}
            numbers = {name: float(array.flat[0]) for name, array in arrays.items() if _is_one_number(array)}
            if numbers:
                rewriter.replace_with_map(node, formula.substitute(**numbers), node.inputs)


def _is_one_number(array: np.ndarray) -> bool:
    """Whether a formula's number can stand for the array.

    An f64 may be what makes its kernel compute in f64, and an integer may have more bits than a formula's numbers.
    """
    if not 0 < array.size <= SMALL or array.dtype in (np.float64, np.int32, np.int64):
        return False
    return array.tobytes() == array.flat[:1].tobytes() * array.size


def fold_batch_norms(graph: Graph) -> None:
    """A batch norm of constants goes into the constant weights and bias of the product before it, or becomes a Map."""
    readers = graph.readers()
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            if _is_constant_batch_norm(graph, node):
                is_only_reader = readers[node.inputs["src"]] == [node]
                _fold_batch_norm(rewriter, node, is_only_reader)


def _is_constant_batch_norm(graph: Graph, node: Node) -> bool:
    if not (isinstance(node.op, BatchNormForward) and node.op.global_stats):
        return False
    if len(node.outputs) > 1 or node.attr.changes_values:
        return False
    if any(value.dtype == "f64" for value in [*node.inputs.values(), node.result]):
        return False
    return all(value in graph.constants for name, value in node.inputs.items() if name not in ("src", "src_1"))


def _fold_batch_norm(rewriter: Rewriter, node: Node, is_only_reader: bool) -> None:
    """The norm is (src - mean) * gain + shift. Its residual and its ReLU are left as a Map in any case."""
    graph = rewriter.graph
    mean, gain, shift = _affine_terms(graph, node)
    x = node.inputs["src"]
    inputs = {name: value for name, value in node.inputs.items() if name in ("src", "src_1")}

    product = rewriter.maker(x)
    may_change_x = is_only_reader and x is not inputs.get("src_1")
    if product and may_change_x and _has_constant_weights(graph, product) and np.isfinite(gain).all():
        _scale_product(rewriter, product, mean, gain, shift)
        formula = variable("src")
    else:
        along_channels = [-1 if axis == 1 else 1 for axis in range(x.ndim)]
        for name, array in {"mean": mean, "gain": gain, "shift": shift}.items():
            inputs[name] = graph.constant(array.reshape(along_channels), "f32")
        formula = (variable("src") - variable("mean")) * variable("gain") + variable("shift")

    if "src_1" in inputs:
        formula = formula + variable("src_1")
    if node.op.parameters["relu"]:
        formula = lift(ELTWISE["relu"].forward(formula, 0, 0))
    rewriter.replace_with_map(node, formula, inputs)


def _affine_terms(graph: Graph, node: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the gain and the shift of each channel of a constant batch norm, in f64."""
    names = node.inputs.keys() - {"src", "src_1"}
    arrays = {name: np.asarray(graph.constants[node.inputs[name]], np.float64) for name in names}
    with np.errstate(all="ignore"):
        gain = arrays.get("scale", 1) / np.sqrt(arrays["variance"] + node.op.parameters["epsilon"])
    return arrays["mean"], gain, arrays.get("shift", np.zeros_like(gain))


def _has_constant_weights(graph: Graph, node: Node) -> bool:
    """Whether the node is a plain f32 convolution or inner product whose weights and bias are constants."""
    if not isinstance(node.op, (ConvForward, InnerProductForward)) or node.op.parameters.get("semiring"):
        return False
    if node.attr.changes_values or any(desc.dtype != "f32" for desc in node.op.descs.values()):
        return False
    return all(value in graph.constants for name, value in node.inputs.items() if name != "src")


def _scale_product(rewriter: Rewriter, product: Node, mean: np.ndarray, gain: np.ndarray, shift: np.ndarray) -> None:
    """Change the product's weights and bias, so that it gives (what it gave - mean) * gain + shift."""
    graph = rewriter.graph
    old_weights = graph.constants[product.inputs["weights"]]
    old_bias = graph.constants[product.inputs["bias"]] if "bias" in product.inputs else 0
    by_channel = old_weights.reshape(len(gain), -1) * gain[:, None]
    weights = graph.constant(by_channel.reshape(old_weights.shape), "f32")
    bias = graph.constant((old_bias - mean) * gain + shift, "f32")
    op = replace(product.op, bias=bias.desc)  # type: ignore[call-arg]
    with rewriter.replacing(product):
        scaled = graph.add(op, {**product.inputs, "weights": weights, "bias": bias}, product.attr)
        rewriter.redefine(product.result, scaled.result)
