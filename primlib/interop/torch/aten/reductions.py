"""Reductions, running sums, and the search for the largest and the smallest elements."""

from __future__ import annotations

import math
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib import formulas
from primlib.graph import Value
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.movement import along
from primlib.interop.torch.aten.operands import axes_of, filled, with_an_axis
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import cast, is_float, widened
from primlib.primitives.reduction import Reduction


def _summable(call: Call, x: Value) -> Value:
    """x, converted to the result's type as ATen does first. Integers then go on in 64 bits."""
    x = cast(x, call.result.dtype)
    return x if is_float(x) else x.astype("s64")


def _count(x: Value, axes: list[int]) -> Any:
    return math.prod(x.dims[axis] for axis in axes)


@rule("sum", "sum.dim_IntList")
def sum_(call: Call, x: Value, dim: Any = None, keepdim: bool = False, *, dtype: Any) -> Value:
    if x.size == 0:
        return filled(call.graph, call.result, 0)
    return cast(g.sum(_summable(call, x), axes_of(x, dim), keepdim), call.result.dtype)


@rule("mean", "mean.dim")
def mean(call: Call, x: Value, dim: Any = None, keepdim: bool = False, *, dtype: Any) -> Value:
    if x.size == 0:
        return filled(call.graph, call.result, math.nan)
    return g.mean(_summable(call, x), axes_of(x, dim), keepdim)


@rule("prod", "prod.dim_int")
def prod(call: Call, x: Value, dim: Any = None, keepdim: bool = False, *, dtype: Any) -> Value:
    if x.size == 0:
        return filled(call.graph, call.result, 1)
    x = with_an_axis(_summable(call, x))
    options = {"algorithm": "mul", "axes": axes_of(x, dim)}
    return cast(apply_kind(Reduction, options, src=x)["dst"], call.result.dtype)


