"""Which inputs and outputs a sliding window links, tap by tap."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from primlib.cl.index import Index
from primlib.primitives.window import Axis

Link = tuple[tuple[Index, ...], tuple[Index, ...]]  # a tap, and the spatial coordinates at its other end


def sources(axes: Sequence[Axis], outputs: Sequence[Index]) -> Iterator[Link]:
    """The inputs of an output's window, in row-major order."""
    for tap in itertools.product(*(map(Index, range(axis.kernel)) for axis in axes)):
        yield tap, tuple(axis.source(output, step) for axis, output, step in zip(axes, outputs, tap))


def readers(axes: Sequence[Axis], inputs: Sequence[Index]) -> Iterator[Link]:
    """The outputs whose windows hold an input. Its box spans whole `periods`, so the taps are known when rendering."""
    for links in itertools.product(*map(_readers, axes, inputs)):
        yield tuple(tap for tap, _ in links), tuple(output for _, output in links)


def periods(axes: Sequence[Axis]) -> list[int]:
    return [1 if is_global(axis) else axis.stride for axis in axes]


def is_global(axis: Axis) -> bool:
    """Whether the axis is one window exactly."""
    return (axis.kernel, axis.dilation, axis.before, axis.output) == (axis.input, 1, 0, 1)


def _readers(axis: Axis, position: Index) -> list[tuple[Index, Index]]:
    if is_global(axis):
        return [(position, Index())]
    scaled = {tap: position - axis.source(0, tap) for tap in range(axis.kernel)}
    return [(Index(tap), value // axis.stride) for tap, value in scaled.items() if value.is_multiple_of(axis.stride)]
