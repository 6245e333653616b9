"""From a primitive's description to its implementations.

Rows are done in one launch where there are enough of them. Otherwise they are split: one launch folds the parts, one
folds the parts' values in a fixed order, and one maps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.backend import Implementation
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, var
from primlib.cl.plan import Launch, Plan
from primlib.cl.rows.kernel import OWN_COUNT, Parts
from primlib.cl.rows.problem import COUNT, Fold, Rows, Work, end_of, of_part, scratch
from primlib.cl.rows.space import Axis, Space
from primlib.cl.rows.strips import Strips
from primlib.cl.rows.teams import Teams
from primlib.op import Descs, Op
from primlib.planning import require_elements, resolve_layouts

Describe = Callable[[Any, Attr, Descs], Sequence[Rows]]  # of an op; the problems run in order
Form = Strips | Teams

MANY_RUNS = 16  # below this, the values of the parts of a widened row rival the row itself


def implementations(name: str, describe: Describe) -> list[Implementation]:
    def plan(op: Op, attr: Attr, form: Form, arrange: Callable[[Rows], Space], label: str = "") -> Plan:
        descs = resolve_layouts(op, attr)
        problems = describe(op, attr, descs)
        free = max(_end_of_scratch(rows.work) for rows in problems)
        launches = (each for rows in problems for each in _with_crosswise(rows, arrange, form, free))
        return Plan(descs, tuple(launches), label)

    def gpu(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        device.require_family("gpu")
        require_elements(op)
        for group in dict.fromkeys(min(group, device.max_group) for group in (256, 128, 512)):
            yield plan(op, attr, Teams(device, True, group), Space.strided, f"group{group}")

    def cpu(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        device.require_family("cpu")
        require_elements(op)
        yield plan(op, attr, Strips(device), Space.strided)

    def ref(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        yield plan(op, attr, Teams(device, False, 64), Space.flat)

    planners = {"teams_gpu": gpu, "strips_cpu": cpu, "ref": ref}
    return [Implementation(f"cl:{name}:{kind}", planner, takes=("f64",)) for kind, planner in planners.items()]


def _with_crosswise(rows: Rows, arrange: Callable[[Rows], Space], form: Form, free: int) -> list[Launch]:
    other = rows.crosswise
    if other and isinstance(form, Strips):
        space = arrange(replace(rows, views={**rows.views, **other.views}))
        if not space.across and space.runs == 1 and form.parts(rows.work, space).count == 1:
            return _tallied(rows.work, other.work, space, form, free)
    return [
        each for problem in (other, rows) if problem for each in _launches(problem.work, arrange(problem), form, free)
    ]


def _tallied(work: Work, sums: Work, space: Space, form: Strips, free: int) -> list[Launch]:
    """Each work-item adds up its own rows' terms of `sums` as it maps them, which saves a pass over memory."""
    terms = {of_part(fold.value).text: of_part(fold.value) + fold.term for fold in sums.folds}
    work = replace(work, per_element={**work.per_element, **terms}, tallies=list(terms))
    items = ceil_div(space.rows, form.batch(work, space.rows))
    held = scratch(dict.fromkeys(terms, (items, space.steps)), sums.dtype, free)
    tensors, steps = (
        {**sums.tensors, **work.tensors, **held},
        Axis(space.steps, {**space.inner.strides, **dict.fromkeys(held, 1)}),
    )
    own = replace(space, reduced=(steps,), irregular=dict.fromkeys(held, var("item * steps")))
    second = Work(tensors, sums.count, [replace(fold, term=of_part(fold.value)) for fold in sums.folds], sums.per_row)
    down = Space((steps,), (Axis(items, dict.fromkeys(held, space.steps)),), across=True)
    return [form.launch(replace(work, tensors=tensors), own, None), form.launch(second, down, None)]


def _launches(work: Work, space: Space, form: Form, free: int) -> list[Launch]:
    """Scratch is free from that byte on."""
    widens = space.steps < form.short_run and space.runs >= MANY_RUNS and space.can_widen()
    arrange: Callable[[Space], Space] = Space.widened if widens else lambda same: same
    parts = form.parts(work, arrange(space))
    work = work if form.device.has_f64 else replace(work, wants_f64=False)
    if parts.count == 1 and not widens and not work.wants_f64:  # a kernel computes in the type of its widest tensor
        return [form.launch(work, space, None)]
    launches = []
    if work.folds:
        wide = arrange(space)
        first, second = _split(work, space.rows, wide.rows * parts.count, free)
        work = Work(second.tensors, work.count, per_element=work.per_element)
        space = space.with_row_tensors(fold.name for fold in second.folds)
        launches.append(form.launch(first, wide.with_row_tensors(first.per_row), parts))
        launches.append(form.launch(second, _of_parts(space, list(first.per_row), wide.rows, parts), None))
    return [*launches, form.launch(work, arrange(space), parts)] if work.per_element else launches


def _end_of_scratch(work: Work) -> int:
    return max((end_of(tensor) for tensor in work.tensors.values() if tensor.scratch is not None), default=0)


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
    tensors = {**work.tensors, **scratch(shapes, work.dtype, free)}
    own = [replace(fold, term=fold.term.substitute(count=OWN_COUNT)) for fold in work.folds]
    return Work(tensors, work.count, own, partial), Work(tensors, work.count, folds, {**work.per_row, **totals})


def _of_parts(space: Space, names: list[str], stride: int, parts: Parts) -> Space:
    """Rows whose elements are the values of their parts. A row that was widened has several in each part."""
    columns = stride // space.rows if space.rows else 1
    reduced = [
        Axis(parts.count, dict.fromkeys(names, stride)),
        *[Axis(columns, dict.fromkeys(names, 1))] * (columns > 1),
    ]
    return replace(space.with_row_tensors(names, columns), reduced=tuple(reduced), across=columns == 1 < space.rows)
