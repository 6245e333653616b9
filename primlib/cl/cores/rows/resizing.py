"""The formulas of a row kernel's launch, by which a new number of rows needs no planning."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from primlib.cl.cores.rows.problem import RowProblem
from primlib.cl.cores.rows.strip_kernels import RowMajorKernel
from primlib.cl.cores.rows.teams import TeamKernel
from primlib.cl.formulas import NoFormula, launch_formulas, or_none, symbolic_dims, whole_parts
from primlib.cl.plan import Launch
from primlib.op import Op
from primlib.runtime.plan import LaunchFormulas


@or_none
def row_formulas(op: Op, problems: Sequence[RowProblem], launches: Sequence[Launch]) -> Iterator[LaunchFormulas]:
    """The formulas of a single launch over evenly spaced rows of a fixed length, as a layer normalization has."""
    first = next(iter(op.descs.values()))
    if not first.varying or len(problems) > 1 or len(launches) > 1:
        raise NoFormula
    [problem], [launch] = problems, launches
    kernel = launch.plan
    if type(kernel) not in (RowMajorKernel, TeamKernel) or kernel.split or len(problem.counts) != first.ndim:
        raise NoFormula
    layout = kernel.layout
    if layout.is_column_major or layout.extra_offsets or len(layout.kept) > 1 or len(layout.reduced) > 1:
        raise NoFormula
    if (
        any(problem.extents[dim] > 1 for dim in first.varying)
        or max(layout.vector_axis.strides.values(), default=0) > 1
    ):
        raise NoFormula

    rows = math.prod(size // extent for size, extent in zip(symbolic_dims(first), problem.extents))
    scalars = {**launch.scalars, "tasks": rows, "rows": rows}
    if isinstance(kernel, TeamKernel):
        yield launch_formulas(launch, scalars, [whole_parts(rows * kernel.team_size, kernel.group)])
    else:
        yield launch_formulas(launch, {**scalars, "tasks_per_thread": whole_parts(rows, launch.grid[0])})
