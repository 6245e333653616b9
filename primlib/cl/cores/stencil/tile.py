"""The tile: the block of outputs that straight-line code computes at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from primlib.cl.cores.threads.walk import Walk, inner_dim
from primlib.cl.index import Bound, Index, ceil_div, lanes, var
from primlib.layout import MemoryDesc
from primlib.tags import format_tag


@dataclass(frozen=True)
class StencilTile:
    """`extents` elements along each dim of `desc`, in vectors of `width` along its innermost dim.

    A tile lies within one image. The kernel has a variable for each dim, such as `tile_h`, that counts tiles along it.
    """

    desc: MemoryDesc
    extents: tuple[int, ...]
    width: int

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def vector_dim(self) -> int:
        return inner_dim(self.desc)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of tiles along each dim."""
        return tuple(map(ceil_div, self.desc.dims, self.extents))

    @property
    def order(self) -> tuple[int, ...]:
        """The dims in the order in which work-items take tiles, outermost first. The vectors' dim is the last."""
        others = [dim for dim in self.desc.order if dim != self.vector_dim]
        return (*others, self.vector_dim)

    @property
    def walk(self) -> Walk:
        """The walk that gives each tile a work-item."""
        return Walk.over(MemoryDesc(self.counts, layout=format_tag(self.order, ())))

    @property
    def label(self) -> str:
        """The name of a plan with this tile, such as "4x2x2/4". Tuning files hold it."""
        return f"{'x'.join(map(str, self.extents[1:]))}/{self.width}"

    @property
    def summary(self) -> str:
        """The lines that describe the tile at the top of the source."""
        letters = dim_letters(self.desc.ndim)
        extents = ", ".join(f"{letter} = {extent}" for letter, extent in zip(letters[1:], self.extents[1:]))
        return (
            f"A tile spans {extents}, in vectors of {self.width} along {letters[self.vector_dim]}.\n"
            "In a name, a dim's letter is followed by the constant part of its coordinate: c2 is +2, and cm1 is -1."
        )

    @property
    def variables(self) -> list[str]:
        """For each dim, the name of the kernel's variable that counts tiles along it."""
        return [f"tile_{letter}" for letter in dim_letters(self.desc.ndim)]

    @cached_property
    def position(self) -> list[Index]:
        """Which tile this is along each dim. The batch has no upper limit, so that the source is the same for all."""
        image, *others = self.variables
        return [var(image), *map(var, others, self.counts[1:])]

    def vectors(self) -> Iterator[list[Index]]:
        """The coordinates of each vector of the tile, in terms of the tile's position and the lane."""
        steps = [self.width if dim == self.vector_dim else 1 for dim in range(self.desc.ndim)]
        origin = [position * extent for position, extent in zip(self.position, self.extents)]
        for within in itertools.product(*(range(0, extent, step) for extent, step in zip(self.extents, steps))):
            coordinates = [start + distance for start, distance in zip(origin, within)]
            coordinates[self.vector_dim] += lanes(self.width)
            yield coordinates


def dim_letters(ndim: int) -> str:
    """The letters that stand for the dims of an image tensor in the source: "nchw" for four dims."""
    return "nc" + "dhw"[5 - ndim :]


def place_name(coordinates: Sequence[Index]) -> str:
    """The part of a C name that says where an element lies, as `c0_hm1_w2`. It leaves out the batch."""
    letters = dim_letters(len(coordinates))
    parts = [f"{letter}{coordinate.constant}" for letter, coordinate in zip(letters[1:], coordinates[1:])]
    return "_".join(parts).replace("-", "m")


def element_bounds(desc: MemoryDesc, coordinates: Sequence[Index]) -> list[Bound]:
    """The bounds within which an element exists, rounded so that all the elements of an aligned vector share them.

    The batch has no bound, since no tile crosses from one image into the next.
    """
    bounds = []
    for coordinate, size in zip(coordinates[1:], desc.dims[1:]):
        alignment = math.gcd(size, *(factor for _, factor in coordinate.terms))
        bounds.append(Bound(coordinate - coordinate.constant % alignment, size))
    return bounds
