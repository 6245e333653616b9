"""From row problems to launches. A problem is one launch, unless its rows are split or it has column sums.

Split rows take up to three launches: the first folds each part, the second merges the parts' results in a fixed order,
and the third maps the elements. The results of the first two wait in scratch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from primlib.cl.cores.rows.kernel import PART_LENGTH
from primlib.cl.cores.rows.layout import RowAxis, RowLayout
from primlib.cl.cores.rows.partition import RowSplit
from primlib.cl.cores.rows.problem import ROW_LENGTH, RowProblem, RowWork, of_part
from primlib.cl.cores.rows.strips import StripPlanner
from primlib.cl.cores.rows.teams import TeamPlanner
from primlib.cl.index import argument, ceil_div, var
from primlib.cl.plan import Launch, in_scratch

RowPlanner = StripPlanner | TeamPlanner

SHORTEST_SUBROW = 16  # the results of shorter subrows would take nearly as much memory as their elements


def plan_launches(
    problems: Sequence[RowProblem], layout_of: Callable[[RowProblem], RowLayout], planner: RowPlanner
) -> list[Launch]:
    """The launches of the problems, in order. What they need of scratch lies after the problems' own tensors."""
    free_scratch = max(tensor.scratch_end for problem in problems for tensor in problem.work.tensors.values())
    launches = []
    for problem in problems:
        sums = problem.column_sums
        if sums and isinstance(planner, StripPlanner):
            layout = layout_of(replace(problem, views={**problem.views, **sums.views}))
            if planner.can_keep_partial_sums(problem.work, layout):
                launches += _with_partial_sums(problem.work, sums.work, layout, planner, free_scratch)
                continue
        if sums:
            launches += _whole_or_split(sums.work, layout_of(sums), planner, free_scratch)
        launches += _whole_or_split(problem.work, layout_of(problem), planner, free_scratch)
    return launches


def _with_partial_sums(
    work: RowWork, sums: RowWork, layout: RowLayout, planner: StripPlanner, free_scratch: int
) -> list[Launch]:
    """Two launches that do `work` and the column `sums` in one pass over memory.

    As a thread maps its rows, it adds their terms to its own row of partial sums. The second launch adds those up.
    """
    updates = {of_part(fold.result).text: of_part(fold.result) + fold.term for fold in sums.folds}
    mapping = replace(work, per_element={**work.per_element, **updates}, partial_sums=list(updates))
    threads = ceil_div(layout.all_rows, planner.tasks_per_thread(mapping, layout.all_rows))
    partial_sums = in_scratch(dict.fromkeys(updates, (threads, layout.columns)), sums.dtype, free_scratch)
    tensors = {**sums.tensors, **work.tensors, **partial_sums}

    column_axis = RowAxis(layout.columns, {**layout.vector_axis.strides, **dict.fromkeys(partial_sums, 1)})
    own_row = var("thread") * argument("columns", layout.columns)
    mapping_layout = replace(layout, reduced=(column_axis,), extra_offsets=dict.fromkeys(partial_sums, own_row))

    adding = RowWork(tensors, sums.row_length, [fold.over_parts() for fold in sums.folds], sums.per_row)
    thread_axis = RowAxis(threads, dict.fromkeys(partial_sums, layout.columns))
    adding_layout = RowLayout(kept=(column_axis,), reduced=(thread_axis,), is_column_major=True)
    return [planner.launch(replace(mapping, tensors=tensors), mapping_layout), planner.launch(adding, adding_layout)]


def _whole_or_split(work: RowWork, layout: RowLayout, planner: RowPlanner, free_scratch: int) -> list[Launch]:
    """One launch if the planner takes the rows whole, and otherwise the launches of a split."""
    has_short_segments = layout.columns < planner.short_segment and layout.segments >= SHORTEST_SUBROW
    has_subrows = has_short_segments and layout.can_have_subrows()
    task_layout = layout.with_subrows() if has_subrows else layout
    if has_subrows and isinstance(planner, StripPlanner) and planner.can_merge_subrows(work, task_layout):
        return [planner.launch(work, task_layout)]

    split = planner.split(work, task_layout)
    if not planner.device.has_f64:
        work = replace(work, wants_f64=False)
    # A kernel computes in the type of its widest tensor, so it takes the scratch of a split to make that f64.
    if split.parts == 1 and not has_subrows and not work.wants_f64:
        return [planner.launch(work, layout)]
    if not work.folds:
        return [planner.launch(work, task_layout, split)]

    folding, merging = _split_work(work, layout.all_rows, task_layout.all_rows * split.parts, free_scratch)
    layout = layout.with_row_tensors(fold.name for fold in work.folds)
    launches = [
        planner.launch(folding, task_layout.with_row_tensors(folding.per_row), split),
        planner.launch(merging, _layout_of_parts(layout, list(folding.per_row), task_layout, split)),
    ]
    if work.per_element:
        mapping = RowWork(merging.tensors, work.row_length, per_element=work.per_element, labels=work.labels)
        launches.append(planner.launch(mapping, layout.with_subrows() if has_subrows else layout, split))
    return launches


def _split_work(work: RowWork, all_rows: int, all_parts: int, free_scratch: int) -> tuple[RowWork, RowWork]:
    """The work that folds each part, and the work that merges the parts. That keeps its results if a map follows."""
    merging_folds = [fold.over_parts() for fold in work.folds]
    part_results = {of_part(fold.result).text: fold.result for fold in work.folds}
    if any(of_part(ROW_LENGTH).text in fold.term.variables() for fold in merging_folds):
        part_results[of_part(ROW_LENGTH).text] = PART_LENGTH
    row_results = {fold.name: fold.result for fold in work.folds} if work.per_element else {}
    shapes = dict.fromkeys(part_results, (all_parts,)) | dict.fromkeys(row_results, (all_rows,))
    tensors = {**work.tensors, **in_scratch(shapes, work.dtype, free_scratch)}

    part_folds = [replace(fold, term=fold.term.substitute(row_length=PART_LENGTH)) for fold in work.folds]
    folding = RowWork(tensors, work.row_length, part_folds, part_results, labels=work.labels)
    merging = RowWork(tensors, work.row_length, merging_folds, {**work.per_row, **row_results}, labels=work.labels)
    return folding, merging


def _layout_of_parts(layout: RowLayout, names: list[str], task_layout: RowLayout, split: RowSplit) -> RowLayout:
    """The layout in which a row's elements are its parts' results, which lie in the tensors `names`.

    Those tensors are ordered by part, then by row, and then by subrow if `task_layout` has subrows.
    """
    layout = layout.with_row_tensors(names, task_layout.subrows)
    part_axis = RowAxis(split.parts, dict.fromkeys(names, task_layout.all_rows))
    if task_layout.subrows > 1:
        subrow_axis = RowAxis(task_layout.subrows, dict.fromkeys(names, 1))
        return replace(layout, reduced=(part_axis, subrow_axis))
    return replace(layout, reduced=(part_axis,), is_column_major=layout.all_rows > 1)
