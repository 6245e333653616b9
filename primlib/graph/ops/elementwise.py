"""Elementwise operations. Each is a Map or an IntegerMap, and broadcasts as NumPy does.

An operand is a value, an array, a number, or a symbolic size such as `x.dims[0]`, which counts as an integer number.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from primlib import expr as e
from primlib.dims import SymbolicSize
from primlib.dtypes import DTYPES, INTEGERS
from primlib.errors import InvalidArgument, to_f32
from primlib.expr import Expr
from primlib.formulas import BINARY
from primlib.graph.ir import Graph, Value, broadcasts_to, graph_of, operands
from primlib.graph.ops.maps import EXACT_IN_F32, add_map, replace_terms, saturated
from primlib.graph.ops.shapes import broadcast_dims, reshape, with_rank
from primlib.graph.views import SizeNumber
from primlib.layout import MemoryDesc
from primlib.primitives.integer_map import IntegerMap

Operand: TypeAlias = "Value | ArrayLike | SymbolicSize"
_EXACT_IN_TWO_F32 = EXACT_IN_F32**2


def elementwise(function: Callable[..., Expr | float], *given: Any, dtype: str | None = None) -> Value:
    """`function` of each element. It is traced once, with the operations of `primlib.expr`."""
    formula, inputs, like = _traced(function, given, dtype or result_type(given))
    if _needs_integers(formula, inputs, like.dtype):
        return add_map(saturated(formula, like.dtype), inputs, like, IntegerMap)
    has_s32 = like.dtype == "s32" or any(value.dtype == "s32" for value in inputs.values())
    if has_s32 and formula.args and not DTYPES[like.dtype].is_float:
        formula = _with_all_digits(formula)
    return add_map(formula, inputs, like)


def wrapping(function: Callable[..., Expr | float], *given: Any, dtype: str) -> Value:
    """`function` of each element, for integers. A result that `dtype` cannot hold wraps around, as in C."""
    return add_map(*_traced(function, given, dtype), IntegerMap)


def _needs_integers(formula: Expr, inputs: Mapping[str, Value], dtype: str) -> bool:
    """Whether floats cannot compute the formula: it has an operation such as `//`, or it computes with s64."""
    if DTYPES[dtype].is_float or not formula.args:
        return False
    types = {inputs[name].dtype for name in formula.variables()}
    is_all_integers = not any(DTYPES[name].is_float for name in types)
    has_integer_operation = any(term.op in e.ONLY_ON_INTEGERS for term in formula.nodes())
    return has_integer_operation or "s64" in types or (dtype == "s64" and is_all_integers)


def _traced(
    function: Callable[..., Expr | float], given: tuple[Any, ...], dtype: str
) -> tuple[Expr, dict[str, Value], Value]:
    """The function's formula, the values that its variables name, and a value like the result."""
    graph = graph_of(given)
    given = _with_sizes_as_values(graph, given, dtype)
    if dtype == "s64" or any(isinstance(x, Value) and x.dtype == "s64" for x in given):
        given = tuple(graph.constant(x, "s64") if _is_long_integer(x) else x for x in given)
    tensors = {f"x{i}": x for i, x in enumerate(given) if not _is_number(x)}
    values = dict(zip(tensors, operands(*tensors.values())))
    dims = broadcast_dims(*(value.dims for value in values.values()))
    inputs = {name: with_rank(value, len(dims)) for name, value in values.items()}

    arguments = [e.lift(float(x)) if _is_number(x) else e.variable(f"x{i}") for i, x in enumerate(given)]
    try:
        formula = e.lift(function(*arguments))
    except TypeError as error:
        raise InvalidArgument(f"function cannot be traced on {len(given)} operands: {error}") from error
    unknown = set(formula.variables()) - inputs.keys()
    if unknown:
        raise InvalidArgument(f"function reads {min(unknown)!r}; it may only read its operands")

    return formula, inputs, Value(graph, dims, dtype)


def _with_sizes_as_values(graph: Graph, given: tuple[Any, ...], dtype: str) -> tuple[Any, ...]:
    """The operands, with a scalar in place of each symbolic size. Its type is the one that the formula computes in."""
    if not any(isinstance(x, SymbolicSize) for x in given):
        return given
    types = {dtype, *(x.dtype for x in given if isinstance(x, Value))}
    if "f64" in types:
        size_type = "f64"
    elif any(DTYPES[name].is_float for name in types):
        size_type = "f32"
    else:
        size_type = "s64" if "s64" in types else "s32"
    return tuple(size_as_value(graph, x, size_type) if isinstance(x, SymbolicSize) else x for x in given)


def size_as_value(graph: Graph, size: SymbolicSize, dtype: str = "f32") -> Value:
    """A scalar that holds what a symbolic size comes to in each run."""
    return graph.add(SizeNumber(MemoryDesc((1,), dtype), size=size), {}, scalar=True).result


def _with_all_digits(formula: Expr) -> Expr:
    """The formula with each long integer written as the sum of two, because a Map rounds its numbers to f32."""
    sums = {}
    for term in formula.nodes():
        if term.op == "constant" and EXACT_IN_F32 < math.fabs(term.number) < _EXACT_IN_TWO_F32:
            high = to_f32(term.number)
            sums[term] = e.lift(high) + (term.number - high)
    return replace_terms(formula, sums)


