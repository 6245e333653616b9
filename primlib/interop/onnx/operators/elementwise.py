"""Operators that compute each element on its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented
from primlib.expr import Expr, where
from primlib.formulas import BINARY, ELTWISE, erf
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, Known, layer, operator, view, wrapped
from primlib.interop.onnx.types import numpy_type, storage_of


def _eltwise(algorithm: str, x: Expr, alpha: float = 0, beta: float = 0) -> Expr:
    return e.lift(ELTWISE[algorithm].forward(x, alpha, beta))


def truncated(x: Expr) -> Expr:
    return where(x < 0, -e.floor(-x), e.floor(x))


_FORMULAS: dict[str, Callable[..., Expr]] = {
    **{"Abs": abs, "Neg": Expr.__neg__, "Reciprocal": lambda x: 1 / x, "Sqrt": e.sqrt, "Exp": e.exp, "Log": e.log},
    **{"Sin": e.sin, "Cos": e.cos, "Tanh": e.tanh, "Erf": erf, "Floor": e.floor, "Round": e.rint},
    **{"Add": BINARY["add"], "Sub": BINARY["sub"], "Log1p": e.log1p, "Expm1": e.expm1},
    "Ceil": lambda x: -e.floor(-x),
    "Sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "Relu": lambda x: _eltwise("relu", x),
    "Sigmoid": lambda x: _eltwise("logistic", x),
    "Softplus": lambda x: _eltwise("soft_relu", x, 1),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: _eltwise("mish", x),
    "HardSwish": lambda x: _eltwise("hardswish", x, 1 / 6, 0.5),
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "Min": lambda *xs: functools.reduce(e.minimum, xs),
    "Max": lambda *xs: functools.reduce(e.maximum, xs),
    "Sum": lambda *xs: functools.reduce(BINARY["add"], xs),
    "Mean": lambda *xs: functools.reduce(BINARY["add"], xs) / len(xs),
}
_TESTS: dict[str, Callable[..., Expr]] = {
    **{"Equal": e.equal, "Less": BINARY["lt"], "LessOrEqual": BINARY["le"]},
    **{"Greater": BINARY["gt"], "GreaterOrEqual": BINARY["ge"]},
    **{"And": lambda a, b: a & b, "Or": lambda a, b: a | b, "Xor": e.not_equal, "Not": e.logical_not},
    "IsNaN": lambda x: e.not_equal(x, x),
}


def _applying(method: Callable[..., Value], formula: Callable[..., Expr]) -> Callable[..., Value]:
    return lambda context, *values: method(context, formula, *values)


for _method, _table in (Context.map, _FORMULAS), (Context.test, _TESTS):
    for _name, _formula in _table.items():
        operator(_name)(_applying(_method, _formula))


@operator("Mul")
def mul(context: Context, a: Value, b: Value) -> Value:
    def low_bits(a: Expr, b: Expr) -> Expr:
        """Of a product that an f64 might round."""
        high = e.floor(b * 2**-16)
        return wrapped(a * high, "s32") * 2**16 + a * (b - high * 2**16)

    return context.map(low_bits if a.dtype == "s32" and context.has_f64 else BINARY["mul"], a, b)


def quotient(a: Expr, b: Expr) -> Expr:
    """Of integers, towards 0. A GPU's division may fall just short of a whole result."""
    nearest = e.rint(abs(a) / abs(b))
    size = where(nearest * abs(b) > abs(a), nearest - 1, nearest)
    return where(a * b < 0, -size, size)


@operator("Div")
def div(context: Context, a: Value, b: Value) -> Value:
    return context.map(quotient if context.is_whole else BINARY["div"], a, b)


@operator("Pow")
def power(context: Context, a: Value, b: Value) -> Value:
    exponent = context.graph.constants.get(b)
    number = float(exponent.flat[0]) if exponent is not None and exponent.size == 1 and b.ndim <= a.ndim else None
    if not context.is_whole:
        return context.map(Expr.__pow__, a, b) if number is None else g.pow(a, number)
    if number in (1, 2, 3):
        return functools.reduce(functools.partial(mul, context), [a] * int(number))
    if not context.has_f64:
        raise Unimplemented("the base holds integers; on a device without f64 the exponent must be a constant 1 to 3")
    return context.map(_whole_power, a.astype("f64"), b, dtype=a.dtype)


def _whole_power(a: Expr, b: Expr) -> Expr:
    """A library's pow may fall just short of a whole result."""
    return where((b >= 0) & e.equal(b, e.floor(b)), e.rint(a**b), truncated(a**b * (1 + 2**-40)))


@operator("Where")
def select(context: Context, condition: Value, a: Value, b: Value) -> Value:
    return g.elementwise(where, condition, a, b, dtype=a.dtype)


@operator("Clip")
def clip(context: Context, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else context.map(e.maximum, x, low.reshape(()))
    return x if high is None else context.map(e.minimum, x, high.reshape(()))


@operator("IsInf")
def is_inf(context: Context, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return context.test(lambda x: e.equal(x, math.inf) * detect_positive + e.equal(x, -math.inf) * detect_negative, x)


@operator("LeakyRelu")
def leaky_relu(context: Context, x: Value, *, alpha: float = 0.01) -> Value:
    return g.eltwise(x, "relu", alpha)


@operator("ThresholdedRelu")
def thresholded_relu(context: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return context.map(lambda x: where(x > alpha, x, 0), x)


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
    return g.eltwise(x, "gelu_erf" if approximate == "none" else "gelu_tanh")


@operator("Cast")
def cast(context: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two attributes concern only types of 8 bits that are not supported."""
    return _converted(context, x, numpy_type(to))


@operator("CastLike")
def cast_like(context: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(context, x, context.types[1])


def _converted(context: Context, x: Value, target: np.dtype) -> Value:
    dtype = storage_of(target, context.has_f64)
    if target.kind == "b":
        return x if context.types[0] == target else context.test(lambda x: e.not_equal(x, 0), x)
    if target.kind not in "iu" or (context.is_whole and np.can_cast(context.types[0], target)):
        return x.astype(dtype)
    if context.is_whole:
        return context.map(lambda x: x, x, dtype=dtype)
    return g.elementwise(truncated, x, dtype=dtype) if target.itemsize > 1 else context.map(truncated, x, dtype=dtype)


@view("Identity")
def identity(context: Context, x: Known) -> Known:
    return x


@layer("Dropout", known=[1, 2], outputs=2)
def dropout(context: Context, x: Value, ratio: Any = None, training: Any = None, *, seed: int = 0) -> list[Value]:
    if np.any(training) and (ratio is None or ratio):
        raise Unimplemented("training_mode is true; only inference is supported")
    return [x, g.fill(context.graph, x.dims, 1, "u8")]
