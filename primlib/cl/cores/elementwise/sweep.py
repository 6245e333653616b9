"""Sweeps are the orders in which a map kernel visits a part's domain. each.cl.mako prints their loops.

A sweep numbers the steps of the part's loop nest, which follows memory order, and turns such a *position* into
coordinates. The amount of work is the launch argument `count`, so the outermost size is never in the source, even if it
is fixed. Other sizes are launch arguments if they vary.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from primlib.cl.cores.elementwise.part import LOOKED_UP, Part, RemappedTensor
from primlib.cl.cores.threads.threads import streaming
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, common_factor, counter, lanes, product, unravel, value_of, var
from primlib.cl.outline import outline
from primlib.cl.plan import Launch

PIECE = 4096  # the most elements of a run that a thread takes at once
PREFETCH_DISTANCE = 256  # the elements between a store and the line that is fetched for a later one
MIN_PREFETCH_WIDTH = 8  # narrower vectors would ask for each line too often
LONG_FORMULA = 40  # the operations, constants and variables from which one vector's chain leaves a core idle
BATCH = 4  # the vectors of such a formula that are computed side by side


class SweepStep(NamedTuple):
    """The vector or the single element that the body of a loop works on."""

    coordinates: tuple[Index, ...]
    width: int
    shared_bounds: tuple[Bound, ...]  # these exclude a layout's padding, for all lanes at once
    bounds: tuple[Bound, ...]  # and these lane by lane

    def cases(self) -> list[SweepStep]:
        """The step as cases that exclude each other, so that no lane needs a test of its own.

        Along a padded dim, a vector lies wholly inside, or wholly in the padding, or is the one in which the dim ends.
        """
        if len(self.bounds) != 1:
            return [self]
        [(place, size)] = self.bounds
        start, width = place.at(0), self.width
        if not isinstance(size, int) or not place.is_contiguous(width) or not start.is_multiple_of(width):
            return [self]
        whole, rest = divmod(size, width)
        cases = []
        if whole:
            is_inside = Bound(start, whole * width)
            cases.append(self._replace(shared_bounds=(*self.shared_bounds, is_inside), bounds=()))
        if rest:
            is_last = Bound(start - whole * width, 1)
            first_lanes = Bound(lanes(width), rest)
            cases.append(self._replace(shared_bounds=(*self.shared_bounds, is_last), bounds=(first_lanes,)))
        return cases


@dataclass(frozen=True)
class ElementSweep:
    """What the sweeps have in common. The C variable `item` counts vectors, and `position` counts single elements."""

    part: Part
    width: int  # of a vector
    is_threaded: ClassVar[bool] = False
    has_rows: ClassVar[bool] = False

    @property
    def items(self) -> int:
        """The number of things to share out among work-items or threads."""
        raise NotImplementedError

    @property
    def count(self) -> int:
        """The value of the launch argument `count`."""
        raise NotImplementedError

    @property
    def summary(self) -> str:
        """A sentence for the top of the generated source."""
        raise NotImplementedError

    @property
    def position_limit(self) -> int | None:
        """A number that the variable `position` stays below, if there is one that the source may depend on."""
        return None

    @property
    def position(self) -> Index:
        return var("position", self.position_limit or math.inf)

    @cached_property
    def scalar(self) -> SweepStep:
        """The element at `position`."""
        return self._step(self.position, 1)

    @cached_property
    def vector(self) -> SweepStep:
        """The vector number `item`."""
        limit = self.position_limit
        item = var("item", limit // self.width) if limit else var("item")
        return self._step(item * self.width + lanes(self.width), self.width)

    def indices(self) -> list[Index | int]:
        """Indices that hold all the varying sizes that the sweep's code reads."""
        step = self.scalar
        indices: list[Index | int] = [*step.coordinates]
        indices += [bound.limit for bound in step.shared_bounds if isinstance(bound.limit, Index)]
        indices += [numbering.at(step.coordinates) for numbering in self.part.numberings]
        for tensor in self.part.tensors:
            if isinstance(tensor, RemappedTensor):
                indices += tensor.place
        return indices

    @property
    def _unit(self) -> str:
        return "element" if self.width == 1 else f"vector of {self.width} elements"

    def _counters_at(self, position: Index) -> list[Index]:
        """The counter of each loop of the nest at a position."""
        return unravel(position, self.part.loops.sizes)

    def _step(self, position: Index, width: int) -> SweepStep:
        coordinates = self.part.loops.coordinates(self._counters_at(position))
        bounds = self.part.loops.outside_padding(coordinates)
        shared = tuple(bound for bound in bounds if not bound.is_by_lane)
        by_lane = tuple(bound for bound in bounds if bound.is_by_lane)
        return SweepStep(coordinates, width, shared, by_lane)


