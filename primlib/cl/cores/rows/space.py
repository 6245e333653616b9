"""Where the elements of rows lie: a few axes, each with a stride in every tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from primlib.cl.cores.rows.problem import Rows, RowView
from primlib.cl.index import Index, unravel, var
from primlib.planning.require import require

COLUMN, STEP = var("column"), var("step")


@dataclass(frozen=True)
class RowAxis:
    size: int
    strides: Mapping[str, int] = field(default_factory=dict)  # by tensor, without those that broadcast

    def continues(self, inner: RowAxis, names: Iterable[str]) -> bool:
        return all(self.strides.get(name, 0) == inner.strides.get(name, 0) * inner.size for name in names)


@dataclass(frozen=True)
class Space:
    """The `kept` axes tell rows apart, and the `reduced` ones run through a row. Both list the outermost first.

    The last kept axis is that of the *columns*, and the last reduced one that of the *steps*. The steps at one
    position of the other reduced axes are a *run*.
    """

    kept: tuple[RowAxis, ...]
    reduced: tuple[RowAxis, ...]
    across: bool = False  # whether neighbours in memory are in neighbouring columns, and not in one row
    irregular: Mapping[str, Index] = field(default_factory=dict)  # offsets that no stride gives, over COLUMN and STEP
    spread: int = 1  # the neighbouring columns that make one row

    @staticmethod
    def flat(rows: Rows) -> Space:
        """For any layouts: the rows numbered as columns, and their elements as steps."""
        places = zip(unravel(COLUMN, rows.counts), unravel(var("step", rows.work.count), rows.extents), rows.extents)
        coordinates = [row * extent + element for row, element, extent in places]
        offsets = {name: view.at(coordinates) for name, view in rows.views.items()}
        return Space((RowAxis(math.prod(rows.counts)),), (RowAxis(rows.work.count),), irregular=offsets)

    @staticmethod
    def strided(rows: Rows) -> Space:
        """In the memory order of the first tensor, with as few axes as the layouts allow."""
        leader = next(iter(rows.views))
        found = [entry for dim in range(len(rows.counts)) for entry in _axes_of(rows, dim)]
        found.sort(key=lambda entry: -entry[0].strides.get(leader, math.inf))
        kept, reduced = (_merged(axis for axis, is_kept in found if is_kept == wanted) for wanted in (True, False))
        space = Space(kept, reduced, across=bool(found) and found[-1][1])
        if space.across and len(kept) > 1 and kept[-2].continues(kept[-1], kept[-1].strides):
            return _with_columns(kept[:-2], kept[-2], kept[-1], reduced)
        return space

    @property
    def rows(self) -> int:
        return math.prod(axis.size for axis in self.kept)

    @property
    def columns(self) -> int:
        return self.kept[-1].size

    @property
    def runs(self) -> int:
        return math.prod(axis.size for axis in self.reduced[:-1])

    @property
    def steps(self) -> int:
        return self.reduced[-1].size

    @property
    def inner(self) -> RowAxis:
        """The axis that vectors lie along."""
        return (self.kept if self.across else self.reduced)[-1]

    def varies_in_a_row(self, name: str) -> bool:
        return (
            any(name in axis.strides for axis in self.reduced) or "step" in self.irregular.get(name, Index()).variables
        )

    def with_row_tensors(self, names: Iterable[str], stride: int = 1) -> Space:
        """With tensors that hold the rows in order, `stride` apart."""
        names, kept = list(names), list(self.kept)
        for place, axis in reversed(list(enumerate(kept))):
            kept[place] = RowAxis(axis.size, {**axis.strides, **dict.fromkeys(names, stride)})
            stride *= axis.size
        return replace(self, kept=tuple(kept))

    def can_widen(self) -> bool:
        """Whether each column's steps lie right before the next one's, and there are runs to step through instead."""
        is_dense = self.kept[-1].continues(self.reduced[-1], self.reduced[-1].strides)
        return not self.across and self.runs > 1 and is_dense

    def widened(self) -> Space:
        """With each step as a column of its own, so that vectors cover short runs."""
        space = _with_columns(self.kept[:-1], self.kept[-1], self.reduced[-1], self.reduced[:-1])
        return replace(space, spread=self.steps)


def _with_columns(kept: tuple[RowAxis, ...], outer: RowAxis, inner: RowAxis, reduced: tuple[RowAxis, ...]) -> Space:
    """Two axes as the columns, where all that keeps them from merging is tensors that broadcast along `inner`."""
    repeated = {name: stride for name, stride in outer.strides.items() if name not in inner.strides}
    irregular = {name: COLUMN // inner.size * stride for name, stride in repeated.items()}
    return Space((*kept, RowAxis(outer.size * inner.size, inner.strides)), reduced, True, irregular)


def _axes_of(rows: Rows, dim: int) -> Iterator[tuple[RowAxis, bool]]:
    """A dim cut wherever a row or a block of a layout ends, with whether each piece is kept."""
    extent, size = rows.extents[dim], rows.counts[dim] * rows.extents[dim]
    cuts = {1, extent, size, *(cut for view in rows.views.values() for cut in _cuts(view, dim) if cut < size)}
    for unit, above in itertools.pairwise(sorted(cuts)):
        require(above % unit == 0, f"dim {dim} falls into blocks of {unit} and of {above}; needs blocks that nest")
        place = [unit * (axis == dim) for axis in range(len(rows.counts))]
        strides = {name: view.at(place).constant for name, view in rows.views.items()}
        yield RowAxis(above // unit, {name: stride for name, stride in strides.items() if stride}), unit >= extent


def _cuts(view: RowView, dim: int) -> list[int]:
    groups = view.tensor.groups or [1] * len(view.axes)
    return [digit.unit * groups[digit.dim] for digit in view.tensor.desc.digits if view.axes[digit.dim] == dim]


def _merged(axes: Iterable[RowAxis]) -> tuple[RowAxis, ...]:
    merged: list[RowAxis] = []
    for axis in axes:
        if merged and merged[-1].continues(axis, {*axis.strides, *merged[-1].strides}):
            axis = RowAxis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return tuple(merged) or (RowAxis(1),)
