"""Arithmetic on s32. Kernels compute in f32, which would round it, unless one of their tensors is f64."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.elementwise import EXACT_IN_F32, formula_of, map_node
from primlib.graph.passes.folding import drop_dead_nodes
from primlib.primitives.reduction import Reduction
from primlib.runtime.engine import Engine


def has_f64(engine: Engine) -> bool:
    return getattr(engine.backend.device, "has_f64", True)


def make_exact(graph: Graph, engine: Engine) -> dict[str, str]:
    """Returns the outputs that it adds and that must stay below EXACT_IN_F32, each with the scope that it watches."""
    if not has_f64(engine):
        return _guard(graph)
    _widen(graph)
    return {}


def _widen(graph: Graph) -> None:
    """Each formula that f32 may round gets a factor of 1 in f64, and so is computed in that."""
    one = functools.cache(lambda ndim: graph.constant(np.ones([1] * ndim), "f64"))
    for number, node in enumerate(graph.nodes):
        if (formula := formula_of(node)) is not None and _may_round(node):
            inputs = {**node.inputs, "one": one(node.result.ndim)}
            graph.nodes[number] = map_node(formula * e.variable("one"), inputs, node.result, node.scope)


def _guard(graph: Graph) -> dict[str, str]:
    """Add an output for the largest magnitude in each s32 tensor that f32 may have rounded."""
    drop_dead_nodes(graph)
    nodes, scopes = list[Node](), dict[str, str]()
    for node in graph.nodes:
        watched = [x for x in (*node.inputs.values(), node.result) if x.dtype == "s32" and x.size]
        peaks = [_peak(x, node) for x in watched] if _may_round(node) else []
        nodes += [node, *(added for peak in peaks for added in peak)]
        for peak in peaks:
            name = f"\0peak {len(scopes)}"
            graph.outputs[name], scopes[name] = peak[-1].result, node.scope
    graph.nodes = nodes
    return scopes


def _may_round(node: Node) -> bool:
    types = {name: value.dtype for name, value in node.inputs.items()}
    if DTYPES[node.result.dtype].is_float or "f64" in types.values():
        return False
    if isinstance(node.op, Reduction):
        is_small_sum = node.op.algorithm == "sum" and node.op.count << DTYPES[types["src"]].bits <= EXACT_IN_F32
        return node.result.dtype == "s32" and not is_small_sum
    if (formula := formula_of(node)) is None or not formula.args:
        return False
    wide = {e.variable(name) for name, dtype in types.items() if dtype == "s32"}
    readers = (term for term in formula.nodes() if not wide.isdisjoint(term.args))
    return node.result.dtype == "s32" or not all(map(_compares_with_small_number, readers))


def _compares_with_small_number(term: e.Expr) -> bool:
    """Rounding keeps the order, so it cannot change such a test."""
    is_small = (arg.op == "constant" and abs(arg.number) < EXACT_IN_F32 for arg in term.args)
    return term.op in ("lt", "le", "eq", "ne") and any(is_small)


def _peak(x: Value, user: Node) -> list[Node]:
    """The nodes that find it. The terms of a sum count together, as they may cancel only after a rounding."""
    nodes = [map_node(abs(e.variable("x")), {"x": x}, Value(x.graph, x.dims, "f32"), user.scope)]
    if isinstance(user.op, Reduction) and user.op.algorithm in ("sum", "mean"):
        nodes.append(_reduction(nodes[-1], "sum", user.op.axes))
    return [*nodes, _reduction(nodes[-1], "max", range(x.desc.ndim))]


def _reduction(feeder: Node, algorithm: str, axes: Sequence[int]) -> Node:
    x = feeder.result
    op = Reduction(x.desc, algorithm=algorithm, axes=axes)
    return Node(op, {"src": x}, {"dst": Value(x.graph, op.dst.dims, "f32")}, scope=feeder.scope)
