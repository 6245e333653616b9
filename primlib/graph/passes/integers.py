"""Keeps arithmetic on s32 exact, and fuses IntegerMaps.

A Map computes in f32, which would round an s32. So one whose formula keeps integers whole becomes an IntegerMap. Any
other, such as `floor(x / 3)`, needs f64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from primlib import expr as e
from primlib.dims import bounds
from primlib.dtypes import DTYPES, INTEGERS
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.maps import EXACT_IN_F32, add_map, formula_of, is_truth_value, saturated
from primlib.graph.passes.folding import SMALL, drop_dead_nodes
from primlib.graph.passes.fusion import MAX_TERMS
from primlib.graph.passes.rewriter import Rewriter
from primlib.layout import MemoryDesc
from primlib.primitives.integer_map import IntegerMap
from primlib.primitives.reduction import Reduction
from primlib.runtime.engine import Engine

MAX_INTEGER_INPUTS = 5  # of a fused IntegerMap; with varying dims, each brings a size and a stride for each dim


def make_exact(graph: Graph, engine: Engine) -> dict[str, str]:
    """Make formulas on s32 compute in integers, or else in f64. A device without it gets outputs that guard them.

    The result names those outputs, each with the scope that it watches. A run is exact if all stay below EXACT_IN_F32.
    """
    _use_integer_maps(graph)
    if not engine.has_f64:
        _reduce_in_s64(graph)
        return _add_guards(graph)
    _widen(graph)
    return {}


def _use_integer_maps(graph: Graph) -> None:
    """Turn each formula that f32 may round into an IntegerMap, if that computes the same."""
    with Rewriter(graph) as rewriter:
        for node in filter(_may_round, graph.nodes):
            formula = formula_of(node)
            if formula is not None and _fits_s64(formula, node.inputs):
                rewriter.replace_with_map(node, saturated(formula, node.result.dtype), node.inputs, IntegerMap)


def _fits_s64(formula: e.Expr, inputs: Mapping[str, Value]) -> bool:
    """Whether every term of the formula is an integer that cannot overflow 64 bits."""
    if e.non_integer_term(formula) is not None or any(x.dtype not in INTEGERS for x in inputs.values()):
        return False
    peaks: dict[e.Expr, int] = {}  # a bound on each term's magnitude
    for term in formula.nodes():
        of_args = [peaks[arg] for arg in term.args]
        if term.op == "variable":
            dtype = DTYPES[inputs[term.text].dtype]
            peaks[term] = int(max(-dtype.lowest, dtype.highest))
        elif term.op == "constant":
            peaks[term] = int(abs(term.number))
        elif term.op == "where":
            peaks[term] = max(of_args[1:])
        else:
            peaks[term] = {"mul": math.prod, "add": sum, "sub": sum}.get(term.op, max)(of_args)  # type: ignore[operator]
        if peaks[term] >= 2**63:
            return False
    return True


def _reduce_in_s64(graph: Graph) -> None:
    """Compute each sum, maximum and minimum of integers that f32 may round in s64, and then saturate it."""
    with Rewriter(graph) as rewriter:
        for node in filter(_may_round, graph.nodes):
            op = node.op
            if not isinstance(op, Reduction) or node.attr.changes_values:
                continue
            if op.algorithm in ("sum", "max", "min") and op.src.dtype in INTEGERS:
                with rewriter.replacing(node):
                    wide = graph.add(replace(op, dst=MemoryDesc(op.dst.dims, "s64")), node.inputs).result
                    rewriter.redefine(node.result, add_map(e.variable("wide"), {"wide": wide}, node.result))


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


def fuse_integer_maps(graph: Graph) -> None:
    """An IntegerMap takes in the numbers that it reads, and the IntegerMaps whose results only it reads."""
    readers = graph.readers()
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            if not isinstance(node.op, IntegerMap):
                continue
            formula = _integer_formula(node)
            inputs = dict(node.inputs)
            for name, x in node.inputs.items():
                maker = rewriter.maker(x)
                if x in graph.constants and _is_one_short_integer(graph.constants[x]):
                    formula = formula.substitute(**{name: int(graph.constants[x].flat[0])})
                elif maker and len(readers[x]) == 1 and _may_join(maker, node, formula):
                    renamed = {inner: e.variable(f"{name}_{inner}") for inner in maker.inputs}
                    formula = formula.substitute(**{name: _integer_formula(maker).substitute(**renamed)})
                    inputs |= {renamed[inner].text: value for inner, value in maker.inputs.items()}
            if formula is not node.op.formula:
                rewriter.replace_with_map(node, formula, inputs, IntegerMap)


def _integer_formula(node: Node) -> e.Expr:
    return node.op.parameters["formula"]


def _is_one_short_integer(array: np.ndarray) -> bool:
    return 0 < array.size <= SMALL and -e.EXACT_IN_F64 < int(array.min()) == int(array.max()) < e.EXACT_IN_F64


def _may_join(maker: Node, reader: Node, formula: e.Expr) -> bool:
    """Whether the reader, whose formula has grown to `formula`, can compute the maker's result in passing."""
    if not isinstance(maker.op, IntegerMap) or maker.result.desc.dims != reader.result.desc.dims:
        return False
    inner = _integer_formula(maker)
    never_wraps = maker.result.dtype == "s64" or is_truth_value(inner)
    has_room = len(formula.variables()) - 1 + len(maker.inputs) <= MAX_INTEGER_INPUTS
    return never_wraps and has_room and len(formula.nodes()) + len(inner.nodes()) <= MAX_TERMS