@dataclass(frozen=True)
class WorkItemSweep(ElementSweep):
    """Each work-item takes one vector. One more takes the elements that are left over. `count` counts elements."""

    @property
    def count(self) -> int:
        return self.part.loops.count

    @property
    def items(self) -> int:
        return ceil_div(self.count, self.width)

    @property
    def has_tail(self) -> bool:
        """Whether elements are left over at some size."""
        return common_factor(product(self.part.loops.sizes[1:])) % self.width > 0

    @property
    def summary(self) -> str:
        return f"A work-item takes one {self._unit}."


@dataclass(frozen=True)
class SweepByRows(ElementSweep):
    """A sweep whose vectors stay inside a *run*, along which the tensors advance together.

    A run is the innermost `run_levels` of the loop nest. The other levels count *rows* of one run each, and the C
    variable `row` has the row's number.
    """

    run_levels: int
    has_rows: ClassVar[bool] = True

    @cached_property
    def run(self) -> Index | int:
        """The number of elements in a run."""
        return product(self.part.loops.sizes[-self.run_levels :])

    @property
    def rows(self) -> int:
        return value_of(product(self.part.loops.sizes[: -self.run_levels])) if self.part.loops.count else 0

    @property
    def vectors_per_row(self) -> Index | int:
        """The number of whole vectors in a run."""
        return self.run // self.width

    @property
    def has_tail(self) -> bool:
        """Whether a run may end with elements that fill no vector."""
        return common_factor(self.run) % self.width > 0

    @property
    def row_start(self) -> Index:
        """The position of the row's first element."""
        return Index()

    @cached_property
    def row_counters(self) -> dict[str, Index]:
        """C variables for the counters of the loops around the run, if it takes a division by an argument to find them.

        Otherwise there are none, because counters that stay expressions of `row` fold together in the offsets.
        """
        sizes = self.part.loops.sizes[: -self.run_levels]
        if not any(isinstance(size, Index) for size in sizes[1:]):
            return {}
        return {f"counter{level}": value for level, value in enumerate(unravel(var("row"), sizes))}

    def indices(self) -> list[Index | int]:
        return [*super().indices(), *self.row_counters.values()]

    def _counters_at(self, position: Index) -> list[Index]:
        sizes = self.part.loops.sizes
        if self.row_counters:
            of_row = [counter(name, size) for name, size in zip(self.row_counters, sizes)]
        else:
            of_row = unravel(var("row"), sizes[: -self.run_levels])
        return of_row + unravel(position - self.row_start, sizes[-self.run_levels :])


@dataclass(frozen=True)
class WorkItemRowSweep(SweepByRows):
    """Each work-item takes one vector of a row, or the row's tail. `count` counts the work-items.

    It serves rows of a varying length, where a vector of a `WorkItemSweep` might cross from one row into the next.
    """

    @property
    def items_per_row(self) -> Index | int:
        return ceil_div(self.run, self.width)

    @property
    def items(self) -> int:
        return self.rows * value_of(self.items_per_row)

    @property
    def count(self) -> int:
        return self.items

    @property
    def summary(self) -> str:
        return f"A work-item takes one {self._unit} from a row of {self.run}, or the row's tail."

    def indices(self) -> list[Index | int]:
        return [*super().indices(), self.run]


