"""Operators that move or make elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.dims import MAX_SIZE, Size, SymbolicSize
from primlib.errors import InvalidArgument, Unimplemented, check_int
from primlib.expr import Expr, where
from primlib.graph import Value
from primlib.graph.ops.maps import EXACT_IN_F32
from primlib.graph.ops.movement import along
from primlib.graph.ops.shapes import broadcast_dims, check_axes, check_axis
from primlib.graph.views import check_size
from primlib.interop.onnx.operators.table import ArrayOrValue, Context, check_table, dims_of, layer, operator, view
from primlib.interop.onnx.reading import array_of
from primlib.interop.onnx.size_arrays import is_size_array
from primlib.interop.onnx.types import storage_of
from primlib.primitives.axis import axis_in_rank, with_size

Array = np.ndarray


@view("Reshape", host_inputs=[1])
def reshape(context: Context, x: ArrayOrValue, shape: Array, *, allowzero: int = 0) -> ArrayOrValue:
    sizes = [_positive_if_symbolic(context, check_size("a size in shape", size, -1)) for size in shape.tolist()]
    if not allowzero:  # then a 0 stands for the size that x has there
        sizes = [size or dims_of(x)[axis] for axis, size in enumerate(sizes)]
    named = math.prod(size for size in sizes if size != -1)
    if -1 not in sizes:
        context.assume.equal(x.size, named)
    elif named:
        varying = math.prod(size for size in sizes if isinstance(size, SymbolicSize))
        context.assume.equal(x.size // varying % (named // varying), 0)
    return x.reshape(sizes)


def _positive_if_symbolic(context: Context, size: Size) -> Size:
    """The size, which is fixed unless it is at least 1. In a shape, smaller numbers have meanings of their own."""
    return size if context.assume.at_most(1, size) else context.assume.fixed(size)


@view("Flatten")
def flatten(context: Context, x: ArrayOrValue, *, axis: int = 1) -> ArrayOrValue:
    check_int("axis", axis, -x.ndim, x.ndim)
    return x.reshape([math.prod(dims_of(x)[:axis]), math.prod(dims_of(x)[axis:])])


@view("Squeeze", host_inputs=[1])
def squeeze(context: Context, x: ArrayOrValue, axes: Array | None = None) -> ArrayOrValue:
    dims = dims_of(x)
    if axes is None:
        return x.reshape([size for size in dims if not context.assume.equal(size, 1)])
    chosen = _distinct_axes(axes, x.ndim)
    if not all(context.assume.equal(dims[axis], 1) for axis in chosen):
        raise InvalidArgument(f"axes is {axes.tolist()}; each must name a dim of 1")
    return x.reshape([size for axis, size in enumerate(dims) if axis not in chosen])


@view("Unsqueeze", host_inputs=[1])
def unsqueeze(context: Context, x: ArrayOrValue, axes: Array) -> ArrayOrValue:
    dims = list(dims_of(x))
    for axis in sorted(_distinct_axes(axes, x.ndim + axes.size)):
        dims.insert(axis, 1)
    return x.reshape(dims)


def _distinct_axes(axes: Array, ndim: int) -> list[int]:
    """The axes of a tensor of this rank, counted from 0."""
    chosen = [axis_in_rank(axis, ndim, "an axis") for axis in axes.flat]
    if len(set(chosen)) < len(chosen):
        raise InvalidArgument(f"axes is {axes.tolist()}; it may name each axis only once")
    return chosen


@view("Transpose")
def transpose(context: Context, x: ArrayOrValue, *, perm: Sequence[int] | None = None) -> ArrayOrValue:
    return x.transpose(perm)


@operator("Concat")
def concat(context: Context, *values: Value, axis: int) -> Value:
    axis = check_axis(axis, values[0])
    for value in values[1:]:
        context.assume.match(with_size(values[0].dims, axis, 1), with_size(value.dims, axis, 1))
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
    assume = context.assume
    if sizes is None:  # the last part may be short
        assume.equal(size % count, 0)
        ends = [assume.clamp((size + count - 1) // count * (part + 1), 0, size) for part in range(count)]
    else:
        ends = list(itertools.accumulate(sizes.tolist()))
    starts = [0, *ends[:-1]]
    if len(ends) != count or not assume.equal(ends[-1], size) or not all(map(assume.at_most, starts, ends)):
        raise InvalidArgument(f"split is {sizes}; it must give {count} sizes that add up to {size}")
    return [along(x, {axis: _rising(context, start, end, 1)}) for start, end in zip(starts, ends)]


@view("Slice", host_inputs=[1, 2, 3, 4])
def slice_(context: Context, x: Any, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> ArrayOrValue:
    named = range(len(starts)) if axes is None else axes.tolist()
    chosen = [axis_in_rank(axis, x.ndim, "an axis") for axis in named]
    strides = [1] * len(chosen) if steps is None else steps.tolist()
    ranges = zip(chosen, starts.tolist(), ends.tolist(), strides, strict=True)
    slices = {}
    backwards: dict[int, slice] = {}
    for axis, start, end, step in ranges:
        slices[axis] = _taken(context, dims_of(x)[axis], start, end, context.assume.fixed(step))
        backwards |= {axis: slice(None, None, -1)} if step < 0 else {}
    if any(isinstance(bound, SymbolicSize) for each in slices.values() for bound in (each.start, each.stop)):
        x = context.as_value(x)
    part = along(x, slices)
    return along(part, backwards) if backwards else part


def _taken(context: Context, size: Size, start: Size, end: Size, step: int) -> slice:
    """The elements that ONNX's Slice takes from an axis of `size`, in rising order."""
    if step == 0:
        raise InvalidArgument("a step is 0; it must lead from the start to the end")

    def inside(bound: Size, low: Size, high: Size) -> Size:
        if isinstance(bound, int) and abs(bound) >= MAX_SIZE:
            return low if bound < 0 else high
        return context.assume.clamp(bound if context.assume.at_most(0, bound) else bound + size, low, high)

    if step > 0:
        return _rising(context, inside(start, 0, size), inside(end, 0, size), step)
    last = inside(start, 0, size - 1)
    before_first = inside(end, -1, size - 1)
    if size == 0 or context.assume.at_most(last, before_first):
        return slice(0, 0)
    return _rising(context, last - (last - before_first - 1) // -step * -step, last + 1, -step)


def _rising(context: Context, start: Size, end: Size, step: int) -> slice:
    return slice(0, 0) if context.assume.at_most(end, start) else slice(start, end, step)


@operator("Expand", host_inputs=[1])
def expand(context: Context, x: Value, shape: Array) -> Value:
    dims = tuple(check_size("a size in shape", _positive_if_symbolic(context, size)) for size in shape.tolist())
    context.assume.broadcast(x.dims, dims)
    return g.broadcast(x, broadcast_dims(x.dims, dims))


@operator("Tile", host_inputs=[1])
def tile(context: Context, x: Value, repeats: Array) -> Value:
    for axis, (size, count) in enumerate(zip(x.dims, repeats.tolist(), strict=True)):
        if check_size("a repeat", _positive_if_symbolic(context, count)) != 1:
            outer = math.prod(x.dims[:axis])
            inner = math.prod(x.dims[axis:])
            copies = g.broadcast(x.reshape([outer, 1, inner]), [outer, count, inner])
            x = copies.reshape(with_size(x.dims, axis, size * count))
    return x


@operator("Pad", host_inputs=[1, 2, 3], mode=("constant", "edge", "reflect", "wrap"))
def pad(
    context: Context, x: Value, pads: Array, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Value:
    chosen = check_axes("axes", None if axes is None else axes.tolist(), x)
    amounts = pads if mode == "constant" else _fixed(context, pads)
    pairs = dict(zip(chosen, amounts.reshape(2, len(chosen)).T.tolist()))
    if mode == "constant":
        fill = _fixed(context, value).item() + 0 if value is not None and value.size else 0
        for axis in [axis for axis, pair in pairs.items() if any(isinstance(size, SymbolicSize) for size in pair)]:
            before, after = pairs.pop(axis)
            x = _between_fills(context, x, axis, before, after, fill)
        if not any(map(any, pairs.values())):
            return x
        return g.pad(x, [tuple(pairs.get(axis, (0, 0))) for axis in range(x.ndim)], fill)
    for axis, (before, after) in pairs.items():  # NumPy pads the positions, and a gather reads them
        if before == after == 0:
            continue
        if isinstance(x.dims[axis], SymbolicSize) and _fits_once(context, x.dims[axis], before, after):
            x = _with_borders(x, axis, before, after, mode)
            continue
        check_table([context.assume.fixed(x.dims[axis]) + max(0, before) + max(0, after)])
        kept = np.arange(max(0, -before), x.dims[axis] - max(0, -after))
        x = g.gather(x, np.pad(kept, (max(0, before), max(0, after)), mode), axis)  # type: ignore[call-overload]
    return x


def _between_fills(context: Context, x: Value, axis: int, before: Size, after: Size, fill: float) -> Value:
    """x, padded along an axis by amounts that may be symbolic. A negative one crops."""
    added = [amount if context.assume.at_most(1, amount) else 0 for amount in (before, after)]
    start, end = added[0] - before, x.dims[axis] - (added[1] - after)
    if not context.assume.at_most(start, end):
        raise InvalidArgument(f"pads has {before} and {after}; they crop more than the {x.dims[axis]} of axis {axis}")
    first, last = (g.fill(context.graph, with_size(x.dims, axis, amount), fill, x.dtype) for amount in added)
    parts = first, along(x, {axis: _rising(context, start, end, 1)}), last
    return g.concat([part for part in parts if part.dims[axis] != 0] or [first], axis)


def _fixed(context: Context, x: Array) -> Array:
    """A plain array with the values of x, which may be a size array."""
    return np.reshape([context.assume.fixed(size) for size in x.flat], x.shape) if is_size_array(x) else x


def _fits_once(context: Context, size: Size, before: int, after: int) -> bool:
    """Whether an axis is only extended, and by less than its own length."""
    return min(before, after) >= 0 and context.assume.at_most(max(before, after) + 1, size)


def _with_borders(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """x between two borders that are slices of it."""
    size = x.dims[axis]
    if mode == "edge":
        ends = (along(x, {axis: slice(1)}), before), (along(x, {axis: slice(size - 1, size)}), after)
        first, last = (g.broadcast(end, with_size(x.dims, axis, count)) for end, count in ends)
    elif mode == "reflect":
        first = g.flip(along(x, {axis: slice(1, before + 1)}), axis)
        last = g.flip(along(x, {axis: slice(size - 1 - after, size - 1)}), axis)
    else:
        first = along(x, {axis: slice(size - before, size)})
        last = along(x, {axis: slice(after)})
    return g.concat([first, x, last], axis)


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
    context.assume.match([height % side, width % side], [0, 0])
    blocks = x.reshape([batch, channels, height // side, side, width // side, side])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).reshape([batch, channels * side**2, height // side, width // side])


@operator("Trilu", host_inputs=[1])
def trilu(context: Context, x: Value, k: Any = None, *, upper: int = 1) -> Value:
    rows, columns = x.dims[-2:]
    diagonal = 0 if k is None else k.item()
    if isinstance(diagonal, int):
        diagonal = max(-(2**30), min(diagonal, 2**30))

    def is_kept(row: Expr, column: Expr, diagonal: Expr) -> Expr:
        return column - row >= diagonal if upper else column - row <= diagonal

    kept = g.elementwise(is_kept, context.positions(rows)[:, None], context.positions(columns), diagonal, dtype="u8")
    return g.elementwise(lambda kept, x: where(kept, x, 0), kept, x, dtype=x.dtype)


@operator("ConstantOfShape", host_inputs=[0], on_constants="function")
def constant_of_shape(context: Context, shape: Array, *, value: Any = None) -> ArrayOrValue:
    number = np.float32(0) if value is None else array_of(value).flat[0]
    if is_size_array(shape):
        scalar = context.value_of_array(np.array(number), number.dtype)
        return g.broadcast(scalar, [_positive_if_symbolic(context, size) for size in shape.tolist()])
    check_table(shape.tolist())
    return np.full(shape, number)


@operator("Range", host_inputs=[0, 1, 2], on_constants="function", stash_type=[1])
def range_(context: Context, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> ArrayOrValue:
    first, end, step = start.item(), limit.item(), _fixed(context, delta).item()
    if not step:
        raise InvalidArgument("delta is 0; it must step towards the limit")
    is_symbolic = isinstance(first, SymbolicSize) or isinstance(end, SymbolicSize)
    if is_symbolic and not context.has_integers:
        first, end, step = (_whole(context, number) for number in (first, end, step))
    span = end - first
    steps = -(-span // step) if context.has_integers or is_symbolic else math.ceil(span / step)
    count = steps if context.assume.at_most(1, steps) else 0
    if isinstance(count, SymbolicSize) or isinstance(first, SymbolicSize):
        places = context.positions(count, storage_of(context.types[0]))
        return places if (first, step) == (0, 1) else g.elementwise(lambda i, first: first + i * step, places, first)
    check_table([count])
    return (first + np.arange(count) * step).astype(context.types[0])


def _whole(context: Context, number: Any) -> Size:
    """A bound or the step of a range of floats that has a symbolic bound. It must be a whole number that f32 holds."""
    is_whole = isinstance(number, SymbolicSize) or float(number).is_integer()
    size = int(number) if is_whole and isinstance(number, float) else number
    if not is_whole or context.assume.clamp(size, -EXACT_IN_F32, EXACT_IN_F32) != size:
        raise Unimplemented(f"a range of a symbolic length has {number}; it needs whole numbers up to {EXACT_IN_F32}")
    return size
