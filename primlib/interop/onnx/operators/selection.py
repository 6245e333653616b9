"""Operators that select elements by their values. stages/counting.py builds NonZero and its like from those here.

A padded result has the largest size that the data could give it. What lies past its count means nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.dims import Size
from primlib.dtypes import DTYPES
from primlib.graph import Value
from primlib.graph.ops.shapes import check_axis
from primlib.interop.onnx.operators.table import ArrayOrValue, Context, own_operator
from primlib.primitives.gather import Scatter


def _counting(context: Context, size: Size) -> Value:
    """0, 1, 2... Unlike `Context.positions`, it puts no limit on the size."""
    return g.cumsum(g.fill(context.graph, [size], 1, "s64"), exclusive=True)


def _scattered(into: Value, places: Value, values: Value, algorithm: str = "replace") -> Value:
    """`into[places] = values`, which skips a negative place."""
    op = Scatter(into.desc, places.desc, values.desc, algorithm=algorithm)
    return g.apply(op, src=into, indices=places, updates=values)["dst"]


def _ranks(is_chosen: Value) -> tuple[Value, Value]:
    """For each element of a vector, how many chosen ones lie up to and at it; and how many there are in all."""
    ranks = g.cumsum(is_chosen.astype("s64"))
    return ranks, ranks[ranks.size - 1 :]


@own_operator("PaddedPlaces", outputs=2, on_constants="function")
def padded_places(context: Context, x: ArrayOrValue) -> list[ArrayOrValue]:
    """The places in the flattened x where it is not 0, and their count."""
    if x.size == 0:
        return [np.zeros(0, np.int64), np.zeros(1, np.int64)]
    if isinstance(x, np.ndarray) and x.dtype != object:
        return [np.flatnonzero(x), np.array([np.count_nonzero(x)], np.int64)]
    is_chosen = g.not_equal(context.as_value(x).reshape([-1]), 0)
    ranks, count = _ranks(is_chosen)
    places = _counting(context, x.size)
    return [_scattered(places, g.where(is_chosen, ranks - 1, -1), places), count]


@own_operator("Coordinates", host_inputs=[1], on_constants="function")
def coordinates(context: Context, places: ArrayOrValue, shape: np.ndarray) -> ArrayOrValue:
    """A row for each axis of a tensor of this shape, with the coordinates of some places in the flattened tensor."""
    if not shape.size or places.size == 0:
        return g.fill(context.graph, [shape.size, places.size], 0, "s64")
    if isinstance(places, np.ndarray) and shape.dtype != object:
        return np.stack(np.unravel_index(places, shape.tolist())).astype(np.int64)
    return g.concat([row[None] for row in coordinates_of(context.as_value(places), shape.tolist())])


def coordinates_of(places: Value, dims: Sequence[Size]) -> list[Value]:
    def coordinate(place: e.Expr, stride: e.Expr, size: e.Expr) -> e.Expr:
        return place // stride % size

    return [g.elementwise(coordinate, places, math.prod(dims[axis + 1 :]), size) for axis, size in enumerate(dims)]


@own_operator("RangeLength")
def range_length(context: Context, start: Value, limit: Value, delta: Value) -> Value:
    def length(start: e.Expr, limit: e.Expr, delta: e.Expr) -> e.Expr:
        return e.maximum(-e.floor((start - limit) / delta), 0)

    wide = "f64" if context.has_f64 else "f32"
    scalars = [x.reshape(()).astype(wide) for x in (start, limit, delta)]
    return g.elementwise(length, *scalars).astype("s64")


@own_operator("RangeOfLength", host_inputs=[2])
def range_of_length(context: Context, start: Value, delta: Value, length: np.ndarray) -> Value:
    places = context.positions(length.item()).astype("f64" if start.dtype == "f64" else "f32")
    start, delta = start.reshape(()), delta.reshape(())
    return g.elementwise(lambda i, start, delta: start + i * delta, places, start, delta, dtype=start.dtype)


@own_operator("PaddedUnique", outputs=4)
def padded_unique(context: Context, x: Value, *, axis: int, sorted: int) -> list[Value]:
    """Where each distinct slice along the axis first lies, which of them each slice is, their counts, and how many."""
    axis = check_axis(axis, x)
    size = x.dims[axis]
    if size == 0:
        return [g.fill(context.graph, [length], 0, "s64") for length in (0, 0, 0, 1)]
    columns = x.transpose([*(dim for dim in range(x.ndim) if dim != axis), axis]).reshape([-1, size])
    kinds = _kinds_of_columns(context, columns)
    places = _counting(context, size)
    firsts = _scattered(g.fill(context.graph, [size], size, "s64"), kinds, places, "min")
    if not sorted:
        kinds = _dense_ranks(context, g.gather(firsts, kinds)[None])[0]
        firsts, _ = g.top_k(firsts, None, largest=False)
    ones = g.fill(context.graph, [size], 1, "s64")
    counts = _scattered(g.fill(context.graph, [size], 0, "s64"), kinds, ones, "sum")
    return [firsts, kinds, counts, kinds.max(keepdims=True) + 1]


def _kinds_of_columns(context: Context, x: Value) -> Value:
    """For each column of a matrix, how many distinct columns sort before it. Each round merges the rows in pairs."""
    rows, columns = context.assume.fixed(x.dims[0]), x.dims[1]
    if not rows:
        return g.fill(context.graph, [columns], 0, "s64")
    ranks = _dense_ranks(context, x)
    while ranks.dims[0] > 1:
        even = g.pad(ranks, [(0, ranks.dims[0] % 2), 0])
        pairs = g.elementwise(lambda high, low, base: high * base + low, even[::2], even[1::2], columns)
        ranks = _dense_ranks(context, pairs)
    return ranks[0]


def _dense_ranks(context: Context, x: Value) -> Value:
    """For each element of a matrix, how many distinct values of its row are less. All NaNs count as one value."""

    def is_new(value: e.Expr, previous: e.Expr, place: e.Expr) -> e.Expr:
        return (place > 0) & e.not_equal(value, previous) & e.equal(previous, previous)

    x = x if DTYPES[x.dtype].is_float else x.astype("s64")
    rising, order = g.top_k(x, None, largest=False)
    places = _counting(context, x.dims[1])
    is_later = places > 0
    starts = g.elementwise(is_new, rising, g.gather(rising, places - 1, 1), is_later, dtype="u8")
    ranks = g.cumsum(starts.astype("s64"))
    op = Scatter(ranks.desc, order.desc, ranks.desc, axis=1)
    return g.apply(op, src=ranks, indices=order, updates=ranks)["dst"]
