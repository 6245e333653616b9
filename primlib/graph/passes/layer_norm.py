"""Finds layer normalization that is written out as several operations, and puts the primitive in its place.

The pattern is this, along the last axis, and in a type whose intermediate results need not be rounded:

    centred = x - mean(x)
    deviation = sqrt(mean(centred * centred) + epsilon)
    result = f(centred / deviation)

RMS normalization is found too. It has `mean(x * x)` under the root, and may multiply by `1 / deviation`.

The rest of the last formula, f, stays a Map, which a later pass makes the primitive's post-op.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from primlib import expr as e
from primlib.expr import Expr
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.maps import add_map, formula_of, known_formula, replace_terms
from primlib.graph.ops.norms import layer_norm
from primlib.graph.passes.matching import Matcher
from primlib.graph.passes.rewriter import Rewriter
from primlib.primitives.reduction import Reduction

_ONLY_INPUT = e.variable("src_0")


class _FoundLayerNorm(NamedTuple):
    x: Value
    epsilon: float
    quotient: Expr  # the term of the last formula that the primitive computes
    rms: bool


def find_layer_norms(graph: Graph, unrounded: Collection[str]) -> None:
    matcher = Matcher(graph)
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            found = _match(matcher, node, unrounded)
            if found is None:
                continue
            with rewriter.replacing(node):
                inputs = {**node.inputs, "normalized": layer_norm(found.x, epsilon=found.epsilon, rms=found.rms)}
                rest = replace_terms(known_formula(node), {found.quotient: e.variable("normalized")})
                rewriter.redefine(node.result, add_map(rest, inputs, node.result))


def _match(matcher: Matcher, last: Node, unrounded: Collection[str]) -> _FoundLayerNorm | None:
    """The layer norm whose quotient is a part of the Map `last`, if there is one."""
    formula = formula_of(last)
    if formula is None or any(
        value.dtype not in ("f32", "f16", "bf16") for value in (*last.inputs.values(), last.result)
    ):
        return None
    for term in formula.nodes():
        if term.op not in ("div", "mul") or not _reads_inputs_directly(term):
            continue
        first, second = (last.inputs[arg.text] for arg in term.args)
        if first.dtype != second.dtype or first.dtype not in unrounded:
            continue
        is_inverse = term.op == "mul"
        for numerator, deviation in [(first, second), (second, first)] if is_inverse else [(first, second)]:
            epsilon = _epsilon_of(matcher, deviation, numerator, is_inverse)
            if epsilon is not None and numerator.ndim > 1 and numerator.dims == last.result.dims:
                x = _before_centring(matcher, numerator)
                return _FoundLayerNorm(numerator if x is None else x, epsilon, term, rms=x is None)
    return None


def _reads_inputs_directly(term: Expr) -> bool:
    return all(arg.op == "variable" for arg in term.args)


def _map_behind(matcher: Matcher, value: Value, operation: str) -> Node | None:
    """The Map that computes `value`, if the outermost operation of its formula is this one, all in one type."""
    node = matcher.maker(value)
    formula = formula_of(node) if node else None
    if node is None or formula is None or any(x.dtype != value.dtype for x in node.inputs.values()):
        return None
    return node if formula.op == operation else None


def _before_centring(matcher: Matcher, centred: Value) -> Value | None:
    """The x for which `centred` is x - mean(x)."""
    node = _map_behind(matcher, centred, "sub")
    if node is None or not _reads_inputs_directly(known_formula(node)):
        return None
    x, mean = (node.inputs[arg.text] for arg in known_formula(node).args)
    return x if x.ndim > 1 and _before_row_mean(matcher, mean) is x else None


def _epsilon_of(matcher: Matcher, deviation: Value, centred: Value, is_inverse: bool) -> float | None:
    """The epsilon for which `deviation` is sqrt(mean(centred * centred) + epsilon), or is 1 over that."""
    root = _map_behind(matcher, deviation, "div" if is_inverse else "sqrt")
    if root is None:
        return None
    formula = known_formula(root)
    if is_inverse:
        one, formula = formula.args
        if one is not e.lift(1) or formula.op != "sqrt":
            return None
    (radicand,) = formula.args
    if radicand.op != "add":
        return None
    variance, epsilon = radicand.args
    if variance is not _ONLY_INPUT or epsilon.op != "constant" or not 0 <= epsilon.number < math.inf:
        return None
    squares = _before_row_mean(matcher, root.inputs["src_0"])
    return epsilon.number if squares is not None and _is_square_of(matcher, squares, centred) else None


def _is_square_of(matcher: Matcher, squares: Value, x: Value) -> bool:
    node = _map_behind(matcher, squares, "mul")
    return node is not None and known_formula(node) is _ONLY_INPUT * _ONLY_INPUT and node.inputs["src_0"] is x


def _before_row_mean(matcher: Matcher, mean: Value) -> Value | None:
    """The value of which `mean` is the mean along the last axis."""
    node = matcher.maker(mean, Reduction)
    if node is None or mean.dtype != node.inputs["src"].dtype:
        return None
    parameters = node.op.parameters
    is_row_mean = parameters["algorithm"] == "mean" and parameters["axes"] == (mean.ndim - 1,)
    return node.inputs["src"] if is_row_mean else None
