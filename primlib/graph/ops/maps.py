"""Nodes that apply one formula to each element. Elementwise operations make them, and passes read and remake them."""

from __future__ import annotations

from collections.abc import Mapping

from primlib import expr as e
from primlib.dtypes import DTYPES, FOUR_BITS
from primlib.expr import Expr
from primlib.formulas import ELTWISE
from primlib.graph.ir import Node, Value
from primlib.primitives.map import Map

EXACT_IN_F32 = 2**24  # an f32 holds every integer up to this


def add_map(formula: Expr, inputs: Mapping[str, Value], like: Value, kind: type[Map] = Map) -> Value:
    """Append a map of this kind to the graph of `like`. Its result has the dims and the type of `like`.

    The formula's variables are names in `inputs`. The node takes each value that is read once, in the order given.
    """
    used = set(formula.variables())
    values = dict.fromkeys(value for name, value in inputs.items() if name in used)
    arguments = {value: f"src_{number}" for number, value in enumerate(values)}
    formula = formula.substitute(**{name: e.variable(arguments[inputs[name]]) for name in used})
    op = kind([value.desc for value in arguments], like.desc, formula=formula)
    return like.graph.add(op, {name: value for value, name in arguments.items()}, scalar=not like.dims).result


def formula_of(node: Node) -> Expr | None:
    """The node's one output as a formula over the names of its inputs, or None unless the node is just that.

    It is a formula of real numbers, so an IntegerMap has none.
    """
    if node.op.computes_in_integers:
        return None
    formula = getattr(node.op, "formula", None)
    if not isinstance(formula, Expr) or len(node.outputs) > 1 or node.attr.changes_values:
        return None
    is_only_for_reorders = any(desc.dtype in (*FOUR_BITS, "e8m0") for desc in node.op.descs.values())
    return None if is_only_for_reorders else formula


def known_formula(node: Node) -> Expr:
    """The formula of a node that is known to have one."""
    formula = formula_of(node)
    assert formula is not None
    return formula


def is_truth_value(formula: Expr) -> bool:
    """Whether the formula gives only 1 and 0, which every type holds."""
    return formula.op == "where" and formula.args[1:] == (e.lift(1), e.lift(0))


def saturated(formula: Expr, dtype: str) -> Expr:
    """A formula of integers, limited to the range of `dtype`."""
    if dtype == "s64" or is_truth_value(formula):
        return formula
    return e.clamp(formula, DTYPES[dtype].lowest, DTYPES[dtype].highest)


def is_relu(node: Node) -> bool:
    """Whether the node is a ReLU that changes neither type nor dims."""
    if [x.desc for x in node.inputs.values()] != [node.result.desc]:
        return False
    (name,) = node.inputs
    return formula_of(node) is ELTWISE["relu"].forward(e.variable(name), 0, 0)


def replace_terms(formula: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """The formula with some of its subexpressions replaced."""
    done = dict(replacements)
    for term in formula.nodes():
        if term not in done:
            done[term] = Expr(term.op, tuple(done[arg] for arg in term.args), term.text)
    return done[formula]
