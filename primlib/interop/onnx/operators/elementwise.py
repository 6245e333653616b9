"""Operators that compute each element on its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.errors import Unimplemented
from primlib.expr import Expr, where
from primlib.formulas import BINARY, ELTWISE, erf
from primlib.graph import Value
from primlib.graph.ops.layers import activation
from primlib.interop.onnx.operators.narrow_floats import rounded_to
from primlib.interop.onnx.operators.table import ArrayOrValue, Context, layer, operator, own_operator, view
from primlib.interop.onnx.operators.unsigned import UINT64, from_floats
from primlib.interop.onnx.types import is_integer, is_narrow_float, numpy_type, storage_of


def _eltwise(algorithm: str, x: Expr, alpha: float = 0, beta: float = 0) -> Expr:
    return e.lift(ELTWISE[algorithm].forward(x, alpha, beta))


def truncated(x: Expr) -> Expr:
    """x, rounded towards 0."""
    return where(x < 0, -e.floor(-x), e.floor(x))


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "Abs": abs,
    "Add": BINARY["add"],
    "BitwiseAnd": e.bitwise_and,
    "BitwiseNot": lambda x: x ^ -1,
    "BitwiseOr": e.bitwise_or,
    "BitwiseXor": Expr.__xor__,
    "Ceil": lambda x: -e.floor(-x),
    "Cos": e.cos,
    "Erf": erf,
    "Exp": e.exp,
    "Expm1": e.expm1,
    "Floor": e.floor,
    "Log": e.log,
    "Log1p": e.log1p,
    "Max": lambda *xs: functools.reduce(e.maximum, xs),
    "Mean": lambda *xs: functools.reduce(BINARY["add"], xs) / len(xs),
    "Min": lambda *xs: functools.reduce(e.minimum, xs),
    "Mul": BINARY["mul"],
    "Neg": Expr.__neg__,
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: _eltwise("relu", x),
    "Round": e.rint,
    "Sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "Sin": e.sin,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": e.sqrt,
    "Sub": BINARY["sub"],
    "Sum": lambda *xs: functools.reduce(BINARY["add"], xs),
    "Tanh": e.tanh,
}
for _name in "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh":
    _FORMULAS[_name] = functools.partial(e.call, _name.lower())
_TESTS: dict[str, Callable[..., Expr]] = {
    "And": lambda a, b: a & b,
    "Equal": e.equal,
    "Greater": BINARY["gt"],
    "GreaterOrEqual": BINARY["ge"],
    "IsNaN": lambda x: e.not_equal(x, x),
    "Less": BINARY["lt"],
    "LessOrEqual": BINARY["le"],
    "Not": e.logical_not,
    "Or": lambda a, b: a | b,
    "Xor": e.not_equal,
}
_ROUND_MODES = ("up", "down", "nearest")
_ACTIVATIONS = ("HardSwish", "Mish", "Sigmoid", "Softplus")  # `activation` knows them by their names in lower case


def _mapping(formula: Callable[..., Expr]) -> Callable[..., Value]:
    return lambda context, *values: context.map(formula, *values)


def _testing(formula: Callable[..., Expr]) -> Callable[..., Value]:
    return lambda context, *values: context.test(formula, *values)


def _activating(name: str) -> Callable[..., Value]:
    return lambda context, x: activation(x, name)


for _name, _formula in _FORMULAS.items():
    operator(_name)(_mapping(_formula))
for _name, _formula in _TESTS.items():
    operator(_name)(_testing(_formula))
for _name in _ACTIVATIONS:
    operator(_name)(_activating(_name.lower()))


@operator("Div")
def div(context: Context, a: Value, b: Value) -> Value:
    return context.map(e.truncated_divide if context.has_integers else BINARY["div"], a, b)


@operator("Mod", fmod=[0, 1])
def remainder(context: Context, a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not context.has_integers:
        return context.map(functools.partial(e.call, "fmod") if fmod else _floored_remainder, a, b)
    return context.map(e.truncated_remainder if fmod else Expr.__mod__, a, b)


def _floored_remainder(a: Expr, b: Expr) -> Expr:
    """The remainder of two floats with the sign of b."""
    rest = e.call("fmod", a, b)
    zero = where(b < 0, -0.0, 0.0)
    return where(e.equal(rest, 0), zero, where(e.not_equal(rest < 0, b < 0), rest + b, rest))


@operator("BitShift", direction=["LEFT", "RIGHT"])
def shift(context: Context, x: Value, count: Value, *, direction: str) -> Value:
    return context.map(Expr.__lshift__ if direction == "LEFT" else Expr.__rshift__, x, count)


@operator("Pow")
def power(context: Context, a: Value, b: Value) -> Value:
    is_one_number = b in context.graph.constants and b.size == 1 and b.ndim <= a.ndim
    number = float(context.graph.constants[b].flat[0]) if is_one_number else None
    if not context.has_integers:
        return context.map(Expr.__pow__, a, b) if number is None else g.pow(a, number)
    if context.types[1].kind in "iu" or number in range(64):
        return context.map(_integer_power, a, b.astype("s64"))
    if not context.has_f64:
        raise Unimplemented("the base holds integers and the exponent floats; that needs a device with f64")
    context.broadcast(a, b)
    return g.elementwise(_whole_power, a.astype("f64"), b, dtype=a.dtype)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """The power by repeated squaring. Only the powers of 0, 1 and -1 stay in range past an exponent of 63."""
    short = where((exponent < 0) | (exponent > 63), 62 + e.bitwise_and(exponent, 1), exponent)
    result = e.lift(1)
    square = base
    for bit in range(6):
        result = where(e.bitwise_and(short, 1 << bit), result * square, result)
        square = square * square
    return where((exponent < 0) & e.not_equal(abs(base), 1), 0, result)


def _whole_power(a: Expr, b: Expr) -> Expr:
    """The power of an integer, rounded towards 0. A library's pow may fall just short of a whole result."""
    return where((b >= 0) & e.equal(b, e.floor(b)), e.rint(a**b), truncated(a**b * (1 + 2**-40)))


