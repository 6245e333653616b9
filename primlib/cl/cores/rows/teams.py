"""The rows core on a GPU: a team of work-items shares each task, and merges its members' results.

Members that are neighbours merge by swapping values in their sub-group, and others through local memory. If a row is
short enough, each member keeps its part in registers, so that all the passes read the row from memory only once.

The generic kernel is the same template with teams of one, and no vectors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.codegen.emitter import Emitter
from primlib.cl.cores.rows.kernel import RowKernel
from primlib.cl.cores.rows.layout import COLUMN, ROW, RowLayout
from primlib.cl.cores.rows.partition import RowSplit
from primlib.cl.cores.rows.problem import Fold, RowWork
from primlib.cl.cores.sub_group import SubGroup
from primlib.cl.cores.threads.walk import VECTOR_BYTES
from primlib.cl.device import Device
from primlib.cl.index import Index, argument, ceil_div, lanes, power_of_two_from, power_of_two_within
from primlib.cl.plan import Launch
from primlib.dtypes import DTYPES

COALESCED = 32  # how many neighbouring work-items should load neighbouring vectors
VECTORS_PER_MEMBER = 4  # a team grows until each member has about this many vectors of a segment
GROUPS_PER_COMPUTE_UNIT = 4  # enough work-groups to keep a compute unit busy
FEWEST_TERMS = 16  # a split that leaves each work-item fewer terms than this is not worth its extra launch
MOST_TERMS = 1024  # a work-item that adds more terms than this loses accuracy
MOST_SLOTS = 16  # the vectors of one tensor that a member keeps; each has its own copy of the code
MOST_KEPT_VALUES = 64  # of all tensors together


@dataclass(frozen=True)
class TeamKernel(RowKernel):
    """The plan of teams.cl.mako. A task is one vector of rows, and the variables `row` and `column` count vectors."""

    group: int  # work-items
    cooperates: bool  # whether a team may have more than one member
    sub_group: SubGroup | None = None  # in which members merge their results
    slots: int = 0  # how many vectors of each of `kept_inputs` a member has room for in its registers

    @cached_property
    def kept_inputs(self) -> list[str]:
        """The inputs that the folds read along the row, and that a later pass or the map reads again."""
        folds = self.work.folds
        later = [*(fold.term for fold in folds[1:] if self._uses_a_fold(fold)), *self.work.per_element.values()]
        read_later = {name for formula in later for name in formula.variables()}
        read_first = dict.fromkeys(name for fold in folds for name in fold.term.variables())
        is_in_row = self.layout.varies_within_a_row
        return [name for name in read_first if name in read_later and name in self.work.tensors and is_in_row(name)]

    def _uses_a_fold(self, fold: Fold) -> bool:
        return any(other.name in fold.term.variables() for other in self.work.folds)

    @property
    def saved_term(self) -> str | None:
        return "saved_terms[slot]" if self.slots else None

    def load(self, io: Emitter, name: str) -> str:
        """The C expression that loads the current vector of an input."""
        return io.load(self.work.tensors[name], self.offsets[name], self.width)

    def _operand(self, io: Emitter, name: str, width: int) -> str:
        return f"kept_{name}[slot]" if self.slots and name in self.kept_inputs else super()._operand(io, name, width)

    @property
    def row(self) -> Index:
        return ROW * self.row_lanes + lanes(self.row_lanes)

    @property
    def column(self) -> Index:
        return COLUMN * self.column_lanes + lanes(self.column_lanes)

    @property
    def row_digit(self) -> tuple[str, Index]:
        return "row", argument("rows", self.layout.rows // self.row_lanes)

    @property
    def alignment(self) -> int:
        return self.width

    @property
    def tasks(self) -> int:
        parts = self.split.parts if self.split else 1
        return self.layout.all_rows // self.row_lanes * parts

    @property
    def team_size(self) -> int:
        """A power of two. In a column-major layout, a work-group must hold enough teams for their loads to coalesce."""
        if not self.cooperates:
            return 1
        columns = self.split.columns.chunk_size if self.split else self.layout.columns
        wanted = power_of_two_from(ceil_div(columns, VECTORS_PER_MEMBER * self.column_lanes))
        fewest_teams = min(COALESCED, self.layout.rows // self.width) if self.layout.is_column_major else 1
        return max(1, min(wanted, self.group // power_of_two_from(fewest_teams)))


@dataclass(frozen=True)
class TeamPlanner:
    """Chooses the vectors, the teams and the split for a GPU, or for the generic kernel."""

    device: Device
    largest_group: int
    cooperates: bool
    sub_group: SubGroup | None = None  # the device's, if it has passed its self-check
    keeps_rows: bool = False  # whether rows that fit stay in registers

    short_segment = 16  # segments with fewer columns than this are taken as subrows

    def split(self, work: RowWork, layout: RowLayout) -> RowSplit:
        """The split into enough parts to fill the device and to keep sums accurate. Often that is one part."""
        unsplit = self._kernel(work, layout, None)
        terms_per_member = ceil_div(layout.row_length, unsplit.column_lanes * unsplit.team_size)
        wanted_items = GROUPS_PER_COMPUTE_UNIT * self.device.compute_units * unsplit.group
        to_fill_device = ceil_div(wanted_items, max(1, unsplit.tasks * unsplit.team_size))
        for_speed = min(to_fill_device, terms_per_member // FEWEST_TERMS)
        # Past the square root, the sum over the parts would be the longer and less accurate of the two.
        for_accuracy = min(ceil_div(terms_per_member, MOST_TERMS), math.isqrt(terms_per_member))
        return RowSplit.of(layout, max(1, for_speed, for_accuracy), unsplit.column_lanes)

    def launch(self, work: RowWork, layout: RowLayout, split: RowSplit | None = None) -> Launch:
        kernel = self._kernel(work, layout, split)
        _, rows = kernel.row_digit
        sizes = [argument("tasks", kernel.tasks), rows]
        if self.cooperates:
            sizes.append(argument("team_size", kernel.team_size))
        groups = ceil_div(kernel.tasks * kernel.team_size, kernel.group)
        return kernel.launch("cores/rows/teams.cl.mako", groups, kernel.group, sizes)

    def _kernel(self, work: RowWork, layout: RowLayout, split: RowSplit | None) -> TeamKernel:
        width = _vector_width(work, layout) if self.cooperates else 1
        row_lanes = width if layout.is_column_major else 1
        local_bytes_per_item = max(1, len(work.folds) * row_lanes * DTYPES["f64"].size)
        items_that_fit = max(1, self.device.local_memory // local_bytes_per_item)
        limit = min(self.largest_group, self.device.max_group, items_that_fit)
        group = power_of_two_within(limit)
        kernel = TeamKernel(work, layout, split, width, group, self.cooperates)
        members_are_neighbours = not layout.is_column_major
        if self.sub_group and group >= self.sub_group.size and members_are_neighbours and work.dtype == "f32":
            kernel = replace(kernel, sub_group=self.sub_group) if work.folds else kernel
        return replace(kernel, slots=_slots(kernel)) if self.keeps_rows else kernel


def _slots(kernel: TeamKernel) -> int:
    """The vectors that each member must keep to hold its part of a row, or 0 if it cannot or need not hold it.

    The number shows in the source. So it is a power of two, and rows whose length varies are not kept.
    """
    layout = kernel.layout
    if kernel.split or kernel.segment_axes or layout.reduced[-1].is_varying or not kernel.kept_inputs:
        return 0
    vectors = ceil_div(layout.columns, kernel.column_lanes * kernel.team_size)
    slots = max(VECTORS_PER_MEMBER, power_of_two_from(vectors))
    registers = slots * kernel.width * len(kernel.kept_inputs) * DTYPES[kernel.work.dtype].size // DTYPES["f32"].size
    return slots if slots <= MOST_SLOTS and registers <= MOST_KEPT_VALUES else 0


def _vector_width(work: RowWork, layout: RowLayout) -> int:
    """The widest vector, of at most 8 elements, that divides the vector axis and is one access in every tensor."""
    axis = layout.vector_axis
    element_sizes = [DTYPES[tensor.desc.dtype].size for tensor in work.used_tensors if axis.stride(tensor.name)]
    return math.gcd(VECTOR_BYTES // max([2, *element_sizes]), axis.size)
