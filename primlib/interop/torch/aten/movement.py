"""Operators that join, pad, repeat or replace parts of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import primlib.graph as g
from primlib.graph import Value
from primlib.graph.ops.shapes import with_rank
from primlib.interop.torch.aten.operands import as_element, filled, positions
from primlib.interop.torch.aten.table import Call, Result, need, rule
from primlib.interop.torch.aten.types import cast, fits
from primlib.interop.torch.aten.views import as_slice

MAX_PARTS = 16  # of one concatenation; a longer list is joined in groups


@rule("cat")
def cat(call: Call, tensors: Sequence[Value], dim: int) -> Value:
    parts = [x.astype(call.result.type) for x in tensors if x.size != 0]
    if not parts:
        return filled(call.graph, call.result, 0)
    while len(parts) > 1:
        groups = [parts[start : start + MAX_PARTS] for start in range(0, len(parts), MAX_PARTS)]
        parts = [g.concat(group, dim) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


@rule("constant_pad_nd")
def pad(call: Call, x: Value, amounts: Sequence[int], value: Any) -> Value:
    if x.size == 0:
        return filled(call.graph, call.result, value)
    if not amounts:
        return x
    pairs = list(zip(amounts[::2], amounts[1::2]))[::-1]  # ATen starts at the last dim
    need(call.result.is_bool or fits(value, call.result.dtype), "its value overflows")
    return g.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, as_element(value, call.result))


@rule("flip")
def flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return g.flip(x, dims) if x.dims else x


@rule("repeat")
def repeat(call: Call, x: Value, counts: Sequence[Any]) -> Value:
    x = with_rank(x, len(counts))
    for axis, count in enumerate(counts):
        if count != 1:
            before, size, after = x.dims[:axis], x.dims[axis], x.dims[axis + 1 :]
            copies = g.broadcast(g.reshape(x, (*before, 1, size, *after)), (*before, count, size, *after))
            x = g.reshape(copies, (*before, count * size, *after))
    return x


def _at(x: Value, dim: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to one axis."""
    return (slice(None),) * (dim % x.ndim) + (item,)


@rule("slice_scatter")
def slice_scatter(call: Call, x: Value, patch: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    if patch.size == 0:
        return x
    return g.update(x, _at(x, dim, as_slice(start, end, step)), cast(patch, call.result.dtype))


@rule("select_scatter")
def select_scatter(call: Call, x: Value, patch: Value, dim: int, index: int) -> Value:
    return g.update(x, _at(x, dim, index), cast(patch, call.result.dtype))


@rule("slice_backward")
def slice_backward(call: Call, gradient: Value, sizes: Any, dim: int, start: Any, end: Any, step: int) -> Value:
    return slice_scatter(call, filled(call.graph, call.result, 0), gradient, dim, start, end, step)


@rule("select_backward")
def select_backward(call: Call, gradient: Value, sizes: Any, dim: int, index: int) -> Value:
    return select_scatter(call, filled(call.graph, call.result, 0), gradient, dim, index)


def _diagonal_numbers(call: Call, x: Value) -> Value:
    """For each element of the matrices in x, its column less its row."""
    need(x.size != 0, "it has no elements")
    return positions(call.graph, x.dims, x.ndim - 1) - positions(call.graph, x.dims, x.ndim - 2)


@rule("tril")
def tril(call: Call, x: Value, diagonal: Any) -> Value:
    return g.where(_diagonal_numbers(call, x) <= diagonal, x, filled(call.graph, Result((), call.result.dtype), 0))


@rule("triu")
def triu(call: Call, x: Value, diagonal: Any) -> Value:
    return g.where(_diagonal_numbers(call, x) >= diagonal, x, filled(call.graph, Result((), call.result.dtype), 0))
