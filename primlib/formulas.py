"""oneDNN's eltwise and binary algorithms, written so that NaN propagates and infinities give their limits.

Each is accurate in f32 and needs at most three divisions or library calls, so that a GPU stays memory-bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from primlib import expr as e
from primlib.errors import InvalidArgument, check_choice, check_float, to_f32, warn
from primlib.expr import Expr, Value, lift, where

Formula = Callable[[Expr, float, float], Value]  # a function of the source x (or the result y), alpha and beta

# The normal distribution's tail beyond x is exp(-x^2 / 2) * P(x) / Q(x). These coefficients, highest power first, are a
# minimax fit on 0 <= x <= 15 with a relative error of 6e-9. Drivers' own erfc is slow.
_TAIL_P = (0.004153219466, 0.040881056403, 0.18396892412, 0.43928313729, 0.50000000315)
_TAIL_Q = (0.010410465677, 0.10247972849, 0.47140813274, 1.2055473841, 1.6764512816, 1.0)
# erf(x) is x * P(x^2) / Q(x^2). These are a minimax fit on 0 <= x <= 4.2 with a relative error of 4e-9. From there to 5
# the quotient passes 1.
_ERF_P = (7.1736186127e-06, 4.2173033676e-04, 4.2778305212e-03, 0.056037360184, 0.19342529228, 1.1283791709)
_ERF_Q = (2.817366792e-07, 7.5335624901e-05, 1.4452986046e-03, 0.016431391358, 0.1179117134, 0.50475216621, 1.0)


@dataclass(frozen=True)
class EltwiseAlgorithm:
    """An elementwise function and its derivative."""

    forward: Formula
    slope: Formula | None  # the derivative, from src; None if it has no backward
    slope_from_dst: Formula | None = None  # the derivative, from dst, where that determines it


def _gated(x: Expr, gate: Expr) -> Expr:
    """Return x * gate, where a gate that has closed beats an infinite x."""
    return where(e.equal(gate, 0), 0, x * gate)


def _logistic(x: Expr) -> Expr:
    small = e.exp(-abs(x))
    return where(x < 0, small, 1) * (1 / (1 + small))


def _logistic_slope(x: Expr) -> Expr:
    """Return the derivative of the logistic, which shares its exponential and its division with `_logistic`."""
    small = e.exp(-abs(x))
    return small * (1 / (1 + small)) * (1 / (1 + small))


def _soft_relu(x: Expr, alpha: float, beta: float) -> Expr:
    return where(alpha * x < 0, 0, x) + e.log1p(e.exp(-abs(alpha * x))) / alpha


def _mish_gate(x: Expr) -> tuple[Expr, Expr]:
    """Return tanh(log(1 + exp(x))), and x times its derivative. Past 20 they are 1 and 0 to 15 digits."""
    x = where(x > 20, 20, x)
    exp_x = e.exp(x)
    inverse = 1 / (exp_x * (exp_x + 2) + 2)
    gate = exp_x * (exp_x + 2) * inverse
    gate_slope = 4 * exp_x * (exp_x + 1) * inverse * inverse
    return gate, _gated(x, gate_slope)


def _mish_slope(x: Expr, alpha: float, beta: float) -> Expr:
    gate, x_times_slope = _mish_gate(x)
    return gate + x_times_slope


def _bell(x: Expr) -> Expr:
    return e.exp(-0.5 * x * x)


def _normal_tail(magnitude: Expr, factor: Expr | None = None) -> Expr:
    """Return the normal distribution's tail beyond `magnitude`, times `factor`."""
    numerator = _polynomial(_TAIL_P, magnitude)
    if factor is not None:
        numerator *= factor
    return numerator / _polynomial(_TAIL_Q, magnitude) * _bell(magnitude)


def erf(x: Expr) -> Expr:
    """Return the error function."""
    capped = e.clamp(x, -5, 5)
    square = capped * capped
    return e.clamp(capped * _polynomial(_ERF_P, square) / _polynomial(_ERF_Q, square), -1, 1)


