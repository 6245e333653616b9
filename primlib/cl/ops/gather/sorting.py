"""A stable radix sort of a scatter's terms by their index, so that the terms of one row are neighbours, in order.

A *line* is the indices along the axis at one place of the other dims. Each line is sorted by itself, and is cut into
*parts*, one for each work-item. There is a pass for each byte of an index, whose three launches each run a phase:

0. Each part counts its terms for each value of that byte, their *digit*.
1. Each digit adds up its counts, and leaves in each part's count the terms of the parts before it.
2. Each part moves its terms' numbers to their slots.

An index that is out of range counts as the number of rows, so those terms come last.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, unravel, var
from primlib.cl.plan import Launch, Tensor
from primlib.layout import MemoryDesc
from primlib.primitives.axis import with_size
from primlib.tags import format_tag

DIGIT_BITS = 8
DIGITS = 2**DIGIT_BITS
PART = DIGITS  # terms, so that the counts take no more memory than the terms
GROUP = 64


class TermSort(NamedTuple):
    """The decisions for sorting.cl.mako."""

    place: tuple[Index, ...]  # of the index of `term` in `line`
    digits: int = DIGITS
    part: int = PART


def sorted_terms(indices: Tensor, axis: int, rows: int, start: int, device: Device) -> tuple[Tensor, list[Launch]]:
    """A tensor like `indices` with the terms' numbers in sorted order, in scratch from `start` on, and its launches."""
    desc = indices.desc
    terms = desc.dims[axis]
    lines = math.prod(with_size(desc.dims, axis, 1))
    parts = ceil_div(terms, PART)
    dtype = "s32" if terms < 2**31 else "s64"

    lengths = {"orders": 2 * desc.size, "counts": lines * parts * DIGITS, "totals": lines * DIGITS}
    lists = []
    for name, length in lengths.items():
        lists.append(Tensor(name, MemoryDesc((length,), dtype).with_varying([0]), writes=True, scratch=start))
        start = lists[-1].scratch_end
    axis_last = format_tag((*(dim for dim in range(desc.ndim) if dim != axis), axis), ())
    order = Tensor(
        "order", MemoryDesc(desc.dims, dtype, axis_last).with_varying(desc.varying), scratch=lists[0].scratch
    )

    line_sizes = with_size([indices.size(dim) for dim in range(desc.ndim)], axis, 1)
    sort = TermSort(with_size(unravel(var("line"), line_sizes), axis, var("term")))
    passes = ceil_div(rows.bit_length(), DIGIT_BITS)
    launches = []
    for number in range(passes):
        # The passes take turns with the two halves of `orders`, and the last one writes the first half.
        target = (passes - 1 - number) % 2 * desc.size
        scalars = {"rows": rows, "terms": terms, "parts": parts, "shift": number * DIGIT_BITS}
        scalars |= {"source": desc.size - target, "target": target}
        for phase, items in enumerate([lines * parts, lines * DIGITS, lines * parts]):
            walk = Walk(1, items, (), (), ())
            template = "ops/gather/sorting.cl.mako"
            launch = walk.launch(template, sort, (indices, *lists), device, {**scalars, "phase": phase}, group=GROUP)
            launches.append(replace(launch, indices=line_sizes))
    return order, launches
