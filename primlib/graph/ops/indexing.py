"""NumPy's basic indexing, worked out as a `SliceView`.

Where a dim or a bound is symbolic, a slice cannot be cut short to fit as NumPy's is, because its dims would then have
no formula. It is taken as it was written, and a run in which it leaves the tensor is refused.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from primlib.dims import Size, SymbolicSize, bounds
from primlib.errors import InvalidArgument
from primlib.graph.ir import Dims, Value
from primlib.graph.views import SliceView
from primlib.layout import MemoryDesc


class Selection(NamedTuple):
    """What `x[index]` selects."""

    region: SliceView  # the elements, in rising order along each axis of x
    reversed_axes: list[int]  # the axes along which the index takes them backwards
    dims: Dims  # of the result, which drops the axes that an integer indexes, and has a 1 for each None


class _Run(NamedTuple):
    """The elements that an index takes along one axis, in rising order."""

    start: Size
    length: Size
    step: int = 1
    is_reversed: bool = False


def select(x: Value, index: Any) -> Selection:
    """Work out `x[index]`, for an index of integers, slices, None and `...`."""
    runs: list[_Run] = []
    dims: list[Size] = []
    for item in _without_ellipsis(x, index):
        if item is None:
            dims.append(1)
            continue
        axis = len(runs)
        try:
            run = _sliced(item, x.dims[axis]) if isinstance(item, slice) else _indexed(item, x.dims[axis])
        except (TypeError, ValueError, IndexError):
            rule = f"axis {axis} of dims {x.dims} takes an integer inside it, or a slice whose step is not 0"
            raise InvalidArgument(f"index has {item!r}; {rule}") from None
        runs.append(run)
        if isinstance(item, slice):
            dims.append(run.length)
    runs = runs or [_Run(0, 1)]  # the descriptor of a scalar has one dim
    desc = MemoryDesc([run.length for run in runs], x.dtype)
    region = SliceView(x.desc, desc, starts=[run.start for run in runs], steps=[run.step for run in runs])
    return Selection(region, [axis for axis, run in enumerate(runs) if run.is_reversed], tuple(dims))


def _without_ellipsis(x: Value, index: Any) -> list[Any]:
    """The index as a list with an item for every axis of x, among which there may be Nones."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, item in enumerate(items) if item is ...]
    unnamed_axes = x.ndim - sum(item is not None and item is not ... for item in items)
    if unnamed_axes < 0 or len(ellipses) > 1:
        raise InvalidArgument(f"index is {index!r}; dims {x.dims} allow at most {x.ndim} indices and one ...")
    position = ellipses[0] if ellipses else len(items)
    items[position : position + 1] = [slice(None)] * unnamed_axes
    return items


def _indexed(item: Any, size: Size) -> _Run:
    """The one element that an integer takes from an axis of `size`."""
    if isinstance(item, bool):
        raise TypeError("a bool is not an index")
    position = _position(item, size)
    if _is_at_most(position, -1) or _is_at_most(size, position):
        raise IndexError("it lies outside the axis")
    return _Run(position, 1)


def _sliced(item: slice, size: Size) -> _Run:
    """The elements that a slice takes from an axis of `size`."""
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise ValueError("the step is 0")
    # As in Python, a bound is at most one place outside the axis, at the end that the slice runs towards.
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, stop = (low, high) if step > 0 else (high, low)
    if item.start is not None:
        start = _clamped(_position(item.start, size), low, high)
    if item.stop is not None:
        stop = _clamped(_position(item.stop, size), low, high)

    distance = stop - start if step > 0 else start - stop
    if _is_at_most(distance, 0):
        return _Run(0, 0)
    length = (distance + abs(step) - 1) // abs(step)
    if length == 1:
        return _Run(start, 1)
    if step > 0:
        return _Run(start, length, step)
    return _Run(start + (length - 1) * step, length, -step, is_reversed=True)


def _position(bound: Any, size: Size) -> Size:
    """A bound or an index, counted from the start of the axis. Only a negative int counts from its end."""
    if not isinstance(bound, SymbolicSize):
        bound = operator.index(bound)
        return size + bound if bound < 0 else bound
    if _is_at_most(bound, 0):
        raise IndexError("a symbolic bound counts from the start")
    return bound


def _clamped(position: Size, low: Size, high: Size) -> Size:
    """The position moved into [low, high], if it lies outside at every size."""
    if _is_at_most(position, low):
        return low
    return high if _is_at_most(high, position) else position


def _is_at_most(a: Size, b: Size) -> bool:
    """Whether a <= b at every size."""
    return bounds(b - a)[0] >= 0
