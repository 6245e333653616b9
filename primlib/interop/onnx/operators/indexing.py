"""Operators that choose elements by their indices."""

from __future__ import annotations

import math

import numpy as np

import primlib.graph as g
from primlib.dims import Size, SymbolicSize
from primlib.errors import InvalidArgument, check_int
from primlib.expr import Expr, where
from primlib.graph import Value
from primlib.graph.ops.movement import along, taken_along
from primlib.graph.ops.shapes import check_axis
from primlib.interop.onnx.operators.elementwise import truncated
from primlib.interop.onnx.operators.reductions import position_finder
from primlib.interop.onnx.operators.table import Context, layer, operator
from primlib.primitives.axis import axis_in_rank, with_size
from primlib.primitives.gather import Scatter

_SCATTERS = {"none": "replace", "add": "sum", "mul": "mul", "max": "max", "min": "min"}  # by ONNX's reduction
_REDUCTIONS = (*_SCATTERS, "mean")


def _from_zero(context: Context, indices: Value, size: Size) -> Value:
    """The checked indices, with `size` added to the negative ones."""
    context.limit_indices(indices, size, count_from_end=True)
    known = context.graph.constants.get(indices)
    if known is not None and known.size and known.min() >= 0:
        return indices
    return g.elementwise(lambda i, size: where(i < 0, i + size, i), indices, size, dtype="s64")


