"""Views. Only compiled graphs use these rules, since on the device a view is nothing but other strides."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import primlib.graph as g
from primlib.graph import Value
from primlib.graph.ops.movement import along
from primlib.graph.ops.shapes import check_axis, swap_axes
from primlib.interop.torch.aten.table import Call, rule

_TO_THE_END = 2**62  # ATen writes an open end as the largest int64


@rule("view", "_unsafe_view", "_reshape_alias", "alias", "detach", "lift_fresh")
@rule("unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def reshape(call: Call, x: Value, *_: Any) -> Value:
    return g.reshape(x, call.result.dims)


@rule("expand")
def expand(call: Call, x: Value, size: Any, *, implicit: bool) -> Value:
    return g.broadcast(x, call.result.dims)


@rule("t")
def t(call: Call, x: Value) -> Value:
    return x.T


@rule("transpose.int")
def transpose(call: Call, x: Value, first: int, second: int) -> Value:
    return swap_axes(x, first, second) if x.dims else x


@rule("permute")
def permute(call: Call, x: Value, order: Sequence[int]) -> Value:
    return g.transpose(x, order)


@rule("select.int")
def select(call: Call, x: Value, dim: int, index: int) -> Value:
    return along(x, {check_axis(dim, x, "dim"): index})


def as_slice(start: Any, end: Any, step: int) -> slice:
    """ATen's bounds as Python's."""
    is_open = isinstance(end, int) and end >= _TO_THE_END
    return slice(start, None if is_open else end, step)


@rule("slice.Tensor")
def slice_(call: Call, x: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    return along(x, {check_axis(dim, x, "dim"): as_slice(start, end, step)})


@rule("split.Tensor", "split_with_sizes", "unsafe_split.Tensor")
def split(call: Call, x: Value, sizes: Any, dim: int) -> list[Value]:
    axis = check_axis(dim, x, "dim")
    ends = itertools.accumulate((result.dims[axis] for result in call.results if result), initial=0)
    return [along(x, {axis: slice(start, end)}) for start, end in itertools.pairwise(ends)]


@rule("unbind.int")
def unbind(call: Call, x: Value, dim: int) -> list[Value]:
    return [select(call, x, dim, index) for index in range(len(call.results))]
