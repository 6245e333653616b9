"""A sliding window as one pair of slices per tap."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from primlib.primitives.window import Axis


def taps(axes: Sequence[Axis]) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each tap that touches the input, in row-major order, with the slices of input and output that it links."""
    for combination in itertools.product(*map(_axis_taps, axes)):
        tap, inputs, outputs = zip(*combination)
        yield tap, (..., *inputs), (..., *outputs)


def _axis_taps(axis: Axis) -> Iterator[tuple[int, slice, slice]]:
    # Taps outside this range see only padding, in every window.
    lowest_tap = max(0, -(axis.source(axis.output - 1, 0) // axis.dilation))
    highest_tap = min(axis.kernel - 1, (axis.before + axis.input - 1) // axis.dilation)
    for tap in range(lowest_tap, highest_tap + 1):
        start = axis.source(0, tap)
        # The first and the last output whose window has this tap inside the input.
        first = max(0, -(start // axis.stride))
        last = min(axis.output - 1, (axis.input - 1 - start) // axis.stride)
        if first <= last:
            inputs = slice(axis.source(first, tap), axis.source(last, tap) + 1, axis.stride)
            yield tap, inputs, slice(first, last + 1)
