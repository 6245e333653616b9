"""Elementwise operations. Each is a Map, and broadcasts as NumPy does."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, to_f32
from primlib.expr import Expr
from primlib.formulas import BINARY, ELTWISE
from primlib.graph.ir import Graph, Node, Value, graph_of, operands
from primlib.graph.ops.movement import with_rank
from primlib.primitives.map import Map

Operand: TypeAlias = "Value | ArrayLike"
EXACT_IN_F32 = 2**24  # it holds every integer up to this


def elementwise(function: Callable[..., Expr | float], *given: Any, dtype: str | None = None) -> Value:
    """`function` of each element. It is traced once, with the operations of `primlib.expr`."""
    graph, dtype = graph_of(given), dtype or result_type(given)
    tensors = {f"x{i}": x for i, x in enumerate(given) if not _is_number(x)}
    values = dict(zip(tensors, operands(*tensors.values())))
    try:
        dims = np.broadcast_shapes(*(value.dims for value in values.values()))
    except ValueError:
        shapes = " and ".join(str(value.dims) for value in values.values())
        raise InvalidArgument(f"the operands have dims {shapes}; from the last on, each must be equal or 1") from None
    arguments = [e.variable(f"x{i}") if f"x{i}" in values else e.lift(float(x)) for i, x in enumerate(given)]
    inputs = {name: with_rank(value, len(dims)) for name, value in values.items()}
    try:
        formula = e.lift(function(*arguments))
    except TypeError as error:
        raise InvalidArgument(f"function cannot be traced on {len(given)} operands: {error}") from error
    if unknown := set(formula.variables()) - inputs.keys():
        raise InvalidArgument(f"function reads {min(unknown)!r}; it may only read its operands")
    like = Value(graph, dims, dtype)
    if formula.args and not DTYPES[dtype].is_float and "s32" in (dtype, *(x.dtype for x in values.values())):
        formula = _with_all_digits(formula)
    return add_map(formula, inputs, like)


def _with_all_digits(formula: Expr) -> Expr:
    """A Map rounds its numbers to f32, so a longer integer is written as the sum of two."""
    long = (x for x in formula.nodes() if x.op == "constant" and EXACT_IN_F32 < math.fabs(x.number) < 2**48)
    return replaced(formula, {x: e.lift(high := to_f32(x.number)) + (x.number - high) for x in long})


def replaced(formula: Expr, changes: Mapping[Expr, Expr]) -> Expr:
    done = dict(changes)
    for term in formula.nodes():
        done.setdefault(term, Expr(term.op, tuple(done[arg] for arg in term.args), term.text))
    return done[formula]


def fill(graph: Graph, dims: Sequence[int], number: float, dtype: str = "f32") -> Value:
    if not _is_number(number):
        raise InvalidArgument(f"number is {number!r}; it must be a real number")
    return add_map(e.lift(float(number)), {}, Value(graph, tuple(dims), dtype))


def broadcast(x: Value, dims: Sequence[int]) -> Value:
    like = Value(graph_of([x]), tuple(dims), x.dtype)
    if x.ndim > like.ndim or any(size not in (1, full) for size, full in zip(x.dims[::-1], like.dims[::-1])):
        raise InvalidArgument(f"x has dims {x.dims}; to broadcast to {like.dims}, each must be equal or 1")
    return x if like.dims == x.dims else add_map(e.variable("x"), {"x": with_rank(x, like.ndim)}, like)


def map_node(formula: Expr, inputs: Mapping[str, Value], result: Value, scope: str = "") -> Node:
    """A Map of the inputs that `formula` names, each once and in the order given."""
    used = set(formula.variables())
    values = dict.fromkeys(value for name, value in inputs.items() if name in used)
    names = {value: f"src_{i}" for i, value in enumerate(values)}
    formula = formula.substitute(**{name: e.variable(names[inputs[name]]) for name in used})
    op = Map([value.desc for value in names], result.desc, formula=formula)
    return Node(op, {name: value for value, name in names.items()}, {"dst": result}, scope=scope)


def add_map(formula: Expr, inputs: Mapping[str, Value], like: Value) -> Value:
    node = map_node(formula, inputs, like)
    return like.graph.add(node.op, node.inputs, scalar=not like.dims).result


def formula_of(node: Node) -> Expr | None:
    """The node's one output over its inputs, if it is nothing but elementwise."""
    is_simple = len(node.outputs) == 1 and not node.attr.changes_values
    if not is_simple or any(DTYPES[desc.dtype].bits < 8 for desc in node.op.descs.values()):
        return None
    formula = getattr(node.op, "formula", None)
    return formula if isinstance(formula, Expr) else None


