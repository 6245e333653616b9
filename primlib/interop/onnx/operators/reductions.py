"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented
from primlib.graph import Value
from primlib.graph.ops.maps import EXACT_IN_F32
from primlib.graph.ops.shapes import check_axes, check_axis
from primlib.interop.onnx.operators.elementwise import truncated
from primlib.interop.onnx.operators.table import Context, as_wide_float, operator
from primlib.layout import MemoryDesc
from primlib.primitives.reduction import Reduction

Reducer = Callable[[Value, Sequence[int]], Value]  # it keeps the rank
_NOT_WHOLE = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
_IN_ONE_STEP = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")  # their primitive widens f16 by itself


def _reduced(algorithm: str, x: Value, axes: Sequence[int]) -> Value:
    """The reduction of x over `axes`, with the rank and the type of x."""
    if not axes:
        return x
    dst = MemoryDesc([1 if axis in axes else size for axis, size in enumerate(x.desc.dims)], x.dtype, "any")
    return g.apply(Reduction(x.desc, dst, algorithm=algorithm, axes=axes), src=x)["dst"]


def _widened(context: Context, x: Value, kind: str) -> Value:
    """x in the type to reduce it in. Integers are reduced in s64, unless the result is a root or a logarithm."""
    if not context.has_integers:
        return as_wide_float(x)
    if kind not in _NOT_WHOLE:
        return x.astype("s64")
    return x.astype("f64" if context.has_f64 else "f32")


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    peak = g.elementwise(lambda peak: e.where(abs(peak) < math.inf, peak, 0), _reduced("max", x, axes))
    return g.log(_reduced("sum", g.exp(x - peak), axes)) + peak


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": lambda x, axes: _reduced("sum", x, axes),
    "ReduceMean": lambda x, axes: _reduced("mean", x, axes),
    "ReduceProd": lambda x, axes: _reduced("mul", x, axes),
    "ReduceMax": lambda x, axes: _reduced("max", x, axes),
    "ReduceMin": lambda x, axes: _reduced("min", x, axes),
    "ReduceL1": lambda x, axes: _reduced("sum", abs(x), axes),
    "ReduceL2": lambda x, axes: g.sqrt(_reduced("sum", x * x, axes)),
    "ReduceSumSquare": lambda x, axes: _reduced("sum", x * x, axes),
    "ReduceLogSum": lambda x, axes: g.log(_reduced("sum", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduction(kind: str) -> Callable[..., Value]:
    """The function for one of the operators in `_REDUCERS`."""

    def reduce(
        context: Context, x: Value, given: Any = None, *, axes: Sequence[int] = (), keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:  # fmt: skip
        """Later opsets give the axes as an input."""
        named = list(axes) if given is None else given.tolist()
        chosen = check_axes("axes", named if named or noop_with_empty_axes else None, x)
        if not x.size and context.has_integers and (kind == "ReduceMean" or kind in _NOT_WHOLE):
            raise Unimplemented("the input holds integers, and is empty")
        if context.has_integers and kind == "ReduceMean":
            total = _reduced("sum", _widened(context, x, kind), chosen)
            count = math.prod(x.dims[axis] for axis in chosen)
            result = g.elementwise(e.truncated_divide, total, count)
        elif kind in _IN_ONE_STEP and not context.has_integers:
            result = _REDUCERS[kind](x, chosen)
        else:
            result = _REDUCERS[kind](_widened(context, x, kind), chosen)
        if context.has_integers and kind in _NOT_WHOLE:
            result = g.elementwise(truncated, result)
        return result if keepdims else result.reshape([size for axis, size in enumerate(x.dims) if axis not in chosen])

    return reduce


for _kind in _REDUCERS:
    operator(_kind, host_inputs=[1], on_constants="never" if "Log" in _kind else "evaluator")(_reduction(_kind))


def position_finder(algorithm: str) -> Callable[..., Value]:
    """The function that finds where the "max" or the "min" lies: the first or last place that holds it, or a NaN."""

    def find(context: Context, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        axis = check_axis(axis, x)
        size = x.dims[axis]
        if x.dtype == "s32":
            x = x.astype("s64")
        if size == 0 or not context.assume.at_most(size, EXACT_IN_F32):
            raise Unimplemented(f"the axis has {size} elements; it needs 1 to {EXACT_IN_F32}")
        places = context.positions(size, "f32").reshape([size, *[1] * (x.ndim - axis - 1)])

        is_best = context.test(lambda x, best: e.equal(x, best) | e.not_equal(x, x), x, _reduced(algorithm, x, [axis]))
        found = g.where(is_best, places, -1 if select_last_index else EXACT_IN_F32)
        return (g.max if select_last_index else g.min)(found, axis, bool(keepdims))

    return find


operator("ArgMax")(position_finder("max"))
operator("ArgMin")(position_finder("min"))


@operator("CumSum", host_inputs=[1])
def cumulative_sum(context: Context, x: Value, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return g.cumsum(x, axis.item(), exclusive=bool(exclusive), reverse=bool(reverse))


def _scanned(context: Context, x: Value, axis: int, combine: Callable[[e.Expr, e.Expr], e.Expr]) -> Value:
    """The running results of an associative function. In each round, an element takes in one twice as far back."""
    places = context.positions(x.dims[axis])
    spread = [x.dims[axis] if dim == axis else 1 for dim in range(x.ndim)]
    distance = 1
    while not context.assume.at_most(x.dims[axis], distance):
        sources = places - context.graph.constant([distance], "s64")  # as a tensor, so the rounds share their kernels
        arguments = x, g.gather(x, sources, axis), (sources >= 0).reshape(spread)
        x = context.map(lambda own, earlier, has_earlier: e.where(has_earlier, combine(earlier, own), own), *arguments)
        distance *= 2
    return x


@operator("CumProd", host_inputs=[1])
def cumulative_product(context: Context, x: Value, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = check_axis(axis.item(), x)
    if x.size == 0:
        return x
    factors = _widened(context, g.flip(x, along) if reverse else x, "CumProd")
    if exclusive:
        factors = g.pad(factors, [(1, -1) if dim == along else 0 for dim in range(x.ndim)], 1)
    products = context.map(lambda x: x, _scanned(context, factors, along, e.Expr.__mul__), dtype=x.dtype)
    return g.flip(products, along) if reverse else products


@operator("LogCumSumExp", on_constants="never")
def cumulative_log_sum_exp(context: Context, x: Value, *, axis: int = 0) -> Value:
    def log_add_exp(a: e.Expr, b: e.Expr) -> e.Expr:
        peak = e.maximum(a, b)
        return e.where(abs(peak) < math.inf, peak + e.log1p(e.exp(-abs(a - b))), peak)

    along = check_axis(axis, x)
    return x if x.size == 0 else _scanned(context, _widened(context, x, "LogCumSumExp"), along, log_add_exp)
