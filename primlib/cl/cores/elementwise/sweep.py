"""Sweeps are the orders in which a map kernel visits a part's domain. each.cl.mako prints their loops.

A sweep numbers the domain's elements in memory order, padding included, and turns such a *position* into coordinates.
The number of elements is the launch argument `count`, so the domain's outermost size is never in the source.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from primlib.cl.cores.elementwise.part import Part
from primlib.cl.cores.threads.threads import streaming
from primlib.cl.cores.threads.walk import from_digits, outside_padding
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.plan import Launch

PIECE = 4096  # the most elements of a run that a thread takes at once
PREFETCH_DISTANCE = 256  # the elements between a store and the line that is fetched for a later one
MIN_PREFETCH_WIDTH = 8  # narrower vectors would ask for each line too often


class SweepStep(NamedTuple):
    """The vector or the single element that the body of a loop works on."""

    coordinates: tuple[Index, ...]
    width: int
    shared_bounds: tuple[Bound, ...]  # these exclude a layout's padding, for all lanes at once
    bounds: tuple[Bound, ...]  # and these lane by lane


@dataclass(frozen=True)
class ElementSweep:
    """What the sweeps have in common. The C variable `item` counts vectors, and `position` counts single elements."""

    part: Part
    width: int  # of a vector
    is_threaded: ClassVar[bool] = False

    @cached_property
    def sizes(self) -> list[int]:
        """The sizes of the levels of the domain's layout, outermost first."""
        return [digit.size for digit in self.part.domain.digits]

    @property
    def count(self) -> int:
        """The number of positions."""
        return math.prod(self.part.domain.padded_dims)

    @property
    def items(self) -> int:
        """The number of things to share out."""
        raise NotImplementedError

    @property
    def summary(self) -> str:
        """A sentence for the top of the generated source."""
        raise NotImplementedError

    @property
    def _unit(self) -> str:
        return "element" if self.width == 1 else f"vector of {self.width} elements"

    @property
    def position_limit(self) -> float:
        """A number that the variable `position` stays below, and that the source may depend on."""
        return math.inf

    @property
    def position(self) -> Index:
        return var("position", self.position_limit)

    @cached_property
    def scalar(self) -> SweepStep:
        """The element at `position`."""
        return self._step(self.position, 1)

    @cached_property
    def vector(self) -> SweepStep:
        """The vector number `item`."""
        limit = self.position_limit
        item = var("item") if limit == math.inf else var("item", limit // self.width)
        return self._step(item * self.width + lanes(self.width), self.width)

    def _digits_at(self, position: Index) -> list[Index]:
        """The value of each level of the domain's layout at a position."""
        return unravel(position, self.sizes)

    def _step(self, position: Index, width: int) -> SweepStep:
        coordinates = from_digits(self.part.domain, self._digits_at(position))
        bounds = outside_padding(self.part.domain, coordinates)
        shared = tuple(bound for bound in bounds if not bound.is_by_lane)
        by_lane = tuple(bound for bound in bounds if bound.is_by_lane)
        return SweepStep(coordinates, width, shared, by_lane)


@dataclass(frozen=True)
class WorkItemSweep(ElementSweep):
    """Each work-item takes one vector. One more work-item takes the elements that are left over."""

    @property
    def items(self) -> int:
        return ceil_div(self.count, self.width)

    @property
    def has_tail(self) -> bool:
        """Whether elements are left over at some outermost size."""
        return math.prod(self.sizes[1:]) % self.width > 0

    @property
    def summary(self) -> str:
        return f"A work-item takes one {self._unit}."


@dataclass(frozen=True)
class ThreadSweep(ElementSweep):
    """Each thread of a CPU loops over an equal share of the *pieces*.

    The innermost `run_levels` of the layout form a *run*, along which the tensors advance together. The other levels
    count *rows* of one run each. A piece is a row, or up to PIECE elements of a long one.

    With `streams`, stores bypass the cache, unless the kernel runs in place: that would evict each line just read.
    """

    run_levels: int
    streams: bool = False
    is_threaded: ClassVar[bool] = True

    @property
    def is_flat(self) -> bool:
        """Whether the whole domain is one run, whose length is then `count` and not in the source."""
        return self.run_levels == len(self.sizes)

    @property
    def run(self) -> int:
        """The number of elements in a run."""
        return math.prod(self.sizes[-self.run_levels :])

    @property
    def pieces_per_row(self) -> int:
        return ceil_div(self.run, PIECE)

    @property
    def vectors_per_row(self) -> int:
        return self.run // self.width

    @property
    def takes_whole_rows(self) -> bool:
        """Whether each piece is one row, whose positions count from 0."""
        return not self.is_flat and self.pieces_per_row == 1 and not self.has_head

    @property
    def items(self) -> int:
        return self.count // self.run * self.pieces_per_row

    @property
    def has_head(self) -> bool:
        """Whether a row starts with single elements, up to the first aligned vector, as streaming stores need.

        Positions then count from the start of the domain, and otherwise from the start of the row.
        """
        return self.streams and not self.is_flat and self.run % self.width > 0

    @property
    def has_tail(self) -> bool:
        """Whether a piece may end with elements that fill no vector."""
        return self.is_flat or self.run % self.width > 0

    @property
    def row_start(self) -> Index:
        """The position of the first element of row number `row`."""
        return var("row") * self.run if self.has_head else Index()

    @property
    def position_limit(self) -> float:
        return math.inf if self.is_flat or self.has_head else self.run

    @property
    def streamed_part(self) -> Part:
        """The part, with stores that bypass the cache."""
        return replace(self.part, epilogue=streaming(self.part.epilogue))

    @property
    def summary(self) -> str:
        rows = "one run of `count` elements" if self.is_flat else f"rows of {self.run} elements"
        stores = " Stores bypass the cache." if self.streams else ""
        return f"A thread takes its share of {rows}, one {self._unit} at a time.{stores}"

    def line_to_prefetch(self, part: Part) -> Index | None:
        """The offset in the output that a vector's step asks the cache for, if the store would wait for its line."""
        if self.width < MIN_PREFETCH_WIDTH or part.output.streams or part.epilogue.reads_output:
            return None
        return part.output.at(self.vector.coordinates).at(0) + PREFETCH_DISTANCE

    def _digits_at(self, position: Index) -> list[Index]:
        of_row = unravel(var("row"), self.sizes[: -self.run_levels])
        in_run = unravel(position - self.row_start, self.sizes[-self.run_levels :])
        return of_row + in_run


def launch_sweeps(sweeps: Sequence[ElementSweep], device: Device, group: int = 256) -> Launch:
    """One kernel that goes through sweeps of one class, one after the other."""
    items = max(sweep.items for sweep in sweeps)
    if sweeps[0].is_threaded:
        group = 1
        groups = min(items, device.compute_units)
    else:
        group = min(group, device.max_group)
        groups = ceil_div(items, group)

    if len(sweeps) == 1:
        counts = {"count": sweeps[0].count}
    else:
        counts = {f"count_{number}": sweep.count for number, sweep in enumerate(sweeps)}

    tensors = {tensor.name: tensor for sweep in sweeps for tensor in sweep.part.tensors}
    part = sweeps[0].part
    return Launch(
        part.template,
        tuple(sweeps),
        tuple(tensors.values()),
        grid=(groups,),
        group=(group,),
        scalars={**counts, **part.scalars},
        in_place=bool(part.in_place),
        wide=part.wide,
    )


Items = WorkItemSweep  # SHIM: use WorkItemSweep
