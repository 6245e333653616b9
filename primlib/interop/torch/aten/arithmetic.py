"""Arithmetic, comparisons and logic on the elements of tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib import formulas
from primlib.dtypes import convert
from primlib.expr import Expr
from primlib.graph import Value
from primlib.interop.torch.aten.operands import Formula, filled, in_type, pointwise, predicate, promoted_type
from primlib.interop.torch.aten.table import Call, Result, need, rule
from primlib.interop.torch.aten.types import STORAGE_TYPES, cast, is_float, truncated


def _times(x: Expr, factor: Expr) -> Expr:
    return x if factor is e.lift(1) else x * factor


def _rounded(call: Call, *operands: Any) -> Sequence[Any]:
    """The operands, rounded if the result is a float of 16 bits. As on CUDA, only + - * and / keep them whole."""
    dtype = call.result.dtype
    return [in_type(call, dtype, x) for x in operands] if dtype.itemsize == 2 else operands


@rule("add.Tensor", "add.Scalar", numbers=["other", "alpha"])
def add(call: Call, a: Any, b: Any, alpha: Any) -> Value:
    return pointwise(call, lambda a, b, alpha: a + _times(b, alpha), a, b, alpha)


@rule("sub.Tensor", "sub.Scalar", numbers=["other", "alpha"])
def sub(call: Call, a: Any, b: Any, alpha: Any) -> Value:
    return pointwise(call, lambda a, b, alpha: a - _times(b, alpha), a, b, alpha)


@rule("rsub.Tensor", "rsub.Scalar", numbers=["other", "alpha"])
def rsub(call: Call, a: Any, b: Any, alpha: Any) -> Value:
    return sub(call, b, a, alpha)


@rule("div.Tensor_mode", "div.Scalar_mode", "floor_divide", "floor_divide.Scalar", numbers=["other"])
def divide(call: Call, a: Any, b: Any, *, rounding_mode: str | None = "floor") -> Value:
    if rounding_mode is None:
        return pointwise(call, operator.truediv, a, b)
    if call.result.dtype.is_floating_point:
        return pointwise(call, _floor_quotient if rounding_mode == "floor" else lambda a, b: truncated(a / b), a, b)
    _check_divisor(call, b)
    return pointwise(call, operator.floordiv if rounding_mode == "floor" else e.truncated_divide, a, b)


def _floor_quotient(a: Expr, b: Expr) -> Expr:
    """Python's a // b. It goes by the exact remainder, because a / b may round up to a whole number."""
    rest = e.call("fmod", a, b)
    return e.where(e.equal(b, 0), a / b, e.rint((a - rest) / b - _has_other_sign(rest, b)))


def _has_other_sign(rest: Expr, divisor: Expr) -> Expr:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def _float_remainder(a: Expr, b: Expr) -> Expr:
    rest = e.call("fmod", a, b)
    return e.where(_has_other_sign(rest, b), rest + b, rest)


@rule("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor", numbers=["self", "other"])
def remainder(call: Call, a: Any, b: Any) -> Value:
    if call.result.dtype.is_floating_point:
        return pointwise(call, _float_remainder, *_rounded(call, a, b))
    _check_divisor(call, b)
    return pointwise(call, operator.mod, a, b)


@rule("fmod.Tensor", "fmod.Scalar", numbers=["other"])
def fmod(call: Call, a: Any, b: Any) -> Value:
    if call.result.dtype.is_floating_point:
        return pointwise(call, lambda a, b: e.call("fmod", a, b), *_rounded(call, a, b))
    _check_divisor(call, b)
    return pointwise(call, e.truncated_remainder, a, b)


def _check_divisor(call: Call, divisor: Any) -> None:
    if isinstance(divisor, Value):
        call.check(g.equal(divisor, 0), RuntimeError("ZeroDivisionError: an integer tensor was divided by 0"))
    else:
        need(divisor != 0, "it divides by 0")


@rule("pow.Tensor_Scalar")
def power_by_number(call: Call, x: Value, exponent: Any) -> Value:
    if not isinstance(exponent, (int, float)):
        return power(call, x, exponent)
    if not call.result.dtype.is_floating_point:
        need(0 <= exponent <= 64, f"it raises integers to the power {exponent}")
        return pointwise(call, lambda x: math.prod([x] * int(exponent), start=e.lift(1)), x)
    if exponent == 1.5:  # as a root, it would give NaN at -inf
        return power(call, x, exponent)
    if call.result.dtype.itemsize == 2:
        exponent = convert(np.array(exponent), call.result.type).item()
    return pointwise(call, lambda x: formulas.power(x, exponent), x)


@rule("pow.Tensor_Tensor", "pow.Scalar", numbers=["self"])
def power(call: Call, base: Any, exponent: Any) -> Value:
    need(call.result.dtype.is_floating_point, "its base and its exponent are integers")
    return pointwise(call, operator.pow, *_rounded(call, base, exponent))


