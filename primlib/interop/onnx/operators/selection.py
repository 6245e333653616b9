"""Operators that select elements by their values. stages/counting.py builds NonZero and its like from those here.

A padded result has the largest size that the data could give it. What lies past its count means nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.dims import Size
from primlib.graph import Value
from primlib.interop.onnx.operators.table import ArrayOrValue, Context, operator
from primlib.interop.onnx.reading import OWN_DOMAIN
from primlib.primitives.gather import Scatter


def own_operator(name: str, **options: Any) -> Any:
    return operator(f"{OWN_DOMAIN}.{name}", **({"on_constants": "never"} | options))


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
    return g.concat([row[None] for row in _coordinates(context.as_value(places), shape.tolist())])


def _coordinates(places: Value, dims: Sequence[Size]) -> list[Value]:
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
