"""Operations that move or select elements."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import primlib.graph as ops
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.graph.ir import Dims, Value, operands
from primlib.graph.views import Reshape, Slice, Transpose, Update
from primlib.layout import MemoryDesc
from primlib.primitives.concat import Concat
from primlib.primitives.gather import Gather
from primlib.primitives.pad import Pad

Axes = int | Sequence[int] | None


def reshape(x: Value, dims: Sequence[int]) -> Value:
    """One of `dims` may be -1, for what the others leave."""
    check_type("x", x, Value)
    sizes = [check_int("a size in dims", size, -1) for size in (dims if np.iterable(dims) else [dims])]
    others = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and others:
        sizes[sizes.index(-1)] = x.size // others
    if -1 in sizes or math.prod(sizes) != x.size:
        raise InvalidArgument(f"dims is {dims}; it must hold the {x.size} elements of x {x.dims}, with one -1 at most")
    if tuple(sizes) == x.dims:
        return x
    return x.graph.add(Reshape(x.desc, MemoryDesc(sizes or [1], x.dtype)), {"src": x}, scalar=not sizes).result


def with_rank(x: Value, ndim: int) -> Value:
    return reshape(x, (1,) * (ndim - x.ndim) + x.dims)


def transpose(x: Value, order: Sequence[int] | None = None) -> Value:
    """Dim i of the result is dim `order[i]` of x. By default they are reversed."""
    axes = check_axes("order", order, x)[:: -1 if order is None else 1]
    if len(axes) != x.ndim:
        raise InvalidArgument(f"order is {order}; it must name each of the {x.ndim} axes of x")
    if axes == sorted(axes):
        return x
    op = Transpose(x.desc, MemoryDesc([x.dims[axis] for axis in axes], x.dtype), order=axes)
    return x.graph.add(op, {"src": x}).result


def slice(x: Value, index: Any) -> Value:
    """`x[index]`, for NumPy's integers, slices, None and `...`."""
    region, backwards, dims = locate_index(check_type("x", x, Value), index)
    if region.dst.dims != x.desc.dims:
        x = x.graph.add(region, {"src": x}).result
    return reshape(flip(x, backwards), dims)


def along(x: Value, chosen: Mapping[int, Any]) -> Value:
    """x with an index or a slice on each of the `chosen` axes, which count from 0."""
    return x[tuple(chosen.get(axis, builtins.slice(None)) for axis in range(x.ndim))]


def update(x: Value, index: Any, patch: Value | ArrayLike) -> Value:
    """What x would be after `x[index] = patch`. The patch broadcasts."""
    region, backwards, dims = locate_index(check_type("x", x, Value), index)
    patch = x.graph.own("patch", patch) if isinstance(patch, Value) else x.graph.constant(patch, x.dtype)
    patch = flip(reshape(ops.broadcast(patch.astype(x.dtype), dims), region.dst.dims), backwards)
    op = Update(x.desc, patch.desc, **region.parameters)
    return x.graph.add(op, {"src": x, "patch": patch}, scalar=not x.dims).result


def gather(x: Value, indices: Value | ArrayLike, axis: int = 0) -> Value:
    """NumPy's `take`: the dims of `indices` replace `axis`. An index that is negative or too large gives 0."""
    x, indices = operands(x, indices)
    axis = check_axis(axis, x)
    if indices.dtype not in ("s32", "s8", "u8"):
        raise InvalidArgument(f"indices is {indices.dtype}; it must hold integers")
    row = reshape(indices.astype("s32"), [indices.size if dim == axis else 1 for dim in range(x.ndim)])
    taken = x.graph.add(Gather(x.desc, row.desc, axis=axis), {"src": x, "indices": row}).result
    return reshape(taken, x.dims[:axis] + indices.dims + x.dims[axis + 1 :])


