"""The orders in which a map kernel visits a domain. each.cl.mako spells them out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.cl.cores.elementwise.part import Part
from primlib.cl.cores.threads.threads import streaming
from primlib.cl.cores.threads.walk import from_digits, outside_padding
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.plan import Launch
from primlib.layout import MemoryDesc

PIECE = 4096  # elements of a run that a thread takes at once
AHEAD = 256  # elements between a store and the line that is fetched for a later one


class SweepStep(NamedTuple):
    """One vector or element. `bounds` exclude a layout's padding."""

    coordinates: tuple[Index, ...]
    width: int
    bounds: tuple[Bound, ...]

    @staticmethod
    def of(domain: MemoryDesc, values: Sequence[Index], width: int) -> SweepStep:
        """From a value for each of the domain's digits."""
        coordinates = from_digits(domain, values)
        return SweepStep(coordinates, width, outside_padding(domain, coordinates))

    def split(self) -> tuple[list[Bound], SweepStep]:
        """The bounds that all lanes share, and the step with the others."""
        varying = tuple(bound for bound in self.bounds if bound.is_by_lane)
        return [bound for bound in self.bounds if bound not in varying], self._replace(bounds=varying)


@dataclass(frozen=True)
class ElementSweep:
    part: Part
    width: int

    @property
    def sizes(self) -> list[int]:
        return [digit.size for digit in self.part.domain.digits]

    @property
    def count(self) -> int:
        """The elements, padding included. It is the only launch argument, so the leading size is not in the source."""
        return math.prod(self.part.domain.padded_dims)

    def at(self, position: Index, width: int = 1) -> SweepStep:
        return SweepStep.of(self.part.domain, unravel(position, self.sizes), width)

    @property
    def limit(self) -> int | None:
        """Of the positions, if the source may know it."""
        return None

    @property
    def position(self) -> Index:
        return var("position", self.limit or math.inf)

    @property
    def vector(self) -> SweepStep:
        item = var("item", self.limit // self.width) if self.limit else var("item")
        return self.at(item * self.width + lanes(self.width), self.width)

    @property
    def scalar(self) -> SweepStep:
        return self.at(self.position)

    @property
    def items(self) -> int:
        raise NotImplementedError


@dataclass(frozen=True)
class Items(ElementSweep):
    """One work-item for each vector. The last takes the elements that are left over."""

    @property
    def items(self) -> int:
        return ceil_div(self.count, self.width)

    @property
    def has_tail(self) -> bool:
        return math.prod(self.sizes[1:]) % self.width > 0


@dataclass(frozen=True)
class Runs(ElementSweep):
    """A CPU thread's loop over rows, each a run of the `inner` innermost digits, and cut into pieces if it is long.

    With `streams`, stores bypass the cache unless the kernel runs in place, which would evict each line just read.
    """

    inner: int
    streams: bool = False

    @property
    def is_flat(self) -> bool:
        return self.inner == len(self.sizes)

    @property
    def run(self) -> int:
        return math.prod(self.sizes[-self.inner :])

    @property
    def skewed(self) -> bool:
        """Whether positions count from the start of the domain and not of the row, which keeps vectors aligned."""
        return self.streams and not self.is_flat and self.run % self.width > 0

    @property
    def streamed(self) -> Part:
        return replace(self.part, epilogue=streaming(self.part.epilogue))

    @property
    def pieces(self) -> int:
        return ceil_div(self.run, PIECE)

    @property
    def items(self) -> int:
        return self.count // self.run * self.pieces

    @property
    def has_tail(self) -> bool:
        return self.is_flat or self.run % self.width > 0

    @property
    def limit(self) -> int | None:
        return None if self.is_flat or self.skewed else self.run

    @property
    def start(self) -> Index:
        """The position of the row's first element."""
        return var("row") * self.run * self.skewed

    def at(self, position: Index, width: int = 1) -> SweepStep:
        outer, inner = self.sizes[: -self.inner], self.sizes[-self.inner :]
        return SweepStep.of(self.part.domain, unravel(var("row"), outer) + unravel(position - self.start, inner), width)


def launch_sweeps(sweeps: Sequence[ElementSweep], device: Device, group: int = 256) -> Launch:
    """One kernel that goes through sweeps of one kind, one after the other."""
    part, items, group = sweeps[0].part, max(sweep.items for sweep in sweeps), min(group, device.max_group)
    is_runs = isinstance(sweeps[0], Runs)
    tensors = {tensor.name: tensor for sweep in sweeps for tensor in sweep.part.tensors}
    counts = {f"count_{i}" if len(sweeps) > 1 else "count": sweep.count for i, sweep in enumerate(sweeps)}
    sizes = ((min(items, device.compute_units),), (1,)) if is_runs else ((ceil_div(items, group),), (group,))
    scalars, in_place = {**counts, **part.scalars}, bool(part.in_place)
    return Launch(part.template, tuple(sweeps), tuple(tensors.values()), *sizes, scalars, in_place, wide=part.wide)