def fill(graph: Graph, dims: Sequence[Any], number: float | SymbolicSize, dtype: str = "f32") -> Value:
    """A tensor that holds `number` throughout."""
    like = Value(graph, tuple(dims), dtype)
    if isinstance(number, SymbolicSize):
        (scalar,) = _with_sizes_as_values(graph, (number,), dtype)
        return broadcast(astype(scalar, dtype), like.dims)
    if not _is_number(number):
        raise InvalidArgument(f"number is {number!r}; it must be a real number")
    if dtype == "s64" and _is_long_integer(number):
        return broadcast(graph.constant(number, dtype), like.dims)
    return add_map(e.lift(float(number)), {}, like)


def broadcast(x: Value, dims: Sequence[Any]) -> Value:
    """x, repeated to `dims` by NumPy's rule."""
    like = Value(graph_of([x]), tuple(dims), x.dtype)
    if not broadcasts_to(x.dims, like.dims):
        raise InvalidArgument(f"x has dims {x.dims}; to broadcast to {like.dims}, each must be equal or 1")
    if like.dims == x.dims:
        return x
    return add_map(e.variable("x"), {"x": with_rank(x, like.ndim)}, like)


def result_type(given: Iterable[Any], floating: bool = False) -> str:
    """The type of an operation's result. `floating` asks for a floating-point one.

    Floats win over integers, and two different types of a kind give f32 or s32, or 64 bits if one of them has.
    A number or a size has no type, but a float makes the result floating-point.
    """
    types = set()
    for x in given:
        if isinstance(x, Value):
            types.add(x.dtype)
        elif _is_number(x):
            floating = floating or not isinstance(x, (numbers.Integral, np.bool_))
        elif not isinstance(x, SymbolicSize):
            types.add({"b": "u8", "i": "s32", "u": "s32"}.get(np.asarray(x).dtype.kind, "f32"))
    floats = {dtype for dtype in types if DTYPES[dtype].is_float}
    if len(floats) == 1:
        return floats.pop()
    if floats or floating:
        return "f64" if "f64" in floats else "f32"
    if "s64" in types:
        return "s64"
    return types.pop() if len(types) == 1 else "s32"


def _is_number(x: Any) -> bool:
    return isinstance(x, (numbers.Real, np.bool_))


def _is_long_integer(x: Any) -> bool:
    """Whether x is an integer with more digits than a formula's numbers have."""
    return isinstance(x, numbers.Integral) and not -e.EXACT_IN_F64 < int(x) < e.EXACT_IN_F64


def _unary(function: Callable[[Expr], Expr], floating: bool = False) -> Callable[[Value], Value]:
    return lambda x: elementwise(function, x, dtype=result_type([x], floating))


def _binary(function: Callable[[Expr, Expr], Expr], floating: bool = False) -> Callable[[Operand, Operand], Value]:
    return lambda a, b: elementwise(function, a, b, dtype=result_type([a, b], floating))


def _test(function: Callable[[Expr, Expr], Expr]) -> Callable[[Operand, Operand], Value]:
    return lambda a, b: elementwise(function, a, b, dtype="u8")


def _power(a: Expr, b: Expr) -> Expr:
    """a to the power b. Small whole powers are products, which are much faster and round no worse."""
    products = {1.0: a, 2.0: a * a, 3.0: a * a * a}
    if b.op == "constant" and b.number in products:
        return products[b.number]
    return a**b


add = _binary(BINARY["add"])
sub = _binary(BINARY["sub"])
mul = _binary(BINARY["mul"])
div = _binary(BINARY["div"], floating=True)
pow = _binary(_power, floating=True)
minimum = _binary(BINARY["min"])
maximum = _binary(BINARY["max"])

less = _test(BINARY["lt"])
less_equal = _test(BINARY["le"])
greater = _test(BINARY["gt"])
greater_equal = _test(BINARY["ge"])
equal = _test(BINARY["eq"])
not_equal = _test(BINARY["ne"])
logical_and = _test(lambda a, b: e.where(e.not_equal(a, 0) & e.not_equal(b, 0), 1, 0))
logical_or = _test(lambda a, b: e.where(e.not_equal(a, 0) | e.not_equal(b, 0), 1, 0))

neg = _unary(Expr.__neg__)
abs = _unary(Expr.__abs__)
exp = _unary(e.exp, floating=True)
log = _unary(e.log, floating=True)
sqrt = _unary(e.sqrt, floating=True)
sin = _unary(e.sin, floating=True)
cos = _unary(e.cos, floating=True)


def logical_not(x: Value) -> Value:
    return equal(x, 0)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` where the condition is not 0, and else `b`."""
    dtype = result_type([a, b])
    if dtype == "s64" and isinstance(condition, Value) and DTYPES[condition.dtype].is_float:
        condition = not_equal(condition, 0)
    return elementwise(lambda c, a, b: e.where(e.not_equal(c, 0), a, b), condition, a, b, dtype=dtype)


def astype(x: Value, dtype: str) -> Value:
    """x in another type. The conversion rounds to the nearest, and saturates an integer type."""
    if isinstance(x, Value) and x.dtype == dtype:
        return x
    return elementwise(lambda x: x, x, dtype=dtype)


def as_indices(name: str, indices: Value) -> Value:
    """The integers in s32 or s64, as a primitive takes indices. An error calls them `name`."""
    if indices.dtype not in INTEGERS:
        raise InvalidArgument(f"{name} is {indices.dtype}; it must hold integers")
    return indices if indices.dtype == "s64" else astype(indices, "s32")


def copy(x: Value) -> Value:
    """A new value with the elements of x."""
    return elementwise(lambda x: x, x)


def outer(a: Value, b: Value) -> Value:
    """Every element of `a` times every element of `b`, with the dims of `a` and then those of `b`."""
    a, b = operands(a, b)
    return mul(reshape(a, a.dims + (1,) * b.ndim), b)