def _polynomial(coefficients: tuple[float, ...], x: Expr) -> Expr:
    """Return the polynomial of x by Horner's rule. The highest power comes first."""
    total = lift(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def erfc(x: Expr) -> Expr:
    """Return 1 - erf(x), with all its digits where that is small."""
    tails = 2 * _normal_tail(_capped_abs(x * math.sqrt(2)))
    return where(x < 0, 2 - tails, tails)


def _capped_abs(x: Expr) -> Expr:
    """Return abs(x), capped where the normal tail is 0 even in f64, so that no infinity meets that 0."""
    return where(abs(x) > 40, 40, abs(x))


def _gelu_erf(x: Expr, alpha: float, beta: float) -> Expr:
    return where(x < 0, 0, x) - _normal_tail(_capped_abs(x), _capped_abs(x))


def _gelu_erf_slope(x: Expr, alpha: float, beta: float) -> Expr:
    magnitude = _capped_abs(x)
    negative_side = _normal_tail(magnitude) - magnitude * (2 * math.pi) ** -0.5 * _bell(magnitude)
    return where(x < 0, negative_side, 1 - negative_side)


def _gelu_logit(x: Expr, cubic: float = 0.044715) -> Expr:
    """Return 2u, where GELU's gate is (1 + tanh(u)) / 2. That is the logistic of 2u, which does not cancel below 0."""
    return math.sqrt(8 / math.pi) * x * (1 + cubic * x * x)


def _gelu_tanh_slope(x: Expr, alpha: float, beta: float) -> Expr:
    return _logistic(_gelu_logit(x)) + _gated(_gelu_logit(x, 3 * 0.044715), _logistic_slope(_gelu_logit(x)))


def power(x: Expr, exponent: float) -> Value:
    """Return x ** exponent. `pow` is slow, so common exponents go without it; through a root, -inf gives NaN."""
    whole: dict[float, Value] = {0: 1, 1: x, 2: x * x, 3: x * x * x, -1: 1 / x, -2: 1 / (x * x)}
    halves: dict[float, Value] = {0.5: e.sqrt(x), 1.5: x * e.sqrt(x), -0.5: 1 / e.sqrt(x)}
    return (whole | halves).get(exponent, x**exponent)


def _ramp(x: Expr, alpha: float, beta: float, below: Value, inside: Value, above: Value) -> Expr:
    """Return `below`, `inside` or `above`, by where alpha * x + beta lies against the range from 0 to 1.

    It compares x itself, which puts the kinks of every engine at the same f32 inputs, however the sum rounds.
    """
    if alpha == 0:
        if beta <= 0:
            return lift(below)
        return lift(above if beta >= 1 else inside)
    low = to_f32((0 - beta) / abs(alpha))
    high = to_f32((1 - beta) / abs(alpha))
    rising = x if alpha > 0 else -x
    return where(rising <= low, below, where(rising >= high, above, inside))


def _relu_slope(x: Expr, alpha: float, beta: float) -> Expr:
    """Return the slope of a ReLU. At NaN it is PyTorch's, which differs between the plain and the leaky one."""
    return where(x > 0, 1, alpha) if alpha else where(x <= 0, 0, 1)


def _between(x: Expr, low: float, high: float) -> Expr:
    return where((x > low) & (x < high), 1, 0)


# In these formulas, x is src, y is dst, a is alpha and b is beta.
ELTWISE = {
    "abs": EltwiseAlgorithm(lambda x, a, b: abs(x), lambda x, a, b: where(x > 0, 1, where(x < 0, -1, 0))),
    "clip": EltwiseAlgorithm(e.clamp, lambda x, a, b: where((x > a) & (x <= b), 1, 0)),
    "clip_v2": EltwiseAlgorithm(e.clamp, _between, _between),
    "elu": EltwiseAlgorithm(
        lambda x, a, b: where(x > 0, x, a * e.expm1(x)),
        lambda x, a, b: where(x > 0, 1, a * e.exp(x)),
        lambda y, a, b: where(y > 0, 1, y + a),
    ),
    "exp": EltwiseAlgorithm(lambda x, a, b: e.exp(x), lambda x, a, b: e.exp(x), lambda y, a, b: y),
    "gelu_erf": EltwiseAlgorithm(_gelu_erf, _gelu_erf_slope),
    "gelu_tanh": EltwiseAlgorithm(lambda x, a, b: _gated(x, _logistic(_gelu_logit(x))), _gelu_tanh_slope),
    "hardsigmoid": EltwiseAlgorithm(lambda x, a, b: e.clamp(a * x + b, 0, 1), lambda x, a, b: _ramp(x, a, b, 0, a, 0)),
    "hardswish": EltwiseAlgorithm(
        lambda x, a, b: _gated(x, e.clamp(a * x + b, 0, 1)), lambda x, a, b: _ramp(x, a, b, 0, 2 * a * x + b, 1)
    ),
    "linear": EltwiseAlgorithm(lambda x, a, b: a * x + b, lambda x, a, b: a),
    "log": EltwiseAlgorithm(lambda x, a, b: e.log(x), lambda x, a, b: 1 / x),
    "logistic": EltwiseAlgorithm(
        lambda x, a, b: _logistic(x), lambda x, a, b: _logistic_slope(x), lambda y, a, b: y * (1 - y)
    ),
    "mish": EltwiseAlgorithm(lambda x, a, b: _gated(x, _mish_gate(x)[0]), _mish_slope),
    "pow": EltwiseAlgorithm(lambda x, a, b: a * power(x, b), lambda x, a, b: a * b * power(x, b - 1) if b else 0),
    "relu": EltwiseAlgorithm(lambda x, a, b: where(x < 0, a * x if a else 0, x), _relu_slope, _relu_slope),
    "round": EltwiseAlgorithm(lambda x, a, b: e.rint(x), None),
    "soft_relu": EltwiseAlgorithm(_soft_relu, lambda x, a, b: _logistic(a * x)),
    "sqrt": EltwiseAlgorithm(lambda x, a, b: e.sqrt(x), lambda x, a, b: 0.5 / e.sqrt(x), lambda y, a, b: 0.5 / y),
    "square": EltwiseAlgorithm(lambda x, a, b: x * x, lambda x, a, b: 2 * x),
    "swish": EltwiseAlgorithm(
        lambda x, a, b: _gated(x, _logistic(a * x)),
        lambda x, a, b: _logistic(a * x) + _gated(a * x, _logistic_slope(a * x)),
    ),
    "tanh": EltwiseAlgorithm(
        lambda x, a, b: e.tanh(x), lambda x, a, b: 4 * _logistic_slope(2 * x), lambda y, a, b: (1 - y) * (1 + y)
    ),
}
USE_DST = "_use_dst_for_bwd"  # the suffix of an algorithm whose backward reads dst in place of src
ELTWISE |= {name + USE_DST: entry for name, entry in ELTWISE.items() if entry.slope_from_dst}

_ALIASES = {"silu": "swish", "gelu": "gelu_erf"}  # PyTorch's names
_USUAL_CONSTANTS = {"swish": (1, 0), "elu": (1, 0), "hardsigmoid": (1 / 6, 0.5), "hardswish": (1 / 6, 0.5)}
# These have no usual constants. Each has its formula, and the constants that are of no use at 0.
_NEEDED_CONSTANTS = {
    "clip": ("limits x to alpha..beta", ("beta",)),
    "clip_v2": ("limits x to alpha..beta", ("beta",)),
    "linear": ("is alpha * x + beta", ("alpha",)),
    "pow": ("is alpha * x ** beta", ("alpha", "beta")),
}


class _LeftOut(float):
    """The default of alpha and beta. It is 0, but can be told from a 0 that the caller gave."""


LEFT_OUT: float = _LeftOut()

BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "min": e.minimum,
    "max": e.maximum,
    "ge": lambda a, b: where(a >= b, 1, 0),
    "gt": lambda a, b: where(a > b, 1, 0),
    "le": lambda a, b: where(a <= b, 1, 0),
    "lt": lambda a, b: where(a < b, 1, 0),
    "eq": lambda a, b: where(e.equal(a, b), 1, 0),
    "ne": lambda a, b: where(e.not_equal(a, b), 1, 0),
}


