"""The taps in one row of a window, for a kernel that takes a large window a row at a time.

A row runs along the last axis. The kernel's variable `window_row` counts the rows, over all the other axes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from primlib.cl.cores.stencil.taps import WindowTap, is_global, taps_of_input, taps_of_output
from primlib.cl.index import Index, ceil_div, unravel, var
from primlib.primitives.window import Axis


def one_row(axes: Sequence[Axis]) -> list[Axis]:
    """The axes of a window that is one row of this one, to count what a row reads."""
    return [*(replace(axis, kernel=1) for axis in axes[:-1]), axes[-1]]


def rows_of_output(axes: Sequence[Axis]) -> int:
    return math.prod(axis.kernel for axis in axes[:-1])


def rows_of_input(axes: Sequence[Axis]) -> int:
    """The most rows through which outputs read one input."""
    return math.prod(map(_most_taps_of_input, axes[:-1]))


def row_taps_of_output(axes: Sequence[Axis], output: Sequence[Index]) -> Iterator[WindowTap]:
    """Those of `taps_of_output` that are in `window_row`."""
    steps = unravel(var("window_row", rows_of_output(axes)), [axis.kernel for axis in axes[:-1]])
    inputs = [axis.source(coordinate, step) for axis, coordinate, step in zip(axes, output, steps)]
    for tap in taps_of_output(axes[-1:], output[-1:]):
        yield WindowTap((*steps, *tap.in_window), (*inputs, *tap.other_end))


def row_taps_of_input(axes: Sequence[Axis], position: Sequence[Index]) -> Iterator[WindowTap]:
    """Those of `taps_of_input` that are in `window_row`. If the input has fewer rows, they lie past the window."""
    counters = unravel(var("window_row", rows_of_input(axes)), [_most_taps_of_input(axis) for axis in axes[:-1]])
    first_row = next(taps_of_input(axes[:-1], position[:-1]), None)
    if first_row is None:
        return
    steps, outputs = [], []
    for axis, counter, step, output in zip(axes, counters, *first_row):
        steps.append(step + counter * _tap_period(axis))
        outputs.append(output - counter * (_tap_period(axis) * axis.dilation // axis.stride))
    for tap in taps_of_input(axes[-1:], position[-1:]):
        yield WindowTap((*steps, *tap.in_window), (*outputs, *tap.other_end))


def _tap_period(axis: Axis) -> int:
    """The distance in the window between two taps that can reach the same input."""
    return axis.stride // math.gcd(axis.stride, axis.dilation)


def _most_taps_of_input(axis: Axis) -> int:
    return 1 if is_global(axis) else ceil_div(axis.kernel, _tap_period(axis))
