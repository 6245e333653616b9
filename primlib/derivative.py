"""Symbolic derivatives of formulas."""

from __future__ import annotations

from collections.abc import Callable

from primlib import expr as e
from primlib.errors import Unimplemented
from primlib.expr import Expr, where

# An operation has a rule for each of its arguments. Given the change d of that argument, the result y, and all the
# arguments, the rule gives the change of y.
Rule = Callable[..., Expr]

_RULES: dict[str, tuple[Rule, ...]] = {
    "add": (lambda d, y, a, b: d, lambda d, y, a, b: d),
    "sub": (lambda d, y, a, b: d, lambda d, y, a, b: -d),
    "mul": (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    "div": (lambda d, y, a, b: d / b, lambda d, y, a, b: -d * (y / b)),
    "pow": (
        lambda d, y, a, b: where(e.equal(b, 0), 0, d * b * a ** (b - 1)),
        lambda d, y, a, b: where(e.equal(a, 0) & (b >= 0), 0, d * y * e.log(a)),
    ),
    "neg": (lambda d, y, a: -d,),
    "abs": (lambda d, y, a: where(a > 0, d, where(a < 0, -d, 0)),),
    "sqrt": (lambda d, y, a: d * 0.5 / y,),
    "rsqrt": (lambda d, y, a: d * -0.5 * y * y * y,),
    "exp": (lambda d, y, a: d * y,),
    "expm1": (lambda d, y, a: d * e.exp(a),),
    "log": (lambda d, y, a: d / a,),
    "log1p": (lambda d, y, a: d / (1 + a),),
    "tanh": (lambda d, y, a: d * (1 - y) * (1 + y),),
    "sin": (lambda d, y, a: d * e.cos(a),),
    "cos": (lambda d, y, a: -d * e.sin(a),),
}
_WITHOUT_SLOPE = ("variable", "constant", "rint", "floor", "lt", "le", "eq", "ne", "and", "or")


def derivative(formula: Expr, variable: Expr, change: Expr) -> Expr | None:
    """Return `change` times the derivative of `formula` by `variable`, or None if that is 0 throughout.

    Changes flow from the variable up, so that a NaN in the branch that `where` does not take stays there.
    """
    changes = {variable: change}
    for node in formula.nodes():
        if node.op in _WITHOUT_SLOPE or not any(arg in changes for arg in node.args):
            continue
        if node.op == "where":
            condition, *branches = node.args
            if any(branch in changes for branch in branches):
                changes[node] = where(condition, *(changes.get(branch, 0) for branch in branches))
        elif node.op in _RULES:
            rules = zip(_RULES[node.op], node.args)
            terms = [rule(changes[arg], node, *node.args) for rule, arg in rules if arg in changes]
            changes[node] = sum(terms[1:], terms[0])
        else:
            raise Unimplemented(f"a formula uses {node.op}, which has no derivative")
    return changes.get(formula)