@operator("Where")
def select(context: Context, condition: Value, a: Value, b: Value) -> Value:
    context.broadcast(condition, a, b)
    return g.elementwise(where, condition, a, b, dtype=a.dtype)


@operator("Clip")
def clip(context: Context, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if low is not None:
        x = context.map(e.maximum, x, low.reshape(()))
    if high is not None:
        x = context.map(e.minimum, x, high.reshape(()))
    return x


@operator("IsInf")
def is_inf(context: Context, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return context.test(lambda x: e.equal(x, math.inf) * detect_positive + e.equal(x, -math.inf) * detect_negative, x)


@operator("LeakyRelu")
def leaky_relu(context: Context, x: Value, *, alpha: float = 0.01) -> Value:
    return g.eltwise(x, "relu", alpha)


@operator("ThresholdedRelu")
def thresholded_relu(context: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return context.map(lambda x: where(x > alpha, x, 0), x)


@operator("Shrink")
def shrink(context: Context, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    def shrunk(x: Expr) -> Expr:
        return where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))

    if context.has_integers:
        raise Unimplemented(f"the input is {context.types[0]}; only floats are supported")
    return context.map(shrunk, x)


@operator("Elu")
def elu(context: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return g.eltwise(x, "elu", alpha)


@operator("Selu")
def selu(context: Context, x: Value, *, alpha: float = 1.67326319217681885, gamma: float = 1.0507010221481323) -> Value:
    return context.map(lambda x: gamma * _eltwise("elu", x, alpha), x)


@operator("Celu")
def celu(context: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return context.map(lambda x: where(x > 0, x, alpha * e.expm1(x / alpha)), x)


@operator("HardSigmoid")
def hard_sigmoid(context: Context, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.eltwise(x, "hardsigmoid", alpha, beta)


@operator("Swish")
def swish(context: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return g.eltwise(x, "swish", alpha)


@operator("Gelu", approximate=("none", "tanh"))
def gelu(context: Context, x: Value, *, approximate: str = "none") -> Value:
    return activation(x, "gelu" if approximate == "none" else "gelu_tanh")


@operator("Cast", round_mode=_ROUND_MODES)
def cast(context: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two attributes concern only the floats of 8 bits."""
    return _converted(context, x, numpy_type(to), saturate, round_mode)


@operator("CastLike", round_mode=_ROUND_MODES)
def cast_like(context: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(context, x, context.types[1], saturate, round_mode)


def _converted(context: Context, x: Value, target: np.dtype, saturate: int, round_mode: str) -> Value:
    """x in the type `target`, as C converts: a float is truncated to an integer, and an integer wraps around."""
    if is_narrow_float(target):
        return rounded_to(x, target, saturate, round_mode)
    dtype = storage_of(target)
    if target.kind == "b":
        return x if context.types[0] == target else context.test(lambda x: e.not_equal(x, 0), x)
    if not is_integer(target) or (context.has_integers and np.can_cast(DTYPES[x.dtype].numpy, DTYPES[dtype].numpy)):
        return x.astype(dtype)
    if context.has_integers:
        return context.map(lambda x: x, x, dtype=dtype)
    if target == UINT64:
        return from_floats(g.elementwise(truncated, x))
    whole = g.elementwise(truncated, x, dtype="s64")
    return context.map(lambda x: x, whole, dtype=dtype) if target.itemsize == 1 else whole.astype(dtype)


@own_operator("InRange")
def in_range(context: Context, x: Value, *, to: int) -> Value:
    """The end of a BitCast. The translation wraps an integer around into the range of `to`, as it does any result."""
    return context.test(lambda x: e.not_equal(x, 0), x) if numpy_type(to).kind == "b" else x


@view("Identity")
def identity(context: Context, x: ArrayOrValue) -> ArrayOrValue:
    return x


@layer("Dropout", host_inputs=[1, 2], outputs=2)
def dropout(context: Context, x: Value, ratio: Any = None, training: Any = None, *, seed: int = 0) -> list[Value]:
    if np.any(training) and (ratio is None or ratio):
        raise Unimplemented("training_mode is true; only inference is supported")
    return [x, g.fill(context.graph, x.dims, 1, "u8")]
