"""Keeps arithmetic on s32 exact. Kernels compute in f32, which would round it, unless one of their tensors is f64."""

from __future__ import annotations

import functools

import numpy as np

from primlib import expr as e
from primlib.dims import bounds
from primlib.dtypes import DTYPES
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.maps import EXACT_IN_F32, add_map, formula_of
from primlib.graph.passes.folding import drop_dead_nodes
from primlib.graph.passes.rewriter import Rewriter
from primlib.primitives.reduction import Reduction
from primlib.runtime.engine import Engine


def make_exact(graph: Graph, engine: Engine) -> dict[str, str]:
    """Make the integer formulas compute in f64, or, on a device without it, add outputs that guard them.

    The result names those outputs, each with the scope that it watches. A run is exact if all stay below EXACT_IN_F32.
    """
    if not engine.has_f64:
        return _add_guards(graph)
    _widen(graph)
    return {}


def _widen(graph: Graph) -> None:
    """Give each formula that f32 may round a factor of 1 in f64, so that it is computed in f64."""
    one_of_rank = functools.cache(lambda ndim: graph.constant(np.ones([1] * ndim), "f64"))
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            formula = formula_of(node)
            if formula is not None and _may_round(node):
                inputs = {**node.inputs, "one": one_of_rank(node.result.ndim)}
                rewriter.replace_with_map(node, formula * e.variable("one"), inputs)


def _add_guards(graph: Graph) -> dict[str, str]:
    """Add an output for the largest magnitude in each s32 tensor that f32 may have rounded."""
    drop_dead_nodes(graph)
    scopes: dict[str, str] = {}
    with Rewriter(graph) as rewriter:
        for node in filter(_may_round, graph.nodes):
            watched = [x for x in (*node.inputs.values(), node.result) if x.dtype == "s32" and x.size != 0]
            with rewriter.after(node):
                for x in watched:
                    name = f"\0peak {len(scopes)}"
                    graph.output(name, _peak(x, node))
                    scopes[name] = node.scope
    return scopes


def _may_round(node: Node) -> bool:
    """Whether computing the node in f32 could give a wrong integer."""
    types = {name: value.dtype for name, value in node.inputs.items()}
    if DTYPES[node.result.dtype].is_float or "f64" in types.values():
        return False
    if isinstance(node.op, Reduction):
        _, most_terms = bounds(node.op.count)
        is_small_sum = node.op.algorithm == "sum" and most_terms * 2 ** DTYPES[types["src"]].bits <= EXACT_IN_F32
        return node.result.dtype == "s32" and not is_small_sum
    formula = formula_of(node)
    if formula is None or not formula.args:
        return False
    if node.result.dtype == "s32":
        return True
    s32_inputs = {e.variable(name) for name, dtype in types.items() if dtype == "s32"}
    terms_on_s32 = [term for term in formula.nodes() if not s32_inputs.isdisjoint(term.args)]
    return not all(map(_compares_with_small_number, terms_on_s32))


def _compares_with_small_number(term: e.Expr) -> bool:
    """Whether the term is a test that rounding cannot change, because rounding keeps the order."""
    has_small_number = any(arg.op == "constant" and abs(arg.number) < EXACT_IN_F32 for arg in term.args)
    return term.op in ("lt", "le", "eq", "ne") and has_small_number


def _peak(x: Value, user: Node) -> Value:
    """The largest magnitude in x. The terms of a sum count together, as they may cancel only after a rounding."""
    magnitudes = add_map(abs(e.variable("x")), {"x": x}, Value(x.graph, x.dims, "f32"))
    if isinstance(user.op, Reduction) and user.op.algorithm in ("sum", "mean"):
        magnitudes = apply_kind(Reduction, {"algorithm": "sum", "axes": user.op.axes}, src=magnitudes)["dst"]
    return apply_kind(Reduction, {"algorithm": "max", "axes": range(x.desc.ndim)}, src=magnitudes)["dst"]
