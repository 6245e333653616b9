"""uint64. A program stores its bits as s64, so an operator that looks at the sign needs care."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented
from primlib.expr import Expr, where
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, as_wide_float
from primlib.interop.onnx.types import is_integer, numpy_type

Function = Callable[..., Any]
UINT64 = np.dtype("u8")
_TOP_BIT = e.lift(1) << 63
# The operators that give the same bits for both types, and those that need only the order of the numbers.
_SAME_BITS = {
    "Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "Equal", "Where", "CumSum", "CumProd",
    "ReduceSum", "ReduceProd", "ReduceSumSquare", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose",
    "Concat", "Split", "Slice", "Expand", "Tile", "Trilu", "DepthToSpace", "SpaceToDepth", "Gather", "GatherElements",
    "GatherND", "ReverseSequence", "TensorScatter", "EyeLike", "primlib.InRange", "primlib.PaddedPlaces",
}  # fmt: skip
_GIVES_ELEMENTS = ("Max", "Min", "Clip", "ReduceMax", "ReduceMin", "TopK")  # as its first result
_ORDERED = (*_GIVES_ELEMENTS, "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ArgMax", "ArgMin")


def _in_signed_order(x: Expr) -> Expr:
    """The s64 that sorts among others as the uint64 does. This undoes itself."""
    return x ^ _TOP_BIT


def _halved(x: Expr) -> Expr:
    return e.bitwise_and(x >> 1, _TOP_BIT - 1)


def _quotient(a: Expr, b: Expr) -> Expr:
    """Half of a is positive as an s64, and twice its quotient is at most 1 short."""
    nearly = where(b < 0, 0, e.truncated_divide(_halved(a), b) * 2)
    is_short = _in_signed_order(a - nearly * b) >= _in_signed_order(b)
    return where(e.equal(b, 0), 0, nearly + where(is_short, 1, 0))


def _remainder(a: Expr, b: Expr) -> Expr:
    return where(e.equal(b, 0), 0, a - _quotient(a, b) * b)


def _shifted_right(x: Expr, count: Expr) -> Expr:
    return where(e.equal(count, 0), x, _halved(x) >> (count - 1))


def _as_float(x: Value, dtype: str) -> Value:
    """A large number is halved first. Its last bit is kept in the half, where it still decides the rounding."""
    half = g.elementwise(lambda x: where(x < 0, e.bitwise_or(_halved(x), e.bitwise_and(x, 1)), x), x).astype(dtype)
    return g.where(x < 0, half * 2, half)


def from_floats(whole: Value) -> Value:
    """Whole floats as uint64. Negative ones wrap around."""
    wide = as_wide_float(whole)
    return g.elementwise(lambda x: where(x >= 2.0**63, x - 2.0**64, x), wide).astype("s64")


def _by_order(kind: str, function: Function, context: Context, *inputs: Any, **options: Any) -> Any:
    signed = [g.elementwise(_in_signed_order, x) if isinstance(x, Value) else x for x in inputs]
    results = function(context, *signed, **options)
    first, *others = results if isinstance(results, list) else [results]
    return [g.elementwise(_in_signed_order, first) if kind in _GIVES_ELEMENTS else first, *others]


def _cast(function: Function, context: Context, x: Value, *like: Value, **options: Any) -> Value:
    target = context.types[1] if like else numpy_type(options["to"])
    if context.types[0] == UINT64 and not is_integer(target):
        x = _as_float(x, "f64" if target == np.float64 else "f32")
    return function(context, x, *like, **options)


def _power(function: Function, context: Context, base: Value, exponent: Value) -> Value:
    if context.has_integers:  # the powers of 0, 1 and -1 need only the last bit of a huge exponent
        return function(context, base, g.elementwise(lambda n: where(n < 0, 64 + e.bitwise_and(n, 1), n), exponent))
    return function(context, base, _as_float(exponent, "f64" if base.dtype == "f64" else "f32"))


def for_uint64(kind: str, function: Function, options: dict[str, Any]) -> Function:
    """The function of an operator, for a node that has an input of uint64."""
    only_moves = kind in ("ScatterElements", "ScatterND") and options.get("reduction", "none") in ("none", "add", "mul")
    if kind in _SAME_BITS or only_moves or options.get("direction") == "LEFT":
        return function
    if kind in _ORDERED or kind == "primlib.PaddedUnique":
        return functools.partial(_by_order, kind, function)
    if kind in ("Cast", "CastLike", "Pow"):
        return functools.partial(_power if kind == "Pow" else _cast, function)
    formulas: dict[str, Callable[..., Expr]] = {"Div": _quotient, "Mod": _remainder, "BitShift": _shifted_right}
    formulas |= {"Abs": lambda x: x, "Sign": lambda x: where(e.equal(x, 0), 0, 1)}
    if kind not in formulas:
        raise Unimplemented("an input is uint64, which this operator does not take")
    return lambda context, *values, **options: context.map(formulas[kind], *values)