def check_eltwise(algorithm: str, alpha: float, beta: float) -> dict[str, Any]:
    """Return the three fields in their stored form: the algorithm's full name, and alpha and beta in f32."""
    algorithm = _full_name(algorithm)
    alpha, beta = _with_defaults(algorithm, alpha, beta)
    is_clip = algorithm.startswith("clip")
    alpha = check_float("alpha", alpha, infinite=is_clip)
    beta = check_float("beta", beta, infinite=is_clip)
    if is_clip and beta < alpha:
        raise InvalidArgument(f"beta is {beta}; {algorithm} needs it to be at least alpha, which is {alpha}")
    if algorithm in ("relu" + USE_DST, "elu" + USE_DST) and alpha < 0:
        raise InvalidArgument(f"alpha is {alpha}; {algorithm} needs it to be at least 0")
    if algorithm == "soft_relu" and alpha == 0:
        raise InvalidArgument("alpha is 0; soft_relu divides by it (softplus has alpha=1)")
    return {"algorithm": algorithm, "alpha": alpha, "beta": beta}


def _full_name(algorithm: str) -> str:
    if isinstance(algorithm, str) and algorithm.endswith("_dst"):  # relu_dst is short for relu_use_dst_for_bwd
        full_name = algorithm.removesuffix("_dst") + USE_DST
        if full_name in ELTWISE:
            return full_name
    check_choice("algorithm", algorithm, [*ELTWISE, *_ALIASES])
    return _ALIASES.get(algorithm, algorithm)


def _with_defaults(algorithm: str, alpha: float, beta: float) -> tuple[float, float]:
    """Return alpha and beta, with PyTorch's for those that were left out. Beside a given alpha, beta stays 0."""
    name = algorithm.removesuffix(USE_DST)
    left_out = [constant for constant, value in (("alpha", alpha), ("beta", beta)) if isinstance(value, _LeftOut)]
    if name in _NEEDED_CONSTANTS:
        formula, needed = _NEEDED_CONSTANTS[name]
        if set(needed) & set(left_out):
            warn(f"{name} {formula}, and 0 stands in for the missing {' and '.join(left_out)}")
    if name in _USUAL_CONSTANTS and "alpha" in left_out:
        usual_alpha, usual_beta = _USUAL_CONSTANTS[name]
        return usual_alpha, usual_beta if "beta" in left_out else beta
    return alpha, beta


def traced(what: str, function: Callable[..., Value] | Expr, names: Sequence[str], named: Collection[str] = ()) -> Expr:
    """Return the formula of a user's function, which takes the variables `names` by position and `named` by keyword."""
    allowed = [*names, *named]
    try:
        if not isinstance(function, Expr):
            function = lift(function(*map(e.variable, names), **{name: e.variable(name) for name in named}))
    except TypeError as error:
        raise InvalidArgument(f"{what} cannot be traced on {', '.join(allowed)}: {error}") from error
    e.check_formulas(what, function)
    unknown = [name for name in function.variables() if name not in allowed]
    if unknown:
        raise InvalidArgument(f"{what} reads {unknown[0]!r}; it may only read {', '.join(allowed)}")
    return lift(function)
