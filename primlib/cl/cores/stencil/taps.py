"""Which inputs and outputs the taps of a sliding window connect."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlib.cl.index import Index
from primlib.primitives.window import Axis


class WindowTap(NamedTuple):
    """One tap that connects an element to another. Both fields have a coordinate for each spatial axis."""

    in_window: tuple[Index, ...]
    other_end: tuple[Index, ...]  # the input that an output reads, or the output that reads an input


def taps_of_output(axes: Sequence[Axis], output: Sequence[Index]) -> Iterator[WindowTap]:
    """The taps through which the output at these spatial coordinates reads its inputs, in row-major order."""
    for steps in itertools.product(*(range(axis.kernel) for axis in axes)):
        inputs = (axis.source(coordinate, step) for axis, coordinate, step in zip(axes, output, steps))
        yield WindowTap(tuple(map(Index, steps)), tuple(inputs))


def taps_of_input(axes: Sequence[Axis], position: Sequence[Index]) -> Iterator[WindowTap]:
    """The taps through which outputs read the input at these spatial coordinates.

    The input's tile must span whole `periods`. Which taps reach it is then the same in every tile.
    """
    for pairs in itertools.product(*map(_taps_along_axis, axes, position)):
        yield WindowTap(tuple(step for step, _ in pairs), tuple(output for _, output in pairs))


def periods(axes: Sequence[Axis]) -> list[int]:
    """For each axis, the distance between inputs that are read through the same taps."""
    return [1 if is_global(axis) else axis.stride for axis in axes]


def may_reach_padding(axis: Axis, size: Index | int) -> bool:
    """Whether a tap can fall outside an input of this size. If the size varies, that is whether it can at any size."""
    return axis.is_padded or (isinstance(size, Index) and axis.after > 0)


def is_global(axis: Axis) -> bool:
    """Whether one window covers the axis exactly."""
    return axis.kernel == axis.input and axis.dilation == 1 and axis.before == 0 and axis.output == 1


def _taps_along_axis(axis: Axis, position: Index) -> list[tuple[Index, Index]]:
    """Each place in the window through which an output reads `position`, with that output."""
    if is_global(axis):
        return [(position, Index())]
    pairs = []
    for step in range(axis.kernel):
        window_start = position - axis.source(0, step)
        if window_start.is_multiple_of(axis.stride):
            pairs.append((Index(step), window_start // axis.stride))
    return pairs
