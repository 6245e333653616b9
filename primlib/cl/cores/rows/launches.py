"""The launches of a problem: one where there are enough rows, and else a split.

Of a split, one launch folds the parts of the rows, one folds the parts' values in a fixed order, and one maps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from primlib.cl.cores.rows.kernel import OWN_COUNT, Parts
from primlib.cl.cores.rows.problem import COUNT, Fold, Rows, Work, of_part
from primlib.cl.cores.rows.space import RowAxis, Space
from primlib.cl.cores.rows.strips import Strips
from primlib.cl.cores.rows.teams import Teams
from primlib.cl.index import ceil_div, var
from primlib.cl.plan import Launch, in_scratch

Form = Strips | Teams

MANY_RUNS = 16  # below this, the values of the parts of a widened row rival the row itself


def launches(problems: Sequence[Rows], arrange: Callable[[Rows], Space], form: Form) -> Iterator[Launch]:
    free = max(tensor.scratch_end for rows in problems for tensor in rows.work.tensors.values())
    for rows in problems:
        if rows.crosswise and isinstance(form, Strips):
            space = arrange(replace(rows, views={**rows.views, **rows.crosswise.views}))
            if not space.across and space.runs == 1 and form.parts(rows.work, space).count == 1:
                yield from _tallied(rows.work, rows.crosswise.work, space, form, free)
                continue
        for problem in filter(None, (rows.crosswise, rows)):
            yield from _whole_or_split(problem.work, arrange(problem), form, free)


def _tallied(work: Work, sums: Work, space: Space, form: Strips, free: int) -> list[Launch]:
    """Each work-item adds up its own rows' terms of `sums` as it maps them, which saves a pass over memory."""
    terms = {of_part(fold.value).text: of_part(fold.value) + fold.term for fold in sums.folds}
    work = replace(work, per_element={**work.per_element, **terms}, tallies=list(terms))
    items = ceil_div(space.rows, form.batch(work, space.rows))
    held = in_scratch(dict.fromkeys(terms, (items, space.steps)), sums.dtype, free)
    tensors = {**sums.tensors, **work.tensors, **held}
    steps = RowAxis(space.steps, {**space.inner.strides, **dict.fromkeys(held, 1)})
    own = replace(space, reduced=(steps,), irregular=dict.fromkeys(held, var("item * steps")))
    second = Work(tensors, sums.count, [replace(fold, term=of_part(fold.value)) for fold in sums.folds], sums.per_row)
    down = Space((steps,), (RowAxis(items, dict.fromkeys(held, space.steps)),), across=True)
    return [form.launch(replace(work, tensors=tensors), own, None), form.launch(second, down, None)]


def _whole_or_split(work: Work, space: Space, form: Form, free: int) -> list[Launch]:
    """Scratch is free from that byte on."""
    widens = space.steps < form.short_run and space.runs >= MANY_RUNS and space.can_widen()
    wide = space.widened() if widens else space
    if widens and isinstance(form, Strips) and form.takes_whole(work, wide):
        return [form.launch(work, wide, None)]
    parts = form.parts(work, wide)
    work = work if form.device.has_f64 else replace(work, wants_f64=False)
    if parts.count == 1 and not widens and not work.wants_f64:  # a kernel computes in the type of its widest tensor
        return [form.launch(work, space, None)]
    if not work.folds:
        return [form.launch(work, wide, parts)]
    first, second = _split(work, space.rows, wide.rows * parts.count, free)
    space = space.with_row_tensors(fold.name for fold in second.folds)
    folding = [
        form.launch(first, wide.with_row_tensors(first.per_row), parts),
        form.launch(second, _of_parts(space, list(first.per_row), wide, parts), None),
    ]
    third = Work(second.tensors, work.count, per_element=work.per_element)
    return [*folding, form.launch(third, space.widened() if widens else space, parts)] if work.per_element else folding


def _split(work: Work, rows: int, parts: int, free: int) -> tuple[Work, Work]:
    """The work on the parts, and that on their values. The latter keeps the folds' values if a map follows."""
    folds = [
        Fold(fold.name, fold.kind, of_part(fold.value) if fold.regrouped is None else fold.regrouped)
        for fold in work.folds
    ]
    partial = {of_part(fold.value).text: fold.value for fold in folds}
    if any(of_part(COUNT).text in fold.term.variables() for fold in folds):
        partial[of_part(COUNT).text] = OWN_COUNT
    totals = {fold.name: fold.value for fold in folds if work.per_element}
    shapes = dict.fromkeys(partial, (parts,)) | dict.fromkeys(totals, (rows,))
    tensors = {**work.tensors, **in_scratch(shapes, work.dtype, free)}
    own = [replace(fold, term=fold.term.substitute(count=OWN_COUNT)) for fold in work.folds]
    return Work(tensors, work.count, own, partial), Work(tensors, work.count, folds, {**work.per_row, **totals})


def _of_parts(space: Space, names: list[str], wide: Space, parts: Parts) -> Space:
    """Rows whose elements are the values of their parts. A row that was widened has several in each part."""
    space = space.with_row_tensors(names, wide.spread)
    each_part = RowAxis(parts.count, dict.fromkeys(names, wide.rows))
    if wide.spread > 1:
        return replace(space, reduced=(each_part, RowAxis(wide.spread, dict.fromkeys(names, 1))))
    return replace(space, reduced=(each_part,), across=space.rows > 1)
