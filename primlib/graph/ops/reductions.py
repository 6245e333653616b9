"""Reductions over any axes, by default all of them, and the cumulative sum."""

from __future__ import annotations

from primlib.dtypes import DTYPES
from primlib.errors import check_type
from primlib.graph.ir import Value
from primlib.graph.ops.elementwise import astype
from primlib.graph.ops.shapes import Axes, check_axes, check_axis, reshape
from primlib.layout import MemoryDesc
from primlib.primitives.reduction import Reduction
from primlib.primitives.scan import CumulativeSum


def sum(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The sum along `axes`. Integers sum to s32, or to s64 if they are that."""
    return _reduce(x, "sum", axes, keepdims, type_for_integers="s32")


def mean(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The mean along `axes`. That of integers is f32."""
    return _reduce(x, "mean", axes, keepdims, type_for_integers="f32")


def min(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The least element along `axes`."""
    return _reduce(x, "min", axes, keepdims)


def max(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The greatest element along `axes`."""
    return _reduce(x, "max", axes, keepdims)


def cumsum(x: Value, axis: int = -1, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """The running sums along `axis`. Those of integers are s32, or s64 if x is, and wrap around."""
    check_type("x", x, Value)
    op = CumulativeSum(x.desc, axis=check_axis(axis, x), exclusive=exclusive, reverse=reverse)
    return x.graph.add(op, {"src": x}).result


def _reduce(x: Value, algorithm: str, axes: Axes, keepdims: bool, type_for_integers: str | None = None) -> Value:
    chosen = check_axes("axes", axes, x)
    dims = tuple(1 if axis in chosen else size for axis, size in enumerate(x.dims))
    dtype = x.dtype if DTYPES[x.dtype].is_float else type_for_integers or x.dtype
    if x.dtype == "s64":
        dtype = "f32" if algorithm == "mean" else "s64"
        x = astype(x, dtype)
    if dims == x.dims:
        result = astype(x, dtype)
    else:
        op = Reduction(x.desc, MemoryDesc(dims, dtype), algorithm=algorithm, axes=chosen)
        result = x.graph.add(op, {"src": x}).result
    if keepdims:
        return result
    return reshape(result, [size for axis, size in enumerate(dims) if axis not in chosen])
