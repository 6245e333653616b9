"""Operators that move, select or make elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.errors import InvalidArgument, Unimplemented, check_int
from primlib.expr import where
from primlib.graph import Value
from primlib.graph.shapes import along, check_axes
from primlib.interop.onnx.operators.table import Context, operator
from primlib.interop.onnx.reading import onnx
from primlib.primitives.gather import Gather

Array = np.ndarray
EXACT_INDEX = 2**24


def axis_of(x: Value, axis: int) -> int:
    return check_axes("axis", axis, x)[0]


@operator("Reshape", known=[1])
def reshape(context: Context, x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    return x.reshape([size if size or allowzero else x.dims[axis] for axis, size in enumerate(shape.tolist())])


@operator("Flatten")
def flatten(context: Context, x: Value, *, axis: int = 1) -> Value:
    check_int("axis", axis, -x.ndim, x.ndim)
    return x.reshape([math.prod(x.dims[:axis]), math.prod(x.dims[axis:])])


@operator("Squeeze", known=[1])
def squeeze(context: Context, x: Value, axes: Array | None = None) -> Value:
    return x.reshape(np.squeeze(np.broadcast_to(0, x.dims), None if axes is None else tuple(axes.flat)).shape)


@operator("Unsqueeze", known=[1])
def unsqueeze(context: Context, x: Value, axes: Array) -> Value:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.dims), tuple(axes.flat)).shape)


@operator("Transpose")
def transpose(context: Context, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return x.transpose(perm)


@operator("Concat")
def concat(context: Context, *values: Value, axis: int) -> Value:
    return g.concat(values, axis)


@operator("Split", known=[1], outputs=math.inf)
def split(
    context: Context, x: Value, sizes: Array | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    axis = axis_of(x, axis)
    size, count = x.dims[axis], num_outputs or context.outputs
    ends = np.minimum(size, -(-size // count) * np.arange(1, count + 1)) if sizes is None else np.cumsum(sizes)
    if len(ends) != count or ends[-1] != size or (sizes is not None and sizes.min() < 0):
        raise InvalidArgument(f"split is {sizes}; it must give {count} sizes that add up to {size}")
    return [along(x, {axis: slice(start, end)}) for start, end in zip([0, *ends], ends)]


@operator("Slice", known=[1, 2, 3, 4])
def slice_(context: Context, x: Value, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Value:
    chosen = check_axes("axes", range(len(starts)) if axes is None else axes.tolist(), x)
    strides = [1] * len(chosen) if steps is None else steps.tolist()
    ranges = zip(chosen, starts.tolist(), ends.tolist(), strides, strict=True)
    # Going backwards, a start before the first element is the first element, where Python's is empty.
    return along(x, {axis: slice(max(start, -x.dims[axis]), end, step) for axis, start, end, step in ranges})


@operator("Expand", known=[1])
def expand(context: Context, x: Value, shape: Array) -> Value:
    return g.broadcast(x, np.broadcast_shapes(x.dims, tuple(shape.tolist())))


@operator("Tile", known=[1])
def tile(context: Context, x: Value, repeats: Array) -> Value:
    for axis, (size, count) in enumerate(zip(x.dims, repeats.tolist(), strict=True)):
        x = x if count == 1 else g.gather(x, np.arange(size * count) % max(1, size), axis)
    return x


def _from_zero(context: Context, indices: Value, size: int) -> Value:
    """Negative indices count from the end. Those that are known, or are the model's inputs, are checked."""
    if (known := context.graph.constants.get(indices)) is not None:
        if known.size and not -size <= known.min() <= known.max() < size:
            raise InvalidArgument(f"indices has values from {known.min()} to {known.max()}; the axis has {size}")
        return context.graph.constant(known + size * (known < 0))
    if size > EXACT_INDEX:
        raise Unimplemented(f"the axis has {size} elements; indices computed at run time reach {EXACT_INDEX}")
    context.ranges[indices] = min(size, context.ranges.get(indices, size))
    return g.elementwise(lambda i: where(i < 0, i + size, i), indices, dtype="s32")


