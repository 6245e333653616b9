"""Reductions over any axes, by default all of them."""

from __future__ import annotations

from primlib.dtypes import DTYPES
from primlib.graph.ir import Value
from primlib.graph.ops.movement import Axes, check_axes, reshape
from primlib.layout import MemoryDesc
from primlib.primitives.reduction import Reduction


def sum(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """Integers sum to s32."""
    return _reduce(x, "sum", axes, keepdims, "s32")


def mean(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(x, "mean", axes, keepdims, "f32")


def min(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(x, "min", axes, keepdims)


def max(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return _reduce(x, "max", axes, keepdims)


def _reduce(x: Value, algorithm: str, axes: Axes, keepdims: bool, for_integers: str | None = None) -> Value:
    chosen = check_axes("axes", axes, x)
    dims = [1 if axis in chosen else size for axis, size in enumerate(x.dims)]
    dtype = x.dtype if DTYPES[x.dtype].is_float else for_integers or x.dtype
    if x.dims == tuple(dims):
        result = x.astype(dtype)
    else:
        result = x.graph.add(
            Reduction(x.desc, MemoryDesc(dims, dtype), algorithm=algorithm, axes=chosen), {"src": x}
        ).result
    return reshape(result, [size for axis, size in enumerate(dims) if keepdims or axis not in chosen])
