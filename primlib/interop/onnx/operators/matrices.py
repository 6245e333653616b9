"""Determinants, by Gaussian elimination with a search for each pivot."""

from __future__ import annotations

import math

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.errors import InvalidArgument, Unimplemented
from primlib.graph import Value
from primlib.graph.ops.movement import taken_along
from primlib.interop.onnx.operators.table import Context, as_wide_float, layer

MAX_ROWS = 64  # each row takes a few steps of the program


@layer("Det")
def determinant(context: Context, x: Value) -> Value:
    if x.ndim < 2 or not context.assume.equal(x.dims[-2], x.dims[-1]):
        raise InvalidArgument("the input must hold square matrices")
    *batch, size, _ = x.dims
    if context.assume.fixed(size) > MAX_ROWS:
        raise Unimplemented(f"the matrices have {size} rows; the limit is {MAX_ROWS}")
    rest = as_wide_float(x).reshape([math.prod(batch), size, size])
    product = g.fill(context.graph, [math.prod(batch), 1, 1], 1, rest.dtype)
    for rows in range(size, 0, -1):
        _, pivot_place = g.top_k(abs(rest[:, :, :1]), 1, axis=1)
        pivot_row = taken_along(rest, pivot_place, 1)
        pivot = pivot_row[:, :, :1]
        is_odd = g.elementwise(lambda place: e.bitwise_and(place, 1), pivot_place, dtype="u8")
        product = product * g.where(is_odd, -pivot, pivot)  # moving the row to the top passes those above it
        if rows > 1:
            places = np.arange(rows - 1).reshape(1, -1, 1)
            others = taken_along(rest, g.elementwise(_skipping, places, pivot_place.astype("s64")), 1)
            rest = g.elementwise(_eliminated, others[:, :, 1:], others[:, :, :1], pivot_row[:, :, 1:], pivot)
    return product.reshape(batch)


def _skipping(place: e.Expr, skipped: e.Expr) -> e.Expr:
    return e.where(place < skipped, place, place + 1)


def _eliminated(element: e.Expr, first: e.Expr, above: e.Expr, pivot: e.Expr) -> e.Expr:
    return e.where(e.equal(pivot, 0), element, element - first / pivot * above)