@rule("addcmul", numbers=["value"])
def addcmul(call: Call, x: Value, a: Value, b: Value, *, value: Any) -> Value:
    return pointwise(call, lambda x, a, b, value: x + _times(a, value) * b, x, a, b, value)


@rule("addcdiv", numbers=["value"])
def addcdiv(call: Call, x: Value, a: Value, b: Value, *, value: Any) -> Value:
    return pointwise(call, lambda x, a, b, value: x + _times(a, value) / b, x, a, b, value)


@rule("lerp.Scalar", "lerp.Tensor", numbers=["weight"])
def lerp(call: Call, start: Value, end: Value, weight: Any) -> Value:
    def from_nearer_end(start: Expr, end: Expr, weight: Expr) -> Expr:
        return e.where(abs(weight) < 0.5, start + weight * (end - start), end - (1 - weight) * (end - start))

    return pointwise(call, from_nearer_end, start, end, weight)


@rule("clamp", "clamp.Tensor", numbers=["min", "max"])
def clamp(call: Call, x: Value, low: Any, high: Any) -> Value:
    if low is None:
        return pointwise(call, e.minimum, x, high)
    if high is None:
        return pointwise(call, e.maximum, x, low)
    return pointwise(call, lambda x, low, high: e.minimum(e.maximum(x, low), high), x, low, high)


@rule("where.self")
def where(call: Call, condition: Value, a: Value, b: Value) -> Value:
    return g.where(condition, *(x if x.dtype == call.result.type else cast(x, call.result.dtype) for x in (a, b)))


@rule("masked_fill.Scalar", "masked_fill.Tensor", numbers=["value"])
def masked_fill(call: Call, x: Value, mask: Value, value: Any) -> Value:
    return where(call, mask, filled(call.graph, Result((), call.result.dtype), value), x)


@rule("bitwise_not")
def bitwise_not(call: Call, x: Value) -> Value:
    return pointwise(call, e.logical_not if call.result.is_bool else lambda x: -1 - x, x)


def _add_binary(formula: Formula, *names: str) -> None:
    rule(*names, numbers=["self", "other", "min", "max"])(lambda call, a, b: pointwise(call, formula, a, b))


def _forms(name: str) -> list[str]:
    """The overloads of a bitwise operator on two tensors, and on a tensor and a number in either order."""
    return [f"{name}.{form}" for form in ("Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor")]


_add_binary(operator.mul, "mul.Tensor", "mul.Scalar")
_add_binary(operator.truediv, "div.Tensor", "div.Scalar")
_add_binary(e.maximum, "maximum", "clamp_min", "clamp_min.Tensor")
_add_binary(e.minimum, "minimum", "clamp_max", "clamp_max.Tensor")
_add_binary(lambda a, b: e.where((a > b) | e.not_equal(b, b), a, b), "fmax")
_add_binary(lambda a, b: e.where((a < b) | e.not_equal(b, b), a, b), "fmin")
_add_binary(e.bitwise_and, *_forms("bitwise_and"))
_add_binary(e.bitwise_or, *_forms("bitwise_or"))
_add_binary(operator.xor, *_forms("bitwise_xor"))
_add_binary(operator.lshift, *_forms("bitwise_left_shift"), "__lshift__.Tensor", "__lshift__.Scalar")
_add_binary(operator.rshift, *_forms("bitwise_right_shift"), "__rshift__.Tensor", "__rshift__.Scalar")


def _add_comparison(name: str, formula: Formula) -> None:
    @rule(f"{name}.Tensor", f"{name}.Scalar", numbers=["other"])
    def compare(call: Call, a: Value, b: Any) -> Value:
        dtype = promoted_type(call)
        if dtype not in STORAGE_TYPES:  # int16, which holds both an int8 and a uint8
            return predicate(formula, a, b)
        return predicate(formula, in_type(call, dtype, a), in_type(call, dtype, b))


_add_comparison("eq", e.equal)
_add_comparison("ne", e.not_equal)
_add_comparison("lt", operator.lt)
_add_comparison("le", operator.le)
_add_comparison("gt", operator.gt)
_add_comparison("ge", operator.ge)


def _add_logic(name: str, formula: Formula) -> None:
    rule(name)(lambda call, *operands: predicate(formula, *(g.not_equal(x, 0) for x in operands)))


_add_logic("logical_and", operator.and_)
_add_logic("logical_or", operator.or_)
_add_logic("logical_xor", e.not_equal)
_add_logic("logical_not", e.logical_not)


@rule("isnan")
def isnan(call: Call, x: Value) -> Value:
    return predicate(lambda x: e.not_equal(x, x), x)


@rule("isinf")
def isinf(call: Call, x: Value) -> Value:
    if not is_float(x):
        return filled(call.graph, call.result, False)
    return predicate(lambda x: e.equal(abs(x), math.inf), x)
