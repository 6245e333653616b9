"""The arithmetic that LRN's kernels share: dst = src * base ** -beta, where base = k + scale * sum of squares."""

from __future__ import annotations

from primlib.expr import Expr, call, lift, sqrt
from primlib.formulas import power
from primlib.primitives.lrn import Lrn


def base_of(op: Lrn, sum_of_squares: Expr) -> Expr:
    return op.k + op.scale * sum_of_squares


def normalized(op: Lrn, value: Expr, base: Expr) -> Expr:
    """value * base ** -beta. For the usual values of beta it takes square roots, which cost a fraction of `pow`."""
    inverse_root = call("rsqrt", base)
    if op.beta == 0.5:
        return value * inverse_root
    if op.beta == 0.75:
        return value * (inverse_root * sqrt(inverse_root))
    return value * lift(power(base, -op.beta))


def window_gradient(op: Lrn, src: Expr, diff_dst: Expr, base: Expr) -> Expr:
    """diff_dst * dst / base, which is what one window passes back to each element in it."""
    product = normalized(op, diff_dst, base) * src
    if op.beta not in (0.5, 0.75):
        return product / base
    inverse_root = call("rsqrt", base)  # `normalized` has computed it already, so this saves a division
    return product * (inverse_root * inverse_root)


def gradient(op: Lrn, src: Expr, diff_dst: Expr, base: Expr, from_windows: Expr) -> Expr:
    """diff_src. `from_windows` is the sum of `window_gradient` over the windows that hold the element."""
    return normalized(op, diff_dst, base) - 2 * op.scale * op.beta * src * from_windows
