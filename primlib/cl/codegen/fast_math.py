"""Cheaper arithmetic for formulas. A CPU's driver does not fuse products across statements, nor inside its own exp."""

from __future__ import annotations

from collections import Counter

from primlib.expr import Expr, call

OWN_FUNCTIONS = ("exp", "expm1", "pow", "rint")  # in arithmetic.cl.mako


def lowered(formula: Expr, **functions: str) -> Expr:
    """With an fma for each sum of a product that has no other use, and `functions` in place of those operations."""
    nodes = formula.nodes()
    uses = Counter(arg for node in nodes for arg in node.args)
    new: dict[Expr, Expr] = {}
    for node in nodes:
        args = tuple(new[arg] for arg in node.args)
        products = [i for i, arg in enumerate(node.args) if arg.op == "mul" and uses[arg] == 1]
        if node.op in ("add", "sub") and products:
            new[node] = _fused(node.op, args, products[-1])
        else:
            new[node] = Expr(functions.get(node.op, node.op), args, node.text)
    return new[formula]


def _fused(op: str, args: tuple[Expr, ...], product: int) -> Expr:
    (a, b), other = args[product].args, args[1 - product]
    if op == "add":
        return call("fma", a, b, other)
    return call("fma", -a, b, other) if product else call("fma", a, b, -other)