def concat(values: Sequence[Value], axis: int = 0) -> Value:
    """Values of several types are joined in the type that their sum would have."""
    from primlib.graph.ops.elementwise import result_type

    parts = operands(*values)
    op = Concat([part.desc for part in parts], axis=check_axis(axis, parts[0]))
    op = replace(op, dst=MemoryDesc(op.dst.dims, result_type(parts), "any"))
    return parts[0].graph.add(op, dict(zip(op.sources, parts))).result


def pad(x: Value, padding: Any, value: float = 0.0) -> Value:
    """`padding` is one integer, or one integer or (before, after) pair for each dim. A negative one crops."""
    return _padded(x, padding=padding, value=value)


def dilate(x: Value, steps: int | Sequence[int], value: float = 0.0) -> Value:
    """Spread the elements `steps` apart on each dim, with `value` between them."""
    each = steps if isinstance(steps, (tuple, list)) else [steps] * check_type("x", x, Value).desc.ndim
    return _padded(x, interior=[check_int("a step", step, 1) - 1 for step in each], value=value)


def flip(x: Value, axes: Axes = None) -> Value:
    chosen = [axis for axis in check_axes("axes", axes, x) if x.dims[axis] > 1]
    return _padded(x, flip=chosen) if chosen else x


def _padded(x: Value, **parameters: Any) -> Value:
    op = Pad(check_type("x", x, Value).desc, **parameters)
    return x.graph.add(op, {"src": x}, scalar=not x.dims).result


def check_axis(axis: int, x: Value, name: str = "axis") -> int:
    """A negative axis counts from the last. A scalar has none, though its descriptor has one."""
    return check_int(f"{name}, for x {x.dims},", axis, -x.ndim, x.ndim - 1) % x.ndim


def check_axes(name: str, axes: Axes, x: Value) -> list[int]:
    """None is all of them."""
    ndim = check_type("x", x, Value).ndim
    given: Any = range(ndim) if axes is None else axes if np.iterable(axes) else [axes]
    found = [check_axis(axis, x, name) for axis in given]
    if len(set(found)) < len(found):
        raise InvalidArgument(f"{name} is {axes}; it may name each axis only once")
    return found


def locate_index(x: Value, index: Any) -> tuple[Slice, list[int], Dims]:
    """The elements of `x[index]` in rising order, the axes on which it reverses them, and its dims."""
    items = list(index) if isinstance(index, tuple) else [index]
    items += [] if any(item is ... for item in items) else [...]
    ellipses = [i for i, item in enumerate(items) if item is ...]
    rest = x.ndim - sum(item is not None and item is not ... for item in items)
    if rest < 0 or len(ellipses) > 1:
        raise InvalidArgument(f"index is {index!r}; dims {x.dims} allow at most {x.ndim} indices and one ...")
    items[ellipses[0] : ellipses[0] + 1] = [builtins.slice(None)] * rest
    ranges, dims = list[range](), []
    for item in items:
        if item is None:
            dims.append(1)
            continue
        try:
            if isinstance(item, bool):
                raise TypeError
            chosen = range(x.dims[len(ranges)])[item if isinstance(item, builtins.slice) else operator.index(item)]
        except (TypeError, ValueError, IndexError):
            rule = f"axis {len(ranges)} of dims {x.dims} takes an integer inside it, or a slice whose step is not 0"
            raise InvalidArgument(f"index has {item!r}; {rule}") from None
        ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
        dims += [len(chosen)] if isinstance(chosen, range) else []
    backwards = [axis for axis, chosen in enumerate(ranges) if chosen.step < 0]
    rising = [chosen[:: -1 if chosen.step < 0 else 1] for chosen in ranges] or [range(1)]
    starts, steps = [r.start if r else 0 for r in rising], [r.step if len(r) > 1 else 1 for r in rising]
    return Slice(x.desc, MemoryDesc([*map(len, rising)], x.dtype), starts=starts, steps=steps), backwards, tuple(dims)
