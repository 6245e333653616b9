"""The arithmetic that LRN's kernels share."""

from __future__ import annotations

from primlib.expr import Expr, call, lift, sqrt
from primlib.formulas import power
from primlib.primitives.lrn import Lrn


def base_of(op: Lrn, squares: Expr) -> Expr:
    return op.k + op.scale * squares


def normalized(op: Lrn, value: Expr, base: Expr) -> Expr:
    """value * base ** -beta. Square roots cost a fraction of `pow`."""
    root = call("rsqrt", base)
    return value * lift({0.5: root, 0.75: root * sqrt(root)}.get(op.beta, power(base, -op.beta)))


def share(op: Lrn, src: Expr, diff_dst: Expr, base: Expr) -> Expr:
    """What a window passes back to each element in it."""
    root, scaled = call("rsqrt", base), normalized(op, diff_dst, base) * src
    return scaled * (root * root) if op.beta in (0.5, 0.75) else scaled / base


def gradient(op: Lrn, src: Expr, diff_dst: Expr, base: Expr, shares: Expr) -> Expr:
    return normalized(op, diff_dst, base) - 2 * op.scale * op.beta * src * shares
