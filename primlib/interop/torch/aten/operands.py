"""What the rules of several topics share: PyTorch's type promotion, its numbers, and its lists of dims."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.dims import SymbolicSize
from primlib.graph import Graph, Value
from primlib.graph.ir import Dims
from primlib.graph.ops.elementwise import result_type, wrapping
from primlib.interop.torch.aten.table import Call, Result, need
from primlib.interop.torch.aten.types import cast, is_float, torch

Formula = Callable[..., Any]  # of `primlib.expr`


def pointwise(call: Call, formula: Formula, *operands: Any) -> Value:
    """The formula of each element, computed in the type of the result. An operand is a value or a number."""
    result = call.result
    if result.dtype.is_floating_point:
        return in_floats(formula, operands, result.type)
    operands = tuple(cast(x, result.dtype) if _differs(x, result.type) else x for x in operands)
    if result.is_bool:
        return wrapping(lambda *xs: e.not_equal(formula(*xs), 0), *operands, dtype="u8")
    return wrapping(formula, *operands, dtype=result.type)


def in_floats(formula: Formula, operands: Sequence[Any], dtype: str) -> Value:
    """The formula as a float of this type. Narrow floats compute in f32, as they do in PyTorch."""
    wide = "f64" if dtype == "f64" else "f32"
    converted = [x.astype(wide) if _differs(x, dtype) else x for x in operands]
    return g.elementwise(formula, *converted, dtype=dtype)


def predicate(formula: Formula, *operands: Any) -> Value:
    """A condition on each element, tested in the type that PyTorch promotes the operands to."""
    floats = [x for x in operands if isinstance(x, Value) and is_float(x)]
    if not floats and not any(isinstance(x, float) for x in operands):
        return wrapping(formula, *operands, dtype="u8")
    deciding = [x for x in floats if x.dims] or floats  # a tensor without dims yields to one with dims
    dtype = result_type(deciding, floating=True)
    graph = next(x.graph for x in operands if isinstance(x, Value))
    if dtype in ("f16", "bf16"):  # a number is rounded to the type too
        operands = tuple(x if isinstance(x, Value) else g.fill(graph, (), x, dtype) for x in operands)
    return g.elementwise(formula, *(x.astype(dtype) if _differs(x, dtype) else x for x in operands), dtype="u8")


def in_type(call: Call, dtype: Any, operand: Any) -> Value:
    """A value or a number, converted to a `torch.dtype`."""
    return cast(operand, dtype) if isinstance(operand, Value) else filled(call.graph, Result((), dtype), operand)


def promoted_type(call: Call) -> Any:
    """The `torch.dtype` in which PyTorch compares the first two arguments."""

    def stand_in(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return torch.empty((0,) * x.ndim, dtype=x.dtype, device="meta")
        return 0.0 if isinstance(x, float | torch.SymFloat) else x if isinstance(x, bool) else 0

    return torch.result_type(*map(stand_in, call.given[:2]))


def _differs(operand: Any, dtype: str) -> bool:
    return isinstance(operand, Value) and operand.dtype != dtype


def filled(graph: Graph, like: Result, number: Any) -> Value:
    """A tensor of the dims and the type of `like` that holds a number, or a value that broadcasts."""
    if isinstance(number, Value):
        return g.broadcast(cast(number, like.dtype), like.dims)
    if isinstance(number, SymbolicSize):
        return g.broadcast(cast(g.fill(graph, (), number, "s64"), like.dtype), like.dims)
    return g.fill(graph, like.dims, as_element(number, like), like.type)


def as_element(number: Any, like: Result) -> float:
    """The number as an element of the type of `like`. An integer wraps around."""
    need(not isinstance(number, complex), "its number is complex")
    if like.is_bool:
        return bool(number)
    if like.dtype.is_floating_point:
        return float(number)
    limits = torch.iinfo(like.dtype)
    return (int(number) - limits.min) % 2**limits.bits + limits.min


def counting(graph: Graph, count: Any) -> Value:
    """The s64 values from 0 to `count` - 1."""
    return g.cumsum(g.fill(graph, (count,), 1, "s64"), exclusive=True)


def positions(graph: Graph, dims: Dims, axis: int) -> Value:
    """Each element's place along an axis, with dims that broadcast to `dims`."""
    return g.reshape(counting(graph, dims[axis]), [size if dim == axis else 1 for dim, size in enumerate(dims)])


def with_an_axis(x: Value) -> Value:
    """ATen lets dim 0 or -1 name an axis of a tensor that has none. This gives it one."""
    return x if x.dims else g.reshape(x, (1,))


def axes_of(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """The axes that a reduction's `dim` names, counted from 0. None and an empty list name all."""
    chosen = [dims] if isinstance(dims, int) else dims
    if not x.dims or not chosen:
        return list(range(x.ndim))
    return sorted(axis % x.ndim for axis in chosen)
