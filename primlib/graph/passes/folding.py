"""Passes that do work at compile time, or drop it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from primlib.expr import lift, variable
from primlib.formulas import ELTWISE
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.elementwise import formula_of, map_node
from primlib.graph.runtime.machine import Machine
from primlib.primitives.conv import ConvForward
from primlib.primitives.inner_product import InnerProductForward
from primlib.primitives.norm import BatchNormForward
from primlib.runtime.engine import Engine

SMALL = 2**16  # elements; a constant that is larger than this is not made from smaller ones


def drop_dead_nodes(graph: Graph) -> None:
    needed, kept = {*graph.outputs.values(), *graph.updates.values()}, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs.values()):
            needed.update(node.inputs.values())
            kept.append(node)
    graph.nodes = kept[::-1]


def fold_constants(graph: Graph) -> None:
    """Compute what depends only on constants. The NumPy engine does it, so nothing is compiled."""
    known, ahead, rest = set(graph.constants), Graph(), []
    for node in graph.nodes:
        limit = max(SMALL, sum(value.size for value in node.inputs.values()))
        if known.issuperset(node.inputs.values()) and node.result.size <= limit:
            known.update(node.outputs.values())
            ahead.nodes.append(node)
        else:
            rest.append(node)
    graph.nodes = rest
    values = [value for value in graph.readers() if value in known and value not in graph.constants]
    ahead.constants, ahead.outputs = graph.constants, {str(number): value for number, value in enumerate(values)}
    machine = Machine(ahead, Engine("cpu"), {})
    machine.execute()
    graph.constants |= {x: machine.outputs[name].to_numpy().reshape(x.dims) for name, x in ahead.outputs.items()}


def inline_numbers(graph: Graph) -> None:
    """A small constant that repeats one number becomes a part of the formulas that read it."""
    for number, node in enumerate(graph.nodes):
        if (formula := formula_of(node)) is not None:
            arrays = {name: graph.constants[x] for name, x in node.inputs.items() if x in graph.constants}
            if numbers := {name: float(array.flat[0]) for name, array in arrays.items() if _is_one_number(array)}:
                graph.nodes[number] = map_node(formula.substitute(**numbers), node.inputs, node.result, node.scope)


def _is_one_number(array: np.ndarray) -> bool:
    """An f64 may be what makes its kernel compute in f64, and an s32 may have more bits than a formula's numbers."""
    is_small = 0 < array.size <= SMALL and array.dtype not in (np.float64, np.int32)
    return is_small and array.tobytes() == array.flat[:1].tobytes() * array.size


def fold_batch_norms(graph: Graph) -> None:
    """A batch norm of constants goes into the constant weights and bias of the product before it, or becomes a Map."""
    readers, nodes = graph.readers(), dict(enumerate(graph.nodes))
    products = {node.result: number for number, node in nodes.items() if _has_constant_weights(graph, node)}
    for number, node in enumerate(graph.nodes):
        given = {name: graph.constants.get(x) for name, x in node.inputs.items() if name not in ("src", "src_1")}
        is_inference = isinstance(node.op, BatchNormForward) and node.op.global_stats and len(node.outputs) == 1
        if not is_inference or node.attr.changes_values or any(array is None for array in given.values()):
            continue
        assert isinstance(node.op, BatchNormForward)
        if any(value.dtype == "f64" for value in [*node.inputs.values(), node.result]):
            continue
        arrays = {name: np.asarray(array, np.float64) for name, array in given.items()}
        with np.errstate(all="ignore"):
            gain = arrays.get("scale", 1) / np.sqrt(arrays["variance"] + node.op.epsilon)
        mean, shift, x = arrays["mean"], arrays.get("shift", 0 * arrays["mean"]), node.inputs["src"]
        inputs = {name: value for name, value in node.inputs.items() if name not in given}
        if x in products and readers[x] == [node] and x is not inputs.get("src_1") and np.isfinite(gain).all():
            nodes[products[x]], formula = _scaled(graph, nodes[products[x]], mean, gain, shift), variable("src")
        else:
            along = [1, x.dims[1], *[1] * (x.ndim - 2)]
            named = {"mean": mean, "gain": gain, "shift": shift}
            inputs |= {name: _constant(graph, array.reshape(along)) for name, array in named.items()}
            formula = (variable("src") - variable("mean")) * variable("gain") + variable("shift")
        formula = formula + variable("src_1") if "src_1" in inputs else formula
        formula = lift(ELTWISE["relu"].forward(formula, 0, 0)) if node.op.relu else formula
        nodes[number] = map_node(formula, inputs, node.result, node.scope)
    graph.nodes = list(nodes.values())


def _has_constant_weights(graph: Graph, node: Node) -> bool:
    if not isinstance(node.op, (ConvForward, InnerProductForward)) or node.op.parameters.get("semiring"):
        return False
    is_plain = all(desc.dtype == "f32" for desc in node.op.descs.values()) and not node.attr.changes_values
    return is_plain and all(value in graph.constants for name, value in node.inputs.items() if name != "src")


def _scaled(graph: Graph, node: Node, mean: np.ndarray, gain: np.ndarray, shift: np.ndarray) -> Node:
    """The product that gives (what `node` gives - mean) * gain + shift."""
    old = {name: graph.constants[value] for name, value in node.inputs.items() if name != "src"}
    weights = _constant(graph, (old["weights"].reshape(len(gain), -1) * gain[:, None]).reshape(old["weights"].shape))
    bias = _constant(graph, (old.get("bias", 0) - mean) * gain + shift)
    op = replace(node.op, bias=bias.desc)  # type: ignore[call-arg]
    return replace(node, op=op, inputs={**node.inputs, "weights": weights, "bias": bias})


def _constant(graph: Graph, array: np.ndarray) -> Value:
    return graph.constant(array, "f32")
