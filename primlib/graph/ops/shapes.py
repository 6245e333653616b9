"""Operations that give the same elements other dims, and the checks of axes that all operations share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlib.dims import SymbolicSize, dims_of, exact_quotient
from primlib.errors import InvalidArgument, NeedsFixedSize, check_type
from primlib.graph.ir import Dims, Value
from primlib.graph.views import ReshapeView, TransposeView, check_size
from primlib.layout import MemoryDesc
from primlib.primitives.axis import axis_in_rank

Axes = int | Sequence[int] | None


def reshape(x: Value, dims: Sequence[Any]) -> Value:
    """The elements of x, in row-major order, under other dims. One of them may be -1, for what the others leave."""
    check_type("x", x, Value)
    sizes = [check_size("a size in dims", size, -1) for size in (dims if np.iterable(dims) else [dims])]
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = _size_left(x, math.prod(size for size in sizes if size != -1))
    if -1 in sizes or math.prod(sizes) != x.size:
        raise InvalidArgument(f"dims is {dims}; it must hold the {x.size} elements of x {x.dims}, with one -1 at most")
    if tuple(sizes) == x.dims:
        return x
    view = ReshapeView(x.desc, MemoryDesc(sizes or [1], x.dtype))
    return x.graph.add(view, {"src": x}, scalar=not sizes).result


def _size_left(x: Value, others: Any) -> Any:
    """What -1 stands for beside dims whose product is `others`. It stays -1 if no size will do."""
    size = exact_quotient(x.size, others)
    if size is not None:
        return size
    if isinstance(x.size, SymbolicSize) and others != 0:
        rule = "give a Dim a multiple_of that makes it so, or a fixed size"
        message = f"the {x.size} elements of x {x.dims} are not a multiple of {others} at every size; {rule}"
        raise NeedsFixedSize(message, dims_of(x.size, others))
    return -1


def with_rank(x: Value, ndim: int) -> Value:
    """x with dims of 1 in front, up to `ndim` dims."""
    return reshape(x, (1,) * (ndim - x.ndim) + x.dims)


def transpose(x: Value, order: Sequence[int] | None = None) -> Value:
    """Dim i of the result is dim `order[i]` of x. By default the dims are reversed."""
    axes = check_axes("order", order, x)
    if order is None:
        axes.reverse()
    if len(axes) != x.ndim:
        raise InvalidArgument(f"order is {order}; it must name each of the {x.ndim} axes of x")
    if axes == sorted(axes):
        return x
    view = TransposeView(x.desc, MemoryDesc([x.dims[axis] for axis in axes], x.dtype), order=axes)
    return x.graph.add(view, {"src": x}).result


def swap_axes(x: Value, first: int, second: int) -> Value:
    """x with two of its axes exchanged."""
    first = check_axis(first, x, "the first axis")
    second = check_axis(second, x, "the second axis")
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return transpose(x, order)


def broadcast_dims(*shapes: Dims) -> Dims:
    """The dims that NumPy's rule stretches all these to. A symbolic size matches only itself and 1."""
    result: list[Any] = [1] * max(map(len, shapes))
    for dims in shapes:
        for axis, size in enumerate(dims, -len(dims)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " and ".join(map(str, shapes))
                rule = "from the last on, each must be equal or 1"
                if dims_of(size, result[axis]):
                    rule += ", and sizes that vary are equal only if they use the same Dim"
                raise InvalidArgument(f"the operands have dims {listed}; {rule}")
    return tuple(result)


def check_axis(axis: int, x: Value, name: str = "axis") -> int:
    """Return the axis counted from 0. A negative one counts from the last, and a scalar has none."""
    return axis_in_rank(axis, x.ndim, f"{name}, for x {x.dims},")


def check_axes(name: str, axes: Axes, x: Value) -> list[int]:
    """Return one axis or several as a list, counted from 0. None stands for all the axes of x."""
    check_type("x", x, Value)
    if axes is None:
        return list(range(x.ndim))
    given: Any = axes if np.iterable(axes) else [axes]
    found = [check_axis(axis, x, name) for axis in given]
    if len(set(found)) < len(found):
        raise InvalidArgument(f"{name} is {axes}; it may name each axis only once")
    return found
