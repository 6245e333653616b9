"""A team of work-items for each unit, which merges its folds in a tree. The generic kernel has teams of one."""

from __future__ import annotations

import math
from dataclasses import dataclass

from primlib.cl.cores.rows.kernel import Parts, RowKernel
from primlib.cl.cores.rows.problem import Work
from primlib.cl.cores.rows.space import COLUMN, STEP, Space
from primlib.cl.cores.threads.walk import VECTOR_BYTES
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, lanes
from primlib.cl.plan import Launch
from primlib.dtypes import DTYPES

COALESCED = 32  # neighbouring work-items that should load neighbouring vectors
GROUPS_PER_UNIT = 4  # that keep a compute unit busy
FEWEST_TERMS, MOST_TERMS = 16, 1024  # for a work-item of a split row: worth a launch, and still summed accurately


@dataclass(frozen=True)
class TeamKernel(RowKernel):
    """`column` and `step` count vectors. Neighbouring work-items lie along the inner axis."""

    group: int
    cooperates: bool

    @property
    def step_width(self) -> int:
        return self.width // self.row_width

    @property
    def column(self) -> Index:
        return COLUMN * self.row_width + lanes(self.row_width)

    @property
    def step(self) -> Index:
        return STEP * self.step_width + lanes(self.step_width)

    @property
    def alignment(self) -> int:
        return self.width

    @property
    def units(self) -> int:
        return self.space.rows // self.row_width * (self.parts.count if self.parts else 1)

    @property
    def team(self) -> int:
        """Each member has about four vectors of a run, or more."""
        steps = self.parts.steps.share if self.parts else self.space.steps
        side_by_side = min(COALESCED, self.space.columns // self.width) if self.space.across else 1
        wanted = _power_of_two(ceil_div(steps, 4 * self.step_width))
        return max(1, min(wanted, self.group // _power_of_two(side_by_side))) if self.cooperates else 1


@dataclass(frozen=True)
class Teams:
    device: Device
    cooperates: bool
    group: int = 256

    short_run = 16

    def parts(self, work: Work, space: Space) -> Parts:
        kernel = self._kernel(work, space, None)
        terms = ceil_div(space.runs * space.steps, kernel.step_width * kernel.team)
        missing = ceil_div(
            GROUPS_PER_UNIT * self.device.compute_units * kernel.group, max(1, kernel.units * kernel.team)
        )
        for_accuracy = min(ceil_div(terms, MOST_TERMS), math.isqrt(terms))
        return Parts.of(space, max(1, min(missing, terms // FEWEST_TERMS), for_accuracy), kernel.step_width)

    def launch(self, work: Work, space: Space, parts: Parts | None) -> Launch:
        kernel = self._kernel(work, space, parts)
        scalars = {"units": kernel.units, "columns": space.columns // kernel.row_width}
        scalars |= {"team": kernel.team} if self.cooperates else {}
        groups = ceil_div(kernel.units * kernel.team, kernel.group)
        return kernel.launch("cores/rows/teams.cl.mako", groups, kernel.group, scalars)

    def _kernel(self, work: Work, space: Space, parts: Parts | None) -> TeamKernel:
        sizes = [DTYPES[each.desc.dtype].size for each in work.used if each.name in space.inner.strides]
        width = math.gcd(VECTOR_BYTES // max(2, *sizes, 0), space.inner.size) if self.cooperates else 1
        shared = 8 * len(work.folds) * (width if space.across else 1)  # bytes for each work-item, at most
        limit = min(self.group, self.device.max_group, max(1, self.device.local_memory // max(1, shared)))
        return TeamKernel(work, space, parts, width, 1 << limit.bit_length() - 1, self.cooperates)


def _power_of_two(size: int) -> int:
    """The least one that reaches `size`."""
    return 1 << max(0, size - 1).bit_length()