def known_formula(node: Node) -> Expr:
    formula = formula_of(node)
    assert formula is not None
    return formula


def is_relu(node: Node) -> bool:
    """Whether the node is a ReLU that changes neither type nor dims."""
    if [x.desc for x in node.inputs.values()] != [node.result.desc]:
        return False
    return formula_of(node) is ELTWISE["relu"].forward(e.variable(*node.inputs), 0, 0)


def result_type(given: Iterable[Any], floating: bool = False) -> str:
    """Floats win over integers, and two of a kind give f32 or s32, or f64. Python's numbers only give their kind."""
    given = list(given)
    types = {x.dtype for x in given if isinstance(x, Value)}
    arrays = [np.asarray(x) for x in given if not isinstance(x, Value) and not _is_number(x)]
    types |= {"u8" if array.dtype == bool else "s32" if array.dtype.kind in "iu" else "f32" for array in arrays}
    floats = {dtype for dtype in types if DTYPES[dtype].is_float}
    if floats or floating or any(_is_number(x) and not isinstance(x, (numbers.Integral, np.bool_)) for x in given):
        return floats.pop() if len(floats) == 1 else "f64" if "f64" in floats else "f32"
    return types.pop() if len(types) == 1 else "s32"


def _is_number(x: Any) -> bool:
    return isinstance(x, (numbers.Real, np.bool_))


def _unary(function: Callable[[Expr], Expr], floating: bool = True) -> Callable[[Value], Value]:
    return lambda x: elementwise(function, x, dtype=result_type([x], floating))


def _binary(function: Callable[[Expr, Expr], Expr], floating: bool = False) -> Callable[[Operand, Operand], Value]:
    return lambda a, b: elementwise(function, a, b, dtype=result_type([a, b], floating))


def _test(function: Callable[[Expr, Expr], Expr]) -> Callable[[Operand, Operand], Value]:
    return lambda a, b: elementwise(function, a, b, dtype="u8")


def _power(a: Expr, b: Expr) -> Expr:
    """Small whole powers are products, which are much faster and round no worse."""
    return {1.0: a, 2.0: a * a, 3.0: a * a * a}.get(b.number, a**b) if b.op == "constant" else a**b


add, sub, mul, minimum, maximum = (_binary(BINARY[name]) for name in ("add", "sub", "mul", "min", "max"))
div, pow = _binary(BINARY["div"], floating=True), _binary(_power, floating=True)
less, less_equal, greater, greater_equal = (_test(BINARY[name]) for name in ("lt", "le", "gt", "ge"))
equal, not_equal = _test(BINARY["eq"]), _test(BINARY["ne"])
logical_and = _test(lambda a, b: e.where(e.not_equal(a, 0) & e.not_equal(b, 0), 1, 0))
logical_or = _test(lambda a, b: e.where(e.not_equal(a, 0) | e.not_equal(b, 0), 1, 0))
neg, abs = _unary(Expr.__neg__, floating=False), _unary(Expr.__abs__, floating=False)
exp, log, sqrt, sin, cos = map(_unary, (e.exp, e.log, e.sqrt, e.sin, e.cos))


def logical_not(x: Value) -> Value:
    return equal(x, 0)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` where the condition is not 0, and else `b`."""
    return elementwise(lambda c, a, b: e.where(e.not_equal(c, 0), a, b), condition, a, b, dtype=result_type([a, b]))


def astype(x: Value, dtype: str) -> Value:
    """Rounds to the nearest, and saturates an integer type."""
    return x if dtype == getattr(x, "dtype", None) else elementwise(lambda x: x, x, dtype=dtype)


def copy(x: Value) -> Value:
    return elementwise(lambda x: x, x)


def outer(a: Value, b: Value) -> Value:
    """Every element of `a` times every element of `b`, with the dims of `a` and then those of `b`."""
    a, b = operands(a, b)
    return mul(a.reshape(a.dims + (1,) * b.ndim), b)