@dataclass(frozen=True)
class ThreadSweep(SweepByRows):
    """Each thread of a CPU loops over an equal share of the *pieces*: rows, or up to PIECE elements of a long row.

    `count` counts the pieces, or the elements if the sweep `is_flat`. With `streams`, stores bypass the cache, unless
    the kernel runs in place: that would evict each line just read.
    They also do not below a `count` of `streams_from`.
    """

    streams: bool = False
    streams_from: int = 0
    is_threaded: ClassVar[bool] = True

    @property
    def is_flat(self) -> bool:
        """Whether the whole domain is one run, whose length is then `count` and not in the source."""
        return self.run_levels == len(self.part.loops.levels)

    @property
    def pieces_per_row(self) -> Index | int:
        return ceil_div(self.run, PIECE)

    @property
    def items(self) -> int:
        return self.rows * value_of(self.pieces_per_row)

    @property
    def count(self) -> int:
        return self.part.loops.count if self.is_flat else self.items

    @property
    def takes_whole_rows(self) -> bool:
        """Whether each piece is one row, whose positions count from 0."""
        return not self.is_flat and self.pieces_per_row == 1 and not self.has_head

    @property
    def has_head(self) -> bool:
        """Whether a row starts with single elements, up to the first aligned vector, as streaming stores need.

        Positions then count from the start of the domain, and otherwise from the start of the row.
        """
        return self.streams and not self.is_flat and super().has_tail

    @property
    def has_tail(self) -> bool:
        return self.is_flat or super().has_tail

    @property
    def row_start(self) -> Index:
        return var("row") * self.run if self.has_head else Index()

    @property
    def position_limit(self) -> int | None:
        if self.is_flat or self.has_head or isinstance(self.run, Index):
            return None
        return self.run

    @property
    def reasons_not_to_stream(self) -> str:
        """The C condition under which a kernel that `streams` stores through the cache after all, if there is any."""
        reasons = [f"count < {self.streams_from}"] if self.streams_from else []
        if self.part.may_be_in_place:
            reasons.append(f"(size_t){self.part.in_place} == (size_t){self.part.output.name}")
        return " || ".join(reasons)

    @property
    def streamed_part(self) -> Part:
        """The part, with stores that bypass the cache."""
        return replace(self.part, epilogue=streaming(self.part.epilogue))

    @property
    def summary(self) -> str:
        rows = "one run of `count` elements" if self.is_flat else f"rows of {self.run} elements"
        stores = " Stores bypass the cache." if self.streams else ""
        return f"A thread takes its share of {rows}, one {self._unit} at a time.{stores}"

    def indices(self) -> list[Index | int]:
        return super().indices() if self.is_flat else [*super().indices(), self.run]

    @cached_property
    def batch(self) -> list[list[Index]]:
        """The coordinates of the vectors from `item` on that are computed side by side, if the formula is long."""
        part, step = self.part, self.vector
        is_plain_formula = part.template == Part.template and part.indices is None and part.value is None
        is_one_run = self.is_flat and not (step.bounds or step.shared_bounds)
        is_long = len(part.epilogue.formula.nodes()) >= LONG_FORMULA
        has_16_bit_output = part.output.desc.dtype in ("f16", "bf16")  # its rounding makes the chain longer still
        if not (is_plain_formula and is_one_run and is_long and has_16_bit_output):
            return []
        items = [var("item") + number for number in range(BATCH)]
        return [[coordinate.substitute(item=item) for coordinate in step.coordinates] for item in items]

    def line_to_prefetch(self, part: Part) -> Index | None:
        """The offset in the output that a vector's step asks the cache for, if the store would wait for its line."""
        if self.width < MIN_PREFETCH_WIDTH or part.output.streams or part.epilogue.reads_output:
            return None
        offset = part.output.at(self.vector.coordinates).at(0)
        return None if offset.variables & LOOKED_UP.variables else offset + PREFETCH_DISTANCE


def launch_sweeps(sweeps: Sequence[ElementSweep], device: Device, group: int = 256) -> Launch:
    """One kernel that goes through the sweeps one after the other. They are all for threads, or all for work-items."""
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
        indices=[index for sweep in sweeps for index in sweep.indices()],
        source_key=_source_key(sweeps),
    )


def _source_key(sweeps: Sequence[ElementSweep]) -> Hashable:
    """What lets varying sizes, or a long concat's kernels, share a rendering. Strides decide which loops merge."""
    if len(sweeps) == 1 and not any(sweep.part.domain.varying for sweep in sweeps):
        return None
    return outline([(sweep, sweep.part.loops.levels) for sweep in sweeps])
