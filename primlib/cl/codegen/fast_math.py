"""Rewrites a formula with cheaper arithmetic.

A CPU's driver fuses no multiply with an add across statements, and neither does its own `exp`. So formulas ask for
`fma` by name, and call the functions of fast_math.cl.mako in place of the driver's.
"""

from __future__ import annotations

from collections import Counter

from primlib.expr import Expr, call


def own_functions(real: str, width: int) -> dict[str, str]:
    """The operations that primlib computes itself on vectors of `width` floats or doubles.

    Each maps to the name of the def in convert.cl.mako that prints its function.
    """
    if real == "double":
        return dict.fromkeys(("fmod", "pow"), "by_lane") if width > 1 else {}
    periodic = ("cos", "sin", "tan") if width > 1 else ()
    return dict.fromkeys(("exp", "exp_of_negative", "expm1", "pow", "rint", "tanh", *periodic), "fast")


def lowered(formula: Expr, **functions: str) -> Expr:
    """The formula with an fma for each sum of a product that has no other use.

    `functions` gives the name of the C function to call in place of an operation, as in `exp="exp_fast8"`.
    """
    nodes = formula.nodes()
    uses = Counter(arg for node in nodes for arg in node.args)
    rewritten: dict[Expr, Expr] = {}
    for node in nodes:
        args = tuple(rewritten[arg] for arg in node.args)
        fusable = [side for side, arg in enumerate(node.args) if arg.op == "mul" and uses[arg] == 1]
        if node.op in ("add", "sub") and fusable:
            rewritten[node] = _fused(node.op, args, product_side=fusable[-1])
        else:
            rewritten[node] = Expr(functions.get(operation_of(node), node.op), args, node.text)
    return rewritten[formula]


def operation_of(node: Expr) -> str:
    """The node's operation. An `exp` whose argument cannot be positive has one of its own, which saves a clamp."""
    return "exp_of_negative" if node.op == "exp" and _is_never_positive(node.args[0]) else node.op


def _is_never_positive(node: Expr) -> bool:
    """Whether the node is -|x|, or c * x * x with a negative constant c."""
    if node.op == "neg":
        return node.args[0].op == "abs"
    if node.op != "mul" or node.args[0].op != "mul":
        return False
    (factor, x), other_x = node.args[0].args, node.args[1]
    return x is other_x and factor.op == "constant" and factor.number < 0


def _fused(op: str, args: tuple[Expr, ...], product_side: int) -> Expr:
    """The sum or difference of two arguments as one fma. The product is the left one (side 0) or the right one."""
    a, b = args[product_side].args
    other = args[1 - product_side]
    if op == "add":
        return call("fma", a, b, other)
    return call("fma", a, b, -other) if product_side == 0 else call("fma", -a, b, other)
