"""Where the elements of a row problem lie in memory: along a few axes, each with a stride in every tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from primlib.cl.cores.rows.problem import RowProblem, RowView
from primlib.cl.index import Index, argument, unravel, var
from primlib.planning.require import require

ROW = var("row")
COLUMN = var("column")


@dataclass(frozen=True)
class RowAxis:
    size: int
    strides: Mapping[str, int] = field(default_factory=dict)  # by tensor; one that broadcasts along the axis has none
    is_varying: bool = False  # whether it comes from a varying dim, so that no source may show its size
    launch_arguments = ("size", "strides")  # see `outline`; a kernel's key has the offsets in their place

    def stride(self, name: str) -> int:
        return self.strides.get(name, 0)

    def continues(self, inner: RowAxis, names: Iterable[str]) -> bool:
        """Whether, in these tensors, one step along this axis is the same as a walk along the whole of `inner`."""
        return all(self.stride(name) == inner.stride(name) * inner.size for name in names)


@dataclass(frozen=True)
class RowLayout:
    """The `kept` axes tell rows apart, and the `reduced` axes run through a row. Both list the outermost first.

    A kernel's variable `row` runs along the last kept axis, and any others are batch axes. Its variable `column` runs
    along the last reduced axis, and any others count the segments. Batch normalization of 8 x 64 x 7 x 7 has 64 rows.
    In NCHW each is 8 segments of 49 columns. In NHWC each is one segment of 392 columns, and the layout is
    column-major.
    """

    kept: tuple[RowAxis, ...]
    reduced: tuple[RowAxis, ...]
    is_column_major: bool = False
    extra_offsets: Mapping[str, Index] = field(default_factory=dict)  # what no stride gives, in terms of ROW and COLUMN
    subrows: int = 1  # how many neighbouring rows of this layout make one row of the problem; see `with_subrows`

    @staticmethod
    def generic(problem: RowProblem, varying_dims: Collection[int]) -> RowLayout:
        """The layout for any tensors at all. It has no strides: each offset is computed from `row` and `column`.

        The source shows the sizes of all dims but the varying ones.
        """
        coordinates = _generic_coordinates(problem, varying_dims)
        offsets = {name: view.with_varying(varying_dims).at(coordinates) for name, view in problem.views.items()}
        rows = RowAxis(math.prod(problem.counts))
        return RowLayout((rows,), (RowAxis(problem.work.row_length),), extra_offsets=offsets)

    @staticmethod
    def strided(problem: RowProblem, varying_dims: Collection[int]) -> RowLayout:
        """The layout with as few axes as the tensors allow, in the memory order of the first tensor."""
        first = next(iter(problem.views))
        axes: list[tuple[RowAxis, bool]] = []
        for dim in range(len(problem.counts)):
            axes += _axes_of_dim(problem, dim, is_varying=dim in varying_dims)
        axes.sort(key=lambda entry: -entry[0].strides.get(first, math.inf))
        kept = _merged(axis for axis, is_kept in axes if is_kept)
        reduced = _merged(axis for axis, is_kept in axes if not is_kept)
        innermost_is_kept = bool(axes) and axes[-1][1]
        if innermost_is_kept and len(kept) > 1 and _can_join_as_rows(kept[-2], kept[-1]):
            return _column_major(kept[:-2], kept[-2], kept[-1], reduced)
        return RowLayout(kept, reduced, is_column_major=innermost_is_kept)

    @property
    def rows(self) -> int:
        """The number of rows at one position of the batch axes."""
        return self.kept[-1].size

    @property
    def batch(self) -> int:
        return math.prod(axis.size for axis in self.kept[:-1])

    @property
    def all_rows(self) -> int:
        return self.batch * self.rows

    @property
    def segments(self) -> int:
        """The number of segments in a row."""
        return math.prod(axis.size for axis in self.reduced[:-1])

    @property
    def columns(self) -> int:
        """The number of elements in a segment."""
        return self.reduced[-1].size

    @property
    def row_length(self) -> int:
        return self.segments * self.columns

    @property
    def vector_axis(self) -> RowAxis:
        """The innermost axis in memory, which vectors lie along."""
        return self.kept[-1] if self.is_column_major else self.reduced[-1]

    def varies_within_a_row(self, name: str) -> bool:
        """Whether a tensor has different elements for the different elements of one row."""
        if any(name in axis.strides for axis in self.reduced):
            return True
        return name in self.extra_offsets and "column" in self.extra_offsets[name].variables

    def with_row_tensors(self, names: Iterable[str], stride: int = 1) -> RowLayout:
        """This layout with further tensors, which hold one element for each row, in order and `stride` apart."""
        names = list(names)
        kept: list[RowAxis] = []
        for axis in reversed(self.kept):
            kept.insert(0, replace(axis, strides={**axis.strides, **dict.fromkeys(names, stride)}))
            stride *= axis.size
        return replace(self, kept=tuple(kept))

    def can_have_subrows(self) -> bool:
        """Whether rows have several segments, each of which ends where a segment of the next row starts."""
        return not self.is_column_major and self.segments > 1 and _can_join_as_rows(self.kept[-1], self.reduced[-1])

    def with_subrows(self) -> RowLayout:
        """The column-major layout in which each column of this one is a row of its own, called a subrow.

        Short segments fill vectors badly. The 64 rows of 8 segments of 49 columns above become 3136 subrows of 8
        elements, which fill them well. The results of each 49 subrows are then merged.
        """
        layout = _column_major(self.kept[:-1], self.kept[-1], self.reduced[-1], self.reduced[:-1])
        return replace(layout, subrows=self.columns)


def _generic_coordinates(problem: RowProblem, varying_dims: Collection[int]) -> list[Index]:
    """The coordinates of the element at `row` and `column`, both of which count in row-major order."""
    counts: list[Index | int] = list(problem.counts)
    extents: list[Index | int] = list(problem.extents)
    length: float = problem.work.row_length
    for dim in varying_dims:
        if problem.counts[dim] > 1 and problem.extents[dim] == 1:
            counts[dim] = argument(f"size{dim}", problem.counts[dim])
        elif problem.extents[dim] > 1 and problem.counts[dim] == 1:
            extents[dim] = argument(f"size{dim}", problem.extents[dim])
            length = math.inf
    coordinates = []
    for row, within, extent in zip(unravel(ROW, counts), unravel(var("column", length), extents), extents):
        if isinstance(extent, int) and extent > 1:
            within %= extent  # no change of value, but a tensor with one element for each row then loses `column`
        coordinates.append(row * extent + within)
    return coordinates


def _can_join_as_rows(outer: RowAxis, inner: RowAxis) -> bool:
    """Whether two axes continue each other in every tensor that does not broadcast along `inner`.

    Those that do are addressed by `row / inner.size`. That is cheap only if the source may show the divisor.
    """
    return not inner.is_varying and outer.continues(inner, inner.strides)


def _column_major(
    batch: tuple[RowAxis, ...], outer: RowAxis, inner: RowAxis, reduced: tuple[RowAxis, ...]
) -> RowLayout:
    """The layout whose rows run along both `outer` and `inner`, which `_can_join_as_rows` has accepted."""
    extra_offsets = {}
    for name, stride in outer.strides.items():
        if name not in inner.strides:
            step = 1 if stride == 1 else argument(f"outer_row_stride_of_{name}", stride)
            extra_offsets[name] = ROW // inner.size * step
    rows = RowAxis(outer.size * inner.size, inner.strides, outer.is_varying)
    return RowLayout((*batch, rows), reduced, is_column_major=True, extra_offsets=extra_offsets)


def _axes_of_dim(problem: RowProblem, dim: int, is_varying: bool) -> Iterator[tuple[RowAxis, bool]]:
    """The axes that a dim falls into, and whether each is kept. An axis ends where a row or a tensor's block does."""
    extent = problem.extents[dim]
    size = problem.counts[dim] * extent
    units = {1, extent, size}
    for view in problem.views.values():
        units.update(unit for unit in _block_sizes(view, dim) if unit < size)
    for unit, next_unit in itertools.pairwise(sorted(units)):
        require(
            next_unit % unit == 0,
            f"dim {dim} has size {size} and is divided into rows or layout blocks of {unit}, which do not fill "
            f"{next_unit}; use a layout without blocks, such as abx or axb",
        )
        one_step = [0] * len(problem.counts)
        one_step[dim] = unit
        strides = {name: view.at(one_step).constant for name, view in problem.views.items()}
        nonzero_strides = {name: stride for name, stride in strides.items() if stride}
        yield RowAxis(next_unit // unit, nonzero_strides, is_varying), unit >= extent


def _block_sizes(view: RowView, dim: int) -> list[int]:
    """For each level of a tensor's layout along a dim of the problem, how many coordinates one step of it spans."""
    groups = view.tensor.groups or [1] * len(view.dims)
    return [digit.unit * groups[digit.dim] for digit in view.tensor.desc.digits if view.dims[digit.dim] == dim]


def _merged(axes: Iterable[RowAxis]) -> tuple[RowAxis, ...]:
    """The axes, with neighbours made into one wherever every tensor allows it. There is always at least one."""
    merged: list[RowAxis] = []
    for axis in axes:
        if merged and merged[-1].continues(axis, {*axis.strides, *merged[-1].strides}):
            merged[-1] = RowAxis(merged[-1].size * axis.size, axis.strides, merged[-1].is_varying or axis.is_varying)
        else:
            merged.append(axis)
    return tuple(merged) or (RowAxis(1),)