@operator("Gather")
def gather(context: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x, axis)
    indices = _from_zero(context, indices, x.dims[axis])
    if not indices.ndim and indices in context.graph.constants:
        return along(x, {axis: int(context.graph.constants[indices])})
    return g.gather(x, indices, axis)


@operator("GatherElements")
def gather_elements(context: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x, axis)
    x = along(x, {dim: slice(size) for dim, size in enumerate(indices.dims) if dim != axis})
    indices = _from_zero(context, indices, x.dims[axis])
    return g.apply(Gather(x.desc, indices.desc, axis=axis), src=x, indices=indices)["dst"]


@operator("GatherND", known=[1], batch_dims=[0])
def gather_nd(context: Context, x: Value, indices: Array, *, batch_dims: int = 0) -> Value:
    leading, rest = x.dims[: indices.shape[-1]], x.dims[indices.shape[-1] :]
    flat = np.ravel_multi_index(tuple(np.moveaxis(np.where(indices < 0, indices + leading, indices), -1, 0)), leading)
    return g.gather(x.reshape([math.prod(leading), *rest]), np.asarray(flat))


@operator("Pad", known=[1, 2, 3], mode=("constant", "edge", "reflect", "wrap"))
def pad(
    context: Context, x: Value, pads: Array, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Value:
    chosen = check_axes("axes", None if axes is None else axes.tolist(), x)
    pairs = dict(zip(chosen, pads.reshape(2, len(chosen)).T.tolist()))
    if mode == "constant":
        fill = value.item() if value is not None and value.size else 0
        return g.pad(x, [tuple(pairs.get(axis, (0, 0))) for axis in range(x.ndim)], float(fill))
    for axis, (before, after) in pairs.items():
        kept = np.arange(max(0, -before), x.dims[axis] - max(0, -after))
        x = g.gather(x, np.pad(kept, (max(0, before), max(0, after)), mode), axis) if before or after else x  # type: ignore[call-overload]
    return x


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(context: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.dims, check_int("blocksize", blocksize, 1)
    blocks = x.reshape([n, b, b, c // b**2, h, w]) if mode == "DCR" else x.reshape([n, c // b**2, b, b, h, w])
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    return blocks.transpose(order).reshape([n, c // b**2, h * b, w * b])


@operator("SpaceToDepth")
def space_to_depth(context: Context, x: Value, *, blocksize: int) -> Value:
    (n, c, h, w), b = x.dims, check_int("blocksize", blocksize, 1)
    return x.reshape([n, c, h // b, b, w // b, b]).transpose([0, 3, 5, 1, 2, 4]).reshape([n, c * b * b, h // b, w // b])


@operator("Trilu", known=[1])
def trilu(context: Context, x: Value, k: Any = None, *, upper: int = 1) -> Value:
    rows, columns = x.dims[-2:]
    distance = np.arange(columns) - np.arange(rows)[:, None]
    kept = context.graph.constant(
        (np.greater_equal if upper else np.less_equal)(distance, 0 if k is None else k.item())
    )
    return g.elementwise(lambda kept, x: where(kept, x, 0), kept, context.exact(x), dtype=x.dtype)


@operator("ConstantOfShape", known=[0])
def constant_of_shape(context: Context, shape: Array, *, value: Any = None) -> list[Array]:
    return [np.full(shape, np.float32(0) if value is None else onnx.numpy_helper.to_array(value).flat[0])]


@operator("Range", known=[0, 1, 2])
def range_(context: Context, start: Array, limit: Array, delta: Array) -> list[Array]:
    if not delta:
        raise InvalidArgument("delta is 0; it must step towards the limit")
    return [
        (start + np.arange(max(0, math.ceil((limit.item() - start.item()) / delta.item()))) * delta).astype(start.dtype)
    ]
