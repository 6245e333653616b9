"""Operators that move, select or make elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.errors import InvalidArgument, check_int
from primlib.expr import where
from primlib.graph import Value
from primlib.graph.ops.movement import along
from primlib.graph.ops.shapes import check_axes, check_axis
from primlib.interop.onnx.operators.table import ArrayOrValue, Context, check_table, dims_of, layer, operator, view
from primlib.interop.onnx.reading import array_of
from primlib.primitives.axis import with_size
from primlib.primitives.gather import Gather

Array = np.ndarray


@view("Reshape", host_inputs=[1])
def reshape(context: Context, x: ArrayOrValue, shape: Array, *, allowzero: int = 0) -> ArrayOrValue:
    sizes = [check_int("a size in shape", size, -1) for size in shape.tolist()]
    if not allowzero:  # then a 0 stands for the size that x has there
        sizes = [size or dims_of(x)[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@view("Flatten")
def flatten(context: Context, x: ArrayOrValue, *, axis: int = 1) -> ArrayOrValue:
    check_int("axis", axis, -x.ndim, x.ndim)
    return x.reshape([math.prod(dims_of(x)[:axis]), math.prod(dims_of(x)[axis:])])


@view("Squeeze", host_inputs=[1])
def squeeze(context: Context, x: ArrayOrValue, axes: Array | None = None) -> ArrayOrValue:
    chosen = None if axes is None else tuple(axes.flat)
    return x.reshape(np.squeeze(_stand_in(x), chosen).shape)


@view("Unsqueeze", host_inputs=[1])
def unsqueeze(context: Context, x: ArrayOrValue, axes: Array) -> ArrayOrValue:
    return x.reshape(np.expand_dims(_stand_in(x), tuple(axes.flat)).shape)


def _stand_in(x: ArrayOrValue) -> Array:
    """An array with the dims of x and no memory, on which NumPy checks axes and works out dims."""
    return np.broadcast_to(0, dims_of(x))


@view("Transpose")
def transpose(context: Context, x: ArrayOrValue, *, perm: Sequence[int] | None = None) -> ArrayOrValue:
    return x.transpose(perm)


@operator("Concat")
def concat(context: Context, *values: Value, axis: int) -> Value:
    return g.concat(values, axis)


@operator("Split", host_inputs=[1], outputs=math.inf)
def split(
    context: Context, x: Value, sizes: Array | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    axis = check_axis(axis, x)
    size = x.dims[axis]
    count = context.outputs
    if num_outputs not in (0, count):
        raise InvalidArgument(f"num_outputs is {num_outputs}; the node has {count} outputs")
    even_ends = np.minimum(size, math.ceil(size / count) * np.arange(1, count + 1))  # the last part may be short
    ends = even_ends if sizes is None else np.cumsum(sizes)
    if len(ends) != count or ends[-1] != size or (sizes is not None and sizes.min() < 0):
        raise InvalidArgument(f"split is {sizes}; it must give {count} sizes that add up to {size}")
    return [along(x, {axis: slice(start, end)}) for start, end in zip([0, *ends], ends)]


@view("Slice", host_inputs=[1, 2, 3, 4])
def slice_(context: Context, x: Any, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> ArrayOrValue:
    named = range(len(starts)) if axes is None else axes.tolist()
    chosen = [check_int("an axis", axis, -x.ndim, x.ndim - 1) % x.ndim for axis in named]
    strides = [1] * len(chosen) if steps is None else steps.tolist()
    ranges = zip(chosen, starts.tolist(), ends.tolist(), strides, strict=True)
    # Going backwards, a start before the first element is the first element, where Python's is empty.
    return along(x, {axis: slice(max(start, -dims_of(x)[axis]), end, step) for axis, start, end, step in ranges})


@operator("Expand", host_inputs=[1])
def expand(context: Context, x: Value, shape: Array) -> Value:
    return g.broadcast(x, np.broadcast_shapes(x.dims, tuple(shape.tolist())))


@operator("Tile", host_inputs=[1])
def tile(context: Context, x: Value, repeats: Array) -> Value:
    for axis, (size, count) in enumerate(zip(x.dims, repeats.tolist(), strict=True)):
        if check_int("a repeat", count, 0) != 1:
            outer = math.prod(x.dims[:axis])
            inner = math.prod(x.dims[axis:])
            copies = g.broadcast(x.reshape([outer, 1, inner]), [outer, count, inner])
            x = copies.reshape(with_size(x.dims, axis, size * count))
    return x


def _from_zero(context: Context, indices: Value, size: int) -> Value:
    """The indices with `size` added to the negative ones. Constant indices are checked here, and inputs at each run."""
    known = context.graph.constants.get(indices)
    if known is not None:
        if known.size and not -size <= known.min() <= known.max() < size:
            raise InvalidArgument(
                f"indices has values from {known.min():.0f} to {known.max():.0f}; the axis has {size}"
            )
        return context.graph.constant(np.where(known < 0, known.astype(np.int64) + size, known).astype(np.int64))
    context.indexings.append((indices, size))
    return g.elementwise(lambda i: where(i < 0, i + size, i), indices, dtype="s32")


@operator("Gather")
def gather(context: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = check_axis(axis, x)
    indices = _from_zero(context, indices, x.dims[axis])
    if not indices.ndim and indices in context.graph.constants:
        return along(x, {axis: int(context.graph.constants[indices])})
    return g.gather(x, indices, axis)


@operator("GatherElements")
def gather_elements(context: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = check_axis(axis, x)
    x = along(x, {dim: slice(size) for dim, size in enumerate(indices.dims) if dim != axis})
    indices = _from_zero(context, indices, x.dims[axis])
    return g.apply(Gather(x.desc, indices.desc, axis=axis), src=x, indices=indices)["dst"]


@operator("GatherND", host_inputs=[1], batch_dims=[0])
def gather_nd(context: Context, x: Value, indices: Array, *, batch_dims: int = 0) -> Value:
    leading = x.dims[: indices.shape[-1]]
    rest = x.dims[indices.shape[-1] :]
    coordinates = np.where(indices < 0, indices + leading, indices)
    flat = np.ravel_multi_index(tuple(np.moveaxis(coordinates, -1, 0)), leading)
    return g.gather(x.reshape([math.prod(leading), *rest]), np.asarray(flat))


@operator("Pad", host_inputs=[1, 2, 3], mode=("constant", "edge", "reflect", "wrap"))
def pad(
    context: Context, x: Value, pads: Array, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Value:
    chosen = check_axes("axes", None if axes is None else axes.tolist(), x)
    pairs = dict(zip(chosen, pads.reshape(2, len(chosen)).T.tolist()))
    if mode == "constant":
        fill = value.item() if value is not None and value.size else 0
        return g.pad(x, [tuple(pairs.get(axis, (0, 0))) for axis in range(x.ndim)], float(fill))
    for axis, (before, after) in pairs.items():  # NumPy pads the positions, and a gather reads them
        if before == after == 0:
            continue
        check_table([x.dims[axis] + max(0, before) + max(0, after)])
        kept = np.arange(max(0, -before), x.dims[axis] - max(0, -after))
        x = g.gather(x, np.pad(kept, (max(0, before), max(0, after)), mode), axis)  # type: ignore[call-overload]
    return x


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(context: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.dims
    side = check_int("blocksize", blocksize, 1)
    kept = channels // side**2
    if mode == "DCR":
        pixels = x.reshape([batch, side, side, kept, height, width]).transpose([0, 3, 4, 1, 5, 2])
    else:
        pixels = x.reshape([batch, kept, side, side, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return pixels.reshape([batch, kept, height * side, width * side])


@layer("SpaceToDepth", mode=("DCR", "CRD"))
def space_to_depth(context: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.dims
    side = check_int("blocksize", blocksize, 1)
    blocks = x.reshape([batch, channels, height // side, side, width // side, side])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).reshape([batch, channels * side**2, height // side, width // side])


@operator("Trilu", host_inputs=[1])
def trilu(context: Context, x: Value, k: Any = None, *, upper: int = 1) -> Value:
    rows, columns = x.dims[-2:]
    check_table([rows, columns])
    diagonal = 0 if k is None else int(np.clip(k.item(), -rows, columns))
    kept = ~np.tri(rows, columns, diagonal - 1, bool) if upper else np.tri(rows, columns, diagonal, bool)
    return g.elementwise(lambda kept, x: where(kept, x, 0), kept, x, dtype=x.dtype)


@operator("ConstantOfShape", host_inputs=[0], on_constants="function")
def constant_of_shape(context: Context, shape: Array, *, value: Any = None) -> Array:
    check_table(shape.tolist())
    return np.full(shape, np.float32(0) if value is None else array_of(value).flat[0])


@operator("Range", host_inputs=[0, 1, 2], on_constants="function", stash_type=[1])
def range_(context: Context, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first = start.item()
    span = limit.item() - first
    step = delta.item()
    if not step:
        raise InvalidArgument("delta is 0; it must step towards the limit")
    steps = -(-span // step) if context.has_integers else math.ceil(span / step)
    count = max(0, steps)
    check_table([count])
    return (first + np.arange(count) * step).astype(start.dtype)
