"""The mathematical functions of each element."""

from __future__ import annotations

import functools
import math
import operator

from primlib import expr as e
from primlib import formulas
from primlib.expr import Expr
from primlib.graph import Value
from primlib.interop.torch.aten.operands import Formula, pointwise, predicate
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import is_float, truncated

_OF_EXPR = "sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()  # noqa: SIM905


def _sign(x: Expr) -> Expr:
    return e.where(x > 0, 1, e.where(x < 0, -1, 0))


def _has_sign_bit(x: Expr) -> Expr:
    """Whether x is negative or -0. A formula cannot see the sign of a NaN."""
    return (x < 0) | (1 / x < 0)


def _with_sign_of(x: Expr, model: Expr) -> Expr:
    return e.where(_has_sign_bit(model), -abs(x), abs(x))


def _atan2(y: Expr, x: Expr) -> Expr:
    slope = e.where(e.equal(y, 0) & e.equal(x, 0), 0, e.where(e.equal(abs(y), abs(x)), 1, abs(y / x)))
    angle = e.call("atan", slope)
    return _with_sign_of(e.where(_has_sign_bit(x), math.pi - angle, angle), y)


def _hypot(a: Expr, b: Expr) -> Expr:
    """The length of (a, b), without a square that could overflow."""
    larger = e.maximum(abs(a), abs(b))
    ratio = e.minimum(abs(a), abs(b)) / larger
    is_infinite = e.equal(abs(a), math.inf) | e.equal(abs(b), math.inf)
    return e.where(is_infinite, math.inf, e.where(e.equal(larger, 0), 0, larger * e.sqrt(1 + ratio * ratio)))


def _logarithm(base: int, x: Expr) -> Expr:
    """A quotient of logarithms can fall short of a whole number, so the nearest power of the base is taken out."""
    rough = e.log(x) / math.log(base)
    whole = e.rint(rough)
    refined = whole + e.log(x / base**whole) / math.log(base)
    is_in_range = abs(refined - rough) <= 1e-6 * abs(rough)  # or the power has overflowed or underflowed
    return e.where(is_in_range, refined, rough)


FUNCTIONS: dict[str, Formula] = {
    **{name: functools.partial(e.call, name) for name in _OF_EXPR},
    "neg": operator.neg,
    "abs": abs,
    "sign": _sign,
    "sgn": _sign,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / e.sqrt(x),
    "exp2": lambda x: 2**x,
    "log2": functools.partial(_logarithm, 2),
    "log10": functools.partial(_logarithm, 10),
    "copysign.Tensor": _with_sign_of,
    "copysign.Scalar": _with_sign_of,
    "angle": lambda x: e.where(x < 0, math.pi, e.where(x >= 0, 0, x)),
    "atan2": _atan2,
    "hypot": _hypot,
}
ROUNDINGS: dict[str, Formula] = {"floor": e.floor, "ceil": lambda x: -e.floor(-x), "round": e.rint, "trunc": truncated}


def _function(formula: Formula, call: Call, *operands: Value) -> Value:
    return pointwise(call, formula, *operands)


def _rounding(formula: Formula, call: Call, x: Value) -> Value:
    return pointwise(call, formula, x) if is_float(x) else x


for _name, _formula in FUNCTIONS.items():
    rule(_name)(functools.partial(_function, _formula))
for _name, _formula in ROUNDINGS.items():
    rule(_name)(functools.partial(_rounding, _formula))


@rule("round.decimals")
def round_to_decimals(call: Call, x: Value, *, decimals: int) -> Value:
    need(is_float(x), "it rounds integers")
    scale = 10.0 ** abs(decimals)
    return pointwise(call, lambda x: e.rint(x * scale) / scale if decimals >= 0 else e.rint(x / scale) * scale, x)


@rule("signbit")
def signbit(call: Call, x: Value) -> Value:
    return predicate(_has_sign_bit if is_float(x) else lambda x: x < 0, x)


def _inverse_erf(y: Expr) -> Expr:
    """Winitzki's approximation, which is within 0.2%, and then two steps of Newton's method."""
    size = abs(y)
    logarithm = e.log1p(-size) + e.log1p(size)
    square = e.where(size < 0.5, -e.log1p(-y * y), -logarithm) / 0.147
    offset = 2 / (math.pi * 0.147) + logarithm / 2
    guess = e.sqrt(square / (e.sqrt(offset * offset + square) + offset))
    x = e.where(size < 1e-4, size * (math.sqrt(math.pi) / 2), guess)
    for _ in range(2):
        excess = e.where(size < 0.5, formulas.erf(x) - size, (1 - size) - formulas.erfc(x))
        x = x - excess * (math.sqrt(math.pi) / 2) * e.exp(x * x)
    return e.where(e.equal(size, 1), math.inf * y, e.where(y < 0, -x, x))


def _fitted(formula: Formula, call: Call, x: Value) -> Value:
    need_f32_accuracy(call)
    return pointwise(call, formula, x)


for _name, _formula in {"erf": formulas.erf, "erfc": formulas.erfc, "erfinv": _inverse_erf}.items():
    rule(_name)(functools.partial(_fitted, _formula))


def need_f32_accuracy(call: Call) -> None:
    need(call.result.type != "f64", "its formula is not accurate enough for float64")
