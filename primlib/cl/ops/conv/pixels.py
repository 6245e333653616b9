"""The ways to number a convolution's pixels as the rows of a contraction.

Usually the rows are the pixels of all images, and each group is one GEMM of the batch. If the image's size varies, a
kernel has to divide by launch arguments to find a row's pixel. A GPU does that once for each work-item. A CPU would do
it for each tile, so it has two numberings of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from primlib.cl.cores.buckets import ANY_LENGTH, IMAGES, LINES, KnownSize, varying_axes
from primlib.cl.cores.contraction import BATCH, M, VaryingAxis
from primlib.cl.index import Index, ceil_div, minimum, unravel, value_of
from primlib.cl.plan import Tensor

ImageSize = Sequence[Index | int]  # the pixels along each spatial axis


class Pixels(NamedTuple):
    """What the variables `batch` and `m` stand for, and the sizes of those two axes."""

    group: Index
    image: Index
    positions: list[Index]
    batches: int
    m: int
    varying: tuple[VaryingAxis, ...]
    may_split: bool = False


Numbering = Callable[[Tensor, int, ImageSize], Pixels]  # of the output tensor, the groups, and the pixels to compute


def all_images(output: Tensor, groups: int, sizes: ImageSize) -> Pixels:
    """The rows are the pixels of all images."""
    image, *positions = unravel(M, [output.size(0), *sizes])
    batch, count = output.desc.dims[0], math.prod(map(value_of, sizes))
    has_fixed_image = all(isinstance(size, int) for size in sizes)
    pixels = KnownSize(count, count) if has_fixed_image else LINES.bucket_of(count)
    varying = varying_axes(m=[IMAGES.of(output.desc, 0), pixels])
    # Split-K takes scratch for each output, and only the small buckets bound the number of those.
    is_small = batch <= IMAGES.limit and (has_fixed_image or count <= LINES.limit)
    group = BATCH if groups > 1 else Index()
    return Pixels(group, image, positions, groups, batch * count, varying, may_split=is_small or not varying)


def one_image(output: Tensor, groups: int, sizes: ImageSize) -> Pixels:
    """Each image is a GEMM of its own, so a row of a signal needs no division."""
    image, group = unravel(BATCH, [output.size(0), groups])
    count = math.prod(map(value_of, sizes))
    varying = varying_axes(batch=[ANY_LENGTH.of(output.desc, 0)], m=[ANY_LENGTH.bucket_of(count)])
    return Pixels(group, image, unravel(M, sizes), output.desc.dims[0] * groups, count, varying)


def in_strips(output: Tensor, groups: int, sizes: ImageSize, length: int) -> Pixels:
    """The rows come in units of a fixed size, whose pixels a kernel can compute together.

    A unit is the last axes, if they are fixed. Otherwise it is a strip of `length` pixels of a line. A line's last
    strip starts early and overlaps the one before, so its pixels may be stored twice.
    """
    *outer, width = sizes
    if isinstance(width, int):
        unit = math.prod(map(value_of, takewhile(lambda size: isinstance(size, int), reversed(sizes))))
        counts = list(sizes)
        image, *positions = unravel(M, [output.size(0), *counts])
    else:
        unit = length if value_of(width) >= length else 1
        counts = [*outer, ceil_div(width, unit), unit]
        image, *positions, strip, in_strip = unravel(M, [output.size(0), *counts])
        positions.append(minimum(strip * unit, width - unit) + in_strip)
    rows = output.desc.dims[0] * math.prod(map(value_of, counts))
    group = BATCH if groups > 1 else Index()
    return Pixels(group, image, positions, groups, rows, (VaryingAxis("m", unit, bucket=unit),))