@operator("Gather")
def gather(context: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = check_axis(axis, x)
    known = context.graph.constants.get(indices)
    positions = _from_zero(context, indices, x.dims[axis])
    if known is not None and not known.ndim:
        return along(x, {axis: int(known)})
    return g.gather(x, positions, axis)


@operator("GatherElements")
def gather_elements(context: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = check_axis(axis, x)
    others = {dim: size for dim, size in enumerate(indices.dims) if dim != axis}
    x = along(x, {dim: slice(context.assume.clamp(size, 0, x.dims[dim])) for dim, size in others.items()})
    indices = _from_zero(context, indices, x.dims[axis])
    return taken_along(x, indices, axis)


@operator("GatherND")
def gather_nd(context: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return g.gather(*_as_rows(context, x, indices, batch_dims))


def _as_rows(context: Context, x: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Value]:
    """x with the axes that `indices` has coordinates for joined into one, and the indices along that axis."""
    depth = check_int("the last dim of indices", context.assume.fixed(indices.dims[-1]), 1, x.ndim)
    batches = check_int("batch_dims", batch_dims, 0, min(x.ndim - depth, indices.ndim - 1))
    context.assume.match(x.dims[:batches], indices.dims[:batches])
    known = context.graph.constants.get(indices)
    batch_numbers = context.positions(math.prod(x.dims[:batches]))
    flat = batch_numbers.reshape([*x.dims[:batches], *[1] * (indices.ndim - 1 - batches)])
    for axis, size in enumerate(x.dims[batches : batches + depth]):
        column = indices[..., axis] if known is None else context.graph.constant(known[..., axis], indices.dtype)
        flat = g.elementwise(next_digit, flat, _from_zero(context, column, size), size, dtype="s64")
    indexed = batches + depth
    return x.reshape([math.prod(x.dims[:indexed]), *x.dims[indexed:]]), flat


def next_digit(flat: Expr, index: Expr, size: Expr) -> Expr:
    """The position in a flattened tensor, with one more axis. It is -1 once an index has been out of range."""
    return where((flat < 0) | (index < 0) | (index >= size), -1, flat * size + index)


@operator("ScatterElements", reduction=_REDUCTIONS)
def scatter_elements(
    context: Context, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = check_axis(axis, x)
    context.assume.match(indices.dims, updates.dims)
    others = {dim: size for dim, size in enumerate(indices.dims) if dim != axis}
    ends = {dim: context.assume.clamp(size, 0, x.dims[dim]) for dim, size in others.items()}
    region = tuple(slice(ends.get(dim)) for dim in range(x.ndim))
    part = scattered(context, x[region], _from_zero(context, indices, x.dims[axis]), updates, axis, reduction)
    return part if part.dims == x.dims else g.update(x, region, part)


@operator("ScatterND", reduction=_REDUCTIONS)
def scatter_nd(context: Context, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    rows, flat = _as_rows(context, x, indices)
    context.assume.match(updates.dims, flat.dims + rows.dims[1:])
    column = flat.reshape([flat.size, *[1] * (rows.ndim - 1)])
    return scattered(context, rows, column, updates.reshape([flat.size, *rows.dims[1:]]), 0, reduction).reshape(x.dims)


def scattered(context: Context, x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    """x after the updates, which an index that is out of range skips. `reduction` is one of ONNX's."""
    dtype = x.dtype
    if reduction == "mean":
        wide = "s64" if context.has_integers else "f64" if dtype == "f64" else "f32"
        totals = scattered(context, x.astype(wide), indices, updates.astype(wide), axis, "add")
        own, added = (g.fill(context.graph, each.dims, 1, wide) for each in (x, updates))
        counts = scattered(context, own, indices, added, axis, "add")
        return context.map(Expr.__floordiv__ if context.has_integers else Expr.__truediv__, totals, counts, dtype=dtype)
    if reduction != "none" and dtype != "f64":
        wide = "s64" if context.has_integers else "f32"
        x, updates = x.astype(wide), updates.astype(wide)
    op = Scatter(x.desc, indices.desc, updates.desc, axis=axis, algorithm=_SCATTERS[reduction])
    result = g.apply(op, src=x, indices=indices, updates=updates)["dst"]
    if result.dtype == dtype:
        return result
    is_bool = context.types[0].kind == "b"
    return g.not_equal(result, 0) if is_bool else context.map(lambda x: x, result, dtype=dtype)


@layer("TopK", host_inputs=[1], outputs=2)
def top_k(
    context: Context, x: Value, k: np.ndarray, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    count = k.item()
    axis = check_axis(axis, x)
    size = x.dims[axis]
    if not context.assume.at_most(0, count) or not context.assume.at_most(count, size):
        raise InvalidArgument(f"K is {count}; it must be from 0 to the axis's {size}")
    if isinstance(count, SymbolicSize):
        return [along(result, {axis: slice(count)}) for result in g.top_k(x, None, axis, bool(largest))]
    return list(g.top_k(x, count, axis, bool(largest)))


def _counting_along(context: Context, size: Size, axis: int, ndim: int) -> Value:
    """0, 1, 2... along one axis of a tensor of this rank, with dims of 1 elsewhere."""
    return context.positions(size).reshape([size if dim == axis else 1 for dim in range(ndim)])


@operator("OneHot", host_inputs=[1])
def one_hot(context: Context, indices: Value, depth: np.ndarray, values: Value, *, axis: int = -1) -> Value:
    axis = axis_in_rank(axis, indices.ndim + 1)
    size = depth.item() if depth.dtype == object else int(depth.item())
    if values.dims != (2,) or not context.assume.at_most(0, size):
        raise InvalidArgument(f"depth is {size} and values has dims {values.dims}; they must be a size, and a pair")
    whole = indices.astype("s64") if context.has_integers else g.elementwise(truncated, indices, dtype="s64")
    columns = whole.reshape([*indices.dims[:axis], 1, *indices.dims[axis:]])
    places = _counting_along(context, size, axis, columns.ndim)
    is_on = g.equal(g.where(columns < 0, columns + size, columns), places)
    return g.where(is_on, values[1], values[0])


@layer("Hardmax")
def hardmax(context: Context, x: Value, *, axis: int = -1) -> Value:
    axis = check_axis(axis, x)
    first = position_finder("max")(context, x, axis=axis).astype("s64")
    return g.equal(first, _counting_along(context, x.dims[axis], axis, x.ndim))


@operator("EyeLike")
def eye_like(context: Context, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    rows, columns = x.dims
    return g.equal(context.positions(rows)[:, None] + k, context.positions(columns))


@operator("ReverseSequence", batch_axis=[0, 1], time_axis=[0, 1])
def reverse_sequence(context: Context, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if batch_axis == time_axis:
        raise InvalidArgument(f"batch_axis and time_axis are both {time_axis}; they must differ")
    context.assume.match(lengths.dims, [x.dims[batch_axis]])
    times = _counting_along(context, x.dims[time_axis], time_axis, x.ndim)
    ends = lengths.reshape([size if dim == batch_axis else 1 for dim, size in enumerate(x.dims)])
    sources = g.elementwise(lambda time, end: where(time < end, end - 1 - time, time), times, ends)
    return taken_along(x, sources, time_axis)


@operator("TensorScatter", mode=("linear", "circular"))
def tensor_scatter(
    context: Context, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    """Each place in the cache works out which element of the update it takes, if any."""
    axis = check_axis(axis, cache)
    context.assume.match(with_size(cache.dims, axis, 1), with_size(update.dims, axis, 1))
    offsets = _counting_along(context, cache.dims[axis], axis, cache.ndim)
    if starts is not None:
        context.assume.match(starts.dims, cache.dims[:1])
        if mode == "linear":
            context.limit_indices(starts, cache.dims[axis] - update.dims[axis] + 1)
        offsets = offsets - starts.reshape([cache.dims[0], *[1] * (cache.ndim - 1)])
    if mode == "circular":
        offsets = g.elementwise(Expr.__mod__, offsets, cache.dims[axis])
    is_written = g.elementwise(lambda i, count: (i >= 0) & (i < count), offsets, update.dims[axis], dtype="u8")
    return g.where(is_written, taken_along(update, offsets, axis), cache)
