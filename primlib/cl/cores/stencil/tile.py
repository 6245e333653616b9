"""The tile: the block of outputs that straight-line code computes at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.cores.threads.walk import Walk, inner_dim
from primlib.cl.index import Bound, Index, argument, ceil_div, common_factor, counter, lanes, unravel, var
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc
from primlib.tags import format_tag

SIZE_BUCKET = 1031  # a prime, which stands for every size along a varying axis


@dataclass(frozen=True)
class StencilTile:
    """`extents` elements along each dim of `desc`, in vectors of `width` along its innermost dim.

    A tile lies within one image. The kernel has a variable for each dim, such as `tile_h`, that counts tiles along it.
    If the image's size varies, `desc` is `at_bucket`, and the tile is put `over` each actual tensor.
    """

    desc: MemoryDesc
    extents: tuple[int, ...]
    width: int
    actual_dims: tuple[int, ...] = ()  # if they differ from those of `desc`

    def over(self, desc: MemoryDesc) -> StencilTile:
        """The same tile, in a tensor of these dims."""
        return replace(self, actual_dims=desc.dims)

    def varies(self, dim: int) -> bool:
        """Whether the number of tiles along a dim of the image is a launch argument."""
        return dim > 0 and dim in self.desc.varying

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def vector_dim(self) -> int:
        return inner_dim(self.desc)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of tiles along each dim."""
        return tuple(map(ceil_div, self.actual_dims or self.desc.dims, self.extents))

    def count(self, dim: int) -> Index | int:
        """The number of tiles along a dim, as a kernel knows it."""
        count = self.counts[dim]
        return argument(f"tiles_{dim_letters(self.desc.ndim)[dim]}", count) if dim in self.desc.varying else count

    @property
    def order(self) -> tuple[int, ...]:
        """The dims in the order in which work-items take tiles, outermost first. The vectors' dim is the last."""
        others = [dim for dim in self.desc.order if dim != self.vector_dim]
        return (*others, self.vector_dim)

    @property
    def walk(self) -> Walk:
        """The walk that gives each tile a work-item."""
        if not self.desc.varying:
            return Walk.over(MemoryDesc(self.counts, layout=format_tag(self.order, ())))
        places = dict(zip(self.order, unravel(var("item"), [self.count(dim) for dim in self.order])))
        return Walk(1, math.prod(self.counts), tuple(places[dim] for dim in range(self.desc.ndim)), (), ())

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
        return [var(image), *(counter(name, self.count(dim)) for dim, name in enumerate(others, 1))]

    def vectors(self) -> Iterator[list[Index]]:
        """The coordinates of each vector of the tile, in terms of the tile's position and the lane."""
        steps = [self.width if dim == self.vector_dim else 1 for dim in range(self.desc.ndim)]
        origin = [position * extent for position, extent in zip(self.position, self.extents)]
        for within in itertools.product(*(range(0, extent, step) for extent, step in zip(self.extents, steps))):
            coordinates = [start + distance for start, distance in zip(origin, within)]
            coordinates[self.vector_dim] += lanes(self.width)
            yield coordinates


def at_bucket(desc: MemoryDesc) -> MemoryDesc:
    """The descriptor for which to choose a tile. Each varying size of its image is large, and nothing divides it."""
    if not desc.varying.keys() - {0}:
        return desc
    image = [SIZE_BUCKET if dim in desc.varying else desc.dims[dim] for dim in range(1, desc.ndim)]
    return MemoryDesc((desc.dims[0], *image), desc.dtype).like(desc).with_varying(desc.varying)


def dim_letters(ndim: int) -> str:
    """The letters that stand for the dims of an image tensor in the source: "nchw" for four dims."""
    return "nc" + "dhw"[5 - ndim :]


def place_name(coordinates: Sequence[Index]) -> str:
    """The part of a C name that says where an element lies, as `c0_hm1_w2`. It leaves out the batch."""
    letters = dim_letters(len(coordinates))
    parts = [f"{letter}{coordinate.constant}" for letter, coordinate in zip(letters[1:], coordinates[1:])]
    return "_".join(parts).replace("-", "m")


def element_bounds(tensor: Tensor, coordinates: Sequence[Index]) -> list[Bound]:
    """The bounds within which an element exists, rounded so that all the elements of an aligned vector share them.

    The batch has no bound, since no tile crosses from one image into the next.
    """
    bounds = []
    for dim, coordinate in enumerate(coordinates[1:], 1):
        size = tensor.size(dim)
        alignment = math.gcd(common_factor(size), *(factor for _, factor in coordinate.terms))
        bounds.append(Bound(coordinate - coordinate.constant % alignment, size))
    return bounds