@rule("amax", "max")
def amax(call: Call, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    need(_count(x, axes_of(x, dim)) != 0, "it has no elements to choose from")
    return g.max(x, axes_of(x, dim), keepdim)


@rule("amin", "min")
def amin(call: Call, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    need(_count(x, axes_of(x, dim)) != 0, "it has no elements to choose from")
    return g.min(x, axes_of(x, dim), keepdim)


def _logic_axes(x: Value, dim: Any) -> list[int]:
    """For `any` and `all`, an empty list names no axis."""
    return [] if isinstance(dim, (list, tuple)) and not dim else axes_of(x, dim)


@rule("any", "any.dim", "any.dims")
def any_(call: Call, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    if x.size == 0:
        return filled(call.graph, call.result, False)
    return g.max(g.not_equal(x, 0), _logic_axes(x, dim), keepdim)


@rule("all", "all.dim", "all.dims")
def all_(call: Call, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    if x.size == 0:
        return filled(call.graph, call.result, True)
    return g.min(g.not_equal(x, 0), _logic_axes(x, dim), keepdim)


@rule("var_mean.correction")
def var_mean(call: Call, x: Value, dim: Any, *, correction: Any, keepdim: bool) -> tuple[Value, Value]:
    if x.size == 0:
        return (filled(call.graph, call.result, math.nan),) * 2
    x = widened(x)
    axes = axes_of(x, dim)
    center = g.mean(x, axes, keepdims=True)
    squares = g.sum((x - center) ** 2, axes, keepdims=True)
    operands = squares, _count(x, axes), 1 if correction is None else correction
    return g.elementwise(lambda squares, count, lost: squares / e.maximum(count - lost, 0), *operands), center


@rule("var.correction")
def var(call: Call, x: Value, dim: Any, **options: Any) -> Value:
    return var_mean(call, x, dim, **options)[0]


@rule("std.correction")
def std(call: Call, x: Value, dim: Any, **options: Any) -> Value:
    """The elements are scaled first, since the variance may lie beyond the floats where its root does not."""
    if x.size == 0:
        return var(call, x, dim, **options)
    x = widened(x)
    largest = g.max(abs(x), axes_of(x, dim), keepdims=True)
    unit = g.elementwise(_unit_of, largest)
    return g.sqrt(var(call, x / unit, dim, **options)) * unit


def _unit_of(magnitude: e.Expr) -> e.Expr:
    """A power of 2 that brings a huge or a tiny f32 towards 1, and so changes none of its digits."""
    return e.where(magnitude > 2.0**40, 2.0**80, e.where(magnitude < 2.0**-30, 2.0**-80, 1))


@rule("linalg_vector_norm")
def vector_norm(call: Call, x: Value, order: float, dim: Any, keepdim: bool, *, dtype: Any) -> Value:
    need(x.size != 0, "it has no elements")
    x = with_an_axis(widened(x.astype(call.result.type)))
    axes = axes_of(x, dim)
    if math.isinf(order):
        return g.max(abs(x), axes) if order > 0 else g.min(abs(x), axes)
    if order == 0:
        return g.sum(g.not_equal(x, 0).astype(x.dtype), axes)
    if order in (1, 2):
        return apply_kind(Reduction, {"algorithm": "norm_lp_sum", "axes": axes, "p": order}, src=x)["dst"]
    total = g.sum(g.elementwise(lambda x: formulas.power(abs(x), order), x), axes)
    return total ** (1 / order)


@rule("cumsum")
def cumsum(call: Call, x: Value, dim: int, *, dtype: Any) -> Value:
    return cast(g.cumsum(with_an_axis(_summable(call, x)), dim), call.result.dtype)


@rule("topk")
def topk(call: Call, x: Value, k: int, dim: int, largest: bool, is_sorted: bool = True) -> tuple[Value, Value]:
    return g.top_k(with_an_axis(x if is_float(x) else x.astype("s64")), k, dim, largest)


@rule("sort", "sort.stable")
def sort(call: Call, x: Value, *given: Any, **options: Any) -> tuple[Value, Value]:
    dim, descending = given or (options["dim"], options["descending"])
    return topk(call, x, with_an_axis(x).dims[dim], dim, descending)


@rule("max.dim")
def max_along(call: Call, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    return topk(call, x, 1, dim, largest=True)


@rule("min.dim")
def min_along(call: Call, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    if not is_float(x):
        return topk(call, x, 1, dim, largest=False)
    negated, index = topk(call, -x, 1, dim, largest=True)  # so that a NaN is chosen
    return -negated, index


@rule("argmax")
def argmax(call: Call, x: Value, dim: int | None, keepdim: bool) -> Value:
    return max_along(call, g.reshape(x, [x.size]) if dim is None else x, dim or 0, keepdim)[1]


@rule("argmin")
def argmin(call: Call, x: Value, dim: int | None, keepdim: bool) -> Value:
    return min_along(call, g.reshape(x, [x.size]) if dim is None else x, dim or 0, keepdim)[1]


@rule("kthvalue")
def kth_value(call: Call, x: Value, k: int, dim: int, keepdim: bool) -> list[Value]:
    axis = dim % with_an_axis(x).ndim
    return [along(result, {axis: -1}) for result in topk(call, x, k, dim, largest=False)]


@rule("median.dim")
def median_along(call: Call, x: Value, dim: int, keepdim: bool) -> list[Value]:
    """The lower of the two middle elements, or the first NaN."""
    middle, index = kth_value(call, x, (with_an_axis(x).dims[dim] + 1) // 2, dim, keepdim)
    largest, place = (g.reshape(result, middle.dims) for result in max_along(call, x, dim, keepdim))
    has_nan = g.not_equal(largest, largest)
    return [g.where(has_nan, largest, middle), g.where(has_nan, place, index)]


@rule("median")
def median(call: Call, x: Value) -> Value:
    need(x.size != 0, "it has no elements")
    return median_along(call, g.reshape(x, [x.size]), 0, False)[0]
