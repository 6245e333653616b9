"""Operations that select or copy elements."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from primlib.dims import SymbolicSize
from primlib.dtypes import INTEGERS
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.graph.ir import Value, operands
from primlib.graph.ops.elementwise import Operand, as_indices, astype, broadcast, fill, result_type
from primlib.graph.ops.indexing import select
from primlib.graph.ops.quantized import QuantizedValue
from primlib.graph.ops.shapes import Axes, check_axes, check_axis, reshape
from primlib.graph.views import SliceView, Update
from primlib.layout import MemoryDesc
from primlib.primitives.axis import with_size
from primlib.primitives.concat import Concat
from primlib.primitives.gather import Gather, Scatter
from primlib.primitives.pad import Pad


def slice(x: Value, index: Any) -> Value:
    """`x[index]`, for NumPy's integers, slices, None and `...`."""
    region, reversed_axes, dims = select(check_type("x", x, Value), index)
    if not region.is_whole:
        x = x.graph.add(region, {"src": x}).result
    return reshape(flip(x, reversed_axes), dims)


def along(x: Value, chosen: Mapping[int, Any]) -> Value:
    """x with an index or a slice on each of the `chosen` axes, which count from 0. x may be an array too."""
    index = tuple(chosen.get(axis, builtins.slice(None)) for axis in range(x.ndim))
    return slice(x, index) if isinstance(x, Value) else x[index]


def update(x: Value, index: Any, patch: Operand) -> Value:
    """What x would be after `x[index] = patch`. The patch broadcasts."""
    region, reversed_axes, dims = select(check_type("x", x, Value), index)
    if isinstance(patch, SymbolicSize):
        patch = fill(x.graph, (), patch, x.dtype)
    patch = x.graph.own("patch", patch) if isinstance(patch, Value) else x.graph.constant(patch, x.dtype)
    patch = reshape(broadcast(astype(patch, x.dtype), dims), region.dst.dims)
    return update_region(x, region, flip(patch, reversed_axes))


def update_region(x: Value, region: SliceView, patch: Value) -> Value:
    """x with `patch`, which has the dims and the type of the slice `region`, in place of that slice."""
    op = Update(x.desc, patch.desc, starts=region.starts, steps=region.steps)
    return x.graph.add(op, {"src": x, "patch": patch}, scalar=not x.dims).result


def gather(x: Value | QuantizedValue, indices: Value | ArrayLike, axis: int = 0) -> Value:
    """NumPy's `take`: the dims of `indices` replace `axis`. An index that is negative or too large gives 0."""
    if isinstance(x, QuantizedValue):
        if axis not in (0, -2):
            raise InvalidArgument(f"axis is {axis!r}; a gather takes whole rows of {x}, along axis 0")
        return x.rows(indices)
    x, indices = operands(x, indices)
    axis = check_axis(axis, x)
    indices = as_indices("indices", indices)
    row = reshape(indices, [indices.size if dim == axis else 1 for dim in range(x.ndim)])
    return reshape(taken_along(x, row, axis), x.dims[:axis] + indices.dims + x.dims[axis + 1 :])


def taken_along(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, which is the primitive `Gather` itself."""
    return x.graph.add(Gather(x.desc, indices.desc, axis=axis), {"src": x, "indices": indices}).result


def scatter(x: Operand, indices: Operand, updates: Operand, axis: int = 0, algorithm: str = "replace") -> Value:
    """x with `updates` stored or merged at `indices` along an axis, in order. An index out of range is skipped.

    `indices` is a vector, or has the rank of x and broadcasts along the other axes. `updates` broadcasts.
    """
    x, indices, updates = operands(x, indices, updates)
    axis = check_axis(axis, x)
    indices = as_indices("indices", indices)
    if indices.ndim == 1:
        indices = reshape(indices, with_size([1] * x.ndim, axis, indices.size))
    is_widened = algorithm != "replace" and x.dtype not in ("f32", "f64", "s64")  # so that it is rounded only once
    dtype = ("s64" if x.dtype in INTEGERS else "f32") if is_widened else x.dtype
    op = Scatter(MemoryDesc(x.dims, dtype), indices.desc, axis=axis, algorithm=algorithm)
    updates = broadcast(astype(updates, dtype), op.updates.dims)
    inputs = {"src": astype(x, dtype), "indices": indices, "updates": updates}
    return astype(x.graph.add(op, inputs).result, x.dtype)


def concat(values: Sequence[Value], axis: int = 0) -> Value:
    """The values joined along an axis. Values of several types are joined in the type that their sum would have."""
    parts = operands(*values)
    op = Concat([part.desc for part in parts], axis=check_axis(axis, parts[0]))
    op = replace(op, dst=MemoryDesc(op.dst.dims, result_type(parts), "any"))
    return parts[0].graph.add(op, dict(zip(op.sources, parts))).result


def pad(x: Value, padding: Any, value: float = 0.0) -> Value:
    """x with `value` around it. `padding` is one integer, or an integer or a (before, after) pair for each dim.

    A negative padding crops.
    """
    return _add_pad(x, padding=padding, value=value)


def dilate(x: Value, steps: int | Sequence[int], value: float = 0.0) -> Value:
    """Spread the elements `steps` apart on each dim, with `value` between them."""
    if not isinstance(steps, (tuple, list)):
        steps = [steps] * check_type("x", x, Value).desc.ndim  # type: ignore[list-item]
    return _add_pad(x, interior=[check_int("a step", step, 1) - 1 for step in steps], value=value)


def flip(x: Value, axes: Axes = None) -> Value:
    """x with its elements reversed along `axes`, by default all of them."""
    chosen = [axis for axis in check_axes("axes", axes, x) if x.dims[axis] not in (0, 1)]
    return _add_pad(x, flip=chosen) if chosen else x


def _add_pad(x: Value, **parameters: Any) -> Value:
    op = Pad(check_type("x", x, Value).desc, **parameters)
    return x.graph.add(op, {"src": x}, scalar=not x.dims).result
