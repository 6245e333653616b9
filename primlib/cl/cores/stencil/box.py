"""The box of outputs that one work-item owns, and the boxes worth trying."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from primlib.cl.cores.threads.walk import VECTOR_BYTES, Walk, inner_dim
from primlib.cl.index import Bound, Index, ceil_div, lanes, var
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.planning.require import require
from primlib.tags import format_tag

# In terms, which are outputs times taps. Boxes over the first figure tend to spill, and over the second compile slowly.
ROOMY, LIMIT = 300, 1100

Shape = tuple[int, Sequence[int]]  # the bytes in a vector, and the vectors along the channels and each spatial dim


@dataclass(frozen=True)
class Box:
    """`extents` elements along each dim of `desc`, stored `width` at a time along its innermost dim."""

    desc: MemoryDesc
    extents: tuple[int, ...]
    width: int

    @staticmethod
    def fit(desc: MemoryDesc, shape: Shape, periods: Sequence[int]) -> Box:
        """A box near `shape` that wastes little at the edges. Its spatial extents are multiples of `periods`."""
        inner = inner_dim(desc)
        width = math.gcd(max(1, shape[0] // DTYPES[desc.dtype].size), desc.dims[inner]) if inner else 1
        extents = [1]
        for dim, (size, run, period) in enumerate(zip(desc.dims[1:], shape[1], (1, *periods)), 1):
            vector = width if dim == inner else 1
            step = math.lcm(period, vector)
            extents.append(ceil_div(ceil_div(size, ceil_div(size, run * vector)), step) * step)
        return Box(desc, tuple(extents), width)

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def counts(self) -> MemoryDesc:
        """One element for each box, in the order in which work-items take them."""
        order = sorted(self.desc._order, key=lambda dim: dim == inner_dim(self.desc))
        return MemoryDesc(tuple(map(ceil_div, self.desc.dims, self.extents)), layout=format_tag(tuple(order), ()))

    @property
    def walk(self) -> Walk:
        return Walk.over(self.counts)

    @property
    def label(self) -> str:
        return f"{'x'.join(map(str, self.extents[1:]))}/{self.width}"

    @property
    def place(self) -> list[Index]:
        """Which box this is, in the variables that the template declares."""
        return [var("box0"), *(var(f"box{dim}", count) for dim, count in enumerate(self.counts.dims) if dim)]

    def vectors(self) -> Iterator[list[Index]]:
        """The coordinates of each vector in the box, over its lanes."""
        inner = inner_dim(self.desc)
        ranges = [range(0, extent, self.width if dim == inner else 1) for dim, extent in enumerate(self.extents)]
        for steps in itertools.product(*ranges):
            coordinates = [place * extent + step for place, extent, step in zip(self.place, self.extents, steps)]
            coordinates[inner] += lanes(self.width)
            yield coordinates


def inside(desc: MemoryDesc, coordinates: Sequence[Index]) -> list[Bound]:
    """The tests that an element exists, in a form that the elements of an aligned vector share.

    The first dim has none: no box crosses images, and no source depends on the batch.
    """
    bounds = []
    for value, size in zip(coordinates[1:], desc.dims[1:]):
        unit = math.gcd(size, *(factor for _, factor in value.terms))
        bounds.append(Bound(value - value.constant % unit, size))
    return bounds


def fitting(desc: MemoryDesc, shapes: Iterable[Shape], taps: int, periods: Sequence[int] = ()) -> list[Box]:
    """The distinct boxes for `shapes`, with those that crowd the registers last; or else the smallest box of all."""
    periods, smallest = periods or [1] * (desc.ndim - 2), (1, [1] * (desc.ndim - 1))
    boxes = dict.fromkeys(Box.fit(desc, shape, periods) for shape in shapes)
    kept = [box for box in boxes if box.size * taps <= LIMIT] or [Box.fit(desc, smallest, periods)]
    require(
        kept[0].size * taps <= LIMIT, f"a work-item would unroll {kept[0].size * taps} terms; needs at most {LIMIT}"
    )
    return sorted(kept, key=lambda box: max(box.size * taps, ROOMY))


def window_shapes(desc: MemoryDesc, reuse: bool = True) -> list[Shape]:
    """For a window over the spatial dims. With `reuse`, neighbouring outputs have inputs in common."""
    full, half = VECTOR_BYTES, VECTOR_BYTES // 2
    if inner_dim(desc) == 1:  # neighbouring work-items take neighbouring channels
        runs = [(full, 1, 2, 2), (full, 1, 1, 4), (full, 1, 1, 2), (full, 1, 4, 2), (half, 1, 4, 2), (half, 1, 4, 4)]
        runs.insert(len(runs) if reuse else 0, (full, 1, 1, 1))
    else:  # they lie along a row, so a box grows downwards; further when odd rows leave its vectors short
        rows = 4 if desc.dims[-1] * DTYPES[desc.dtype].size % full == 0 else 8
        runs = [(full, 1, rows, 1), (full, 1, rows // 2, 1), (full, 1, rows * 2, 1), (half, 1, 4, 1), (half, 1, 8, 1)]
        runs += [(full, 4, rows // 4, 1)]
        runs.insert(len(runs) if reuse else 0, (full, 1, rows // 4, 1))
    return [(size, [channels, *[1, rows, columns][5 - desc.ndim :]]) for size, channels, rows, columns in runs]
