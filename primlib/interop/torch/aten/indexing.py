"""Operators that read or write elements at the places that a tensor of indices names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import primlib.graph as g
from primlib import expr as e
from primlib.graph import Value
from primlib.graph.ir import Dims
from primlib.graph.ops.elementwise import wrapping
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.movement import taken_along
from primlib.graph.ops.shapes import with_rank
from primlib.interop.torch.aten.operands import filled, with_an_axis
from primlib.interop.torch.aten.table import Call, Result, need, rule
from primlib.interop.torch.aten.types import cast, is_float, widened
from primlib.primitives.gather import Scatter

_MERGES = {"sum": "sum", "add": "sum", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def check_range(call: Call, index: Value, size: Any, name: str, *, from_end: bool = False) -> None:
    """Have an IndexError raised if an index lies outside an axis. With `from_end`, a negative one counts back."""
    faults = wrapping(lambda i, size: (i >= size) | (i < (-size if from_end else 0)), index, size, dtype="u8")
    call.check(faults, IndexError(f"{name}: an index is out of bounds for a dimension with size {size}"))


@rule("index_select")
def index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    x = with_an_axis(x)
    check_range(call, index, x.dims[dim], "index_select")
    return g.gather(x, index, dim)


def _reached(x: Value, index: Value, axis: int) -> tuple[slice, ...]:
    """The part of x that `index` can reach. Along the other axes it may be shorter than x."""
    is_whole = [dim == axis or size == x.dims[dim] for dim, size in enumerate(index.dims)]
    return tuple(slice(None if whole else size) for whole, size in zip(is_whole, index.dims))


@rule("gather")
def gather(call: Call, x: Value, dim: int, index: Value, *, sparse_grad: bool) -> Value:
    if index.size == 0:
        return filled(call.graph, call.result, 0)
    x, index = with_an_axis(x), with_an_axis(index)
    axis = dim % x.ndim
    check_range(call, index, x.dims[axis], "gather")
    return taken_along(x[_reached(x, index, axis)], index, axis)


def _scattered(call: Call, x: Value, axis: int, index: Value, updates: Value, algorithm: str) -> Value:
    """The `Scatter` primitive, which merges only in wide types."""
    if algorithm != "replace":
        x = widened(x) if is_float(x) else x.astype("s64")
    options = {"axis": axis, "algorithm": algorithm}
    result = apply_kind(Scatter, options, src=x, indices=index, updates=updates.astype(x.dtype))["dst"]
    return result if algorithm == "replace" else cast(result, call.result.dtype)


def _scatter(call: Call, x: Value, dim: int, index: Value, source: Any, algorithm: str) -> Value:
    if index.size == 0:
        return x
    x, index = with_an_axis(x), with_an_axis(index)
    axis = dim % x.ndim
    check_range(call, index, x.dims[axis], "scatter")
    if isinstance(source, Value) and source.dims:
        updates = source[_reached(source, index, axis=-1)]
    else:
        updates = filled(call.graph, Result(index.dims, call.result.dtype), source)
    reached = _reached(x, index, axis)
    part = _scattered(call, x[reached], axis, index, updates, algorithm)
    return part if part.dims == x.dims else g.update(x, reached, part)


@rule("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", numbers=["value"])
def scatter(call: Call, x: Value, dim: int, index: Value, source: Any, *, reduce: str | None = None) -> Value:
    return _scatter(call, x, dim, index, source, _MERGES[reduce] if reduce else "replace")


@rule("scatter_add")
def scatter_add(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(call, x, dim, index, source, "sum")


@rule("scatter_reduce.two")
def scatter_reduce(
    call: Call, x: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool
) -> Value:
    need(reduce in _MERGES or (reduce == "mean" and is_float(x)), f"it takes the {reduce} of integers")
    if not include_self and reduce in ("amax", "amin"):  # any one of the updates is a neutral start
        x = _scatter(call, x, dim, index, source, "replace")
    elif not include_self:
        x = _scatter(call, x, dim, index, 1 if reduce == "prod" else 0, "replace")
    if reduce != "mean":
        return _scatter(call, x, dim, index, source, _MERGES[reduce])
    counts = _scatter(call, filled(call.graph, call.result, int(include_self)), dim, index, 1, "sum")
    return _scatter(call, x, dim, index, source, "sum") / g.maximum(counts, 1)


class _Lookup(NamedTuple):
    """`x[indices]` as a gather along one axis, into which all the indexed axes of x are merged."""

    rows: Value  # x with those axes merged
    axis: int
    places: Value
    order: list[int]  # the axes of x, as they lie in `rows`

    @property
    def selected_dims(self) -> Dims:
        return self.rows.dims[: self.axis] + self.places.dims + self.rows.dims[self.axis + 1 :]


def _as_lookup(call: Call, x: Value, indices: Sequence[Value | None]) -> _Lookup:
    """As in NumPy, indexed axes that are neighbours keep their place, and others move to the front."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    need(given and all(index.dtype != "u8" for index in given.values()), "a mask decides the size of its selection")
    axes = list(given)
    others = [axis for axis in range(x.ndim) if axis not in given]
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    order = others[:first] + axes + others[first:]
    merged: Any = 0
    for axis, index in given.items():
        check_range(call, index, x.dims[axis], "index", from_end=True)
        merged = wrapping(_appended, merged, index, x.dims[axis], dtype="s64")
    dims = [x.dims[axis] for axis in others]
    dims.insert(first, math.prod(x.dims[axis] for axis in axes))
    return _Lookup(g.reshape(g.transpose(x, order), dims), first, merged, order)


def _appended(outer: e.Expr, index: e.Expr, size: e.Expr) -> e.Expr:
    return outer * size + e.where(index < 0, index + size, index)


@rule("index.Tensor", "_unsafe_index.Tensor")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    lookup = _as_lookup(call, x, indices)
    return g.gather(lookup.rows, lookup.places, lookup.axis)


@rule("index_put", "_unsafe_index_put")
def index_put(call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and mask.dtype == "u8" and values.size == 1:
        need(mask.dims == x.dims[: mask.ndim], "the mask's dims are not the tensor's")
        value = cast(g.reshape(values, ()), call.result.dtype)
        need(not accumulate or is_float(x), "it adds integers under a mask")
        return g.where(g.reshape(mask, mask.dims + (1,) * (x.ndim - mask.ndim)), x + value if accumulate else value, x)
    rows, axis, index, order = lookup = _as_lookup(call, x, indices)
    if index.size == 0:
        return x
    dims = lookup.selected_dims
    values = g.reshape(values, values.dims[values.ndim - len(dims) :]) if values.ndim > len(dims) else values
    updates = g.broadcast(cast(with_rank(values, len(dims)), call.result.dtype), dims)
    updates = g.reshape(updates, [index.size if dim == axis else size for dim, size in enumerate(rows.dims)])
    index = g.reshape(index, [index.size if dim == axis else 1 for dim in range(rows.ndim)])
    result = _scattered(call, rows, axis, index, updates, "sum" if accumulate else "replace")
    result = g.reshape(result, [x.dims[axis] for axis in order])
    return g.transpose(result, [order.index(axis) for axis in range(x.ndim)])
