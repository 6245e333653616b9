"""Rounds a row problem up to the whole blocks of a padded layout, so that its axes nest and its vectors are whole.

In aBx16b, 24 channels lie in two blocks of 16. The rounded problem has 32 channels, and its formulas read PLACE, which
is each element's channel. From channel 24 on, a fold's term is its identity and an output is 0, so the kernel also
writes the zeros of the padding. A tensor without room for those channels, such as a norm's scale, is a `ShortTensor`.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

from primlib.cl.cores.rows.problem import PLACE, ROW_LENGTH, RowProblem, RowView
from primlib.cl.plan import Tensor
from primlib.expr import Expr, where
from primlib.layout import MemoryDesc
from primlib.primitives.axis import with_size

MAX_SIZE = 2**24  # a float holds each place exactly


@dataclass(frozen=True)
class ShortTensor(Tensor):
    """A tensor that must not be accessed where PLACE is `limit` or more."""

    limit: int = 0


def in_whole_blocks(problem: RowProblem) -> RowProblem:
    """The rounded problem. One that has no padding, or that cannot be rounded, is returned as it is."""
    sizes = [count * extent for count, extent in zip(problem.counts, problem.extents)]
    rooms = [{name: _room(view, dim) for name, view in problem.views.items()} for dim in range(len(sizes))]
    padded_dims = [dim for dim, size in enumerate(sizes) if max(rooms[dim].values()) > size > 1]
    if len(padded_dims) != 1 or not _can_round(problem, padded_dims[0]):
        return problem
    [dim] = padded_dims
    size, rounded = sizes[dim], max(rooms[dim].values())
    is_reduced = problem.counts[dim] == 1
    work = problem.work

    tensors = dict(work.tensors)
    for name, room in rooms[dim].items():
        if 1 < room < rounded:
            own = {each.name: getattr(tensors[name], each.name) for each in fields(Tensor)}
            tensors[name] = ShortTensor(**own, limit=size)
        elif room == rounded and tensors[name].writes:
            tensors[name] = replace(tensors[name], fills_padding=_pads_one_dim(tensors[name].desc))

    def masked(formula: Expr, otherwise: float) -> Expr:
        return where(size > PLACE, formula, otherwise)

    work = replace(work, tensors=tensors, per_element={name: masked(own, 0) for name, own in work.per_element.items()})
    if is_reduced:
        work = replace(work, folds=[replace(fold, term=masked(fold.term, fold.identity)) for fold in work.folds])
        problem = replace(problem, extents=with_size(problem.extents, dim, rounded))
    else:
        work = replace(work, per_row={name: masked(own, 0) for name, own in work.per_row.items()})
        problem = replace(problem, counts=with_size(problem.counts, dim, rounded))
    places = RowView(Tensor(PLACE.text, MemoryDesc((rounded,))), [dim])  # only its offsets are used
    return replace(problem, views={**problem.views, PLACE.text: places}, work=work)


def _room(view: RowView, dim: int) -> int:
    """How many coordinates of the problem's dim a tensor has memory for, or 1 if it broadcasts along it."""
    desc = view.tensor.desc
    along = [own for own, at in enumerate(view.dims) if at == dim and desc.dims[own] > 1]
    return max((desc.padded_dims[own] for own in along), default=1)


def _can_round(problem: RowProblem, dim: int) -> bool:
    """The dim must lie wholly along the rows or wholly across them. Padding must not count in the length of a part."""
    if problem.column_sums or problem.counts[dim] * problem.extents[dim] > MAX_SIZE:
        return False
    if problem.extents[dim] == 1:
        return True
    uses_length = any(ROW_LENGTH.text in fold.term.variables() for fold in problem.work.folds)
    return problem.counts[dim] == 1 and not uses_length


def _pads_one_dim(desc: MemoryDesc) -> bool:
    return sum(size < padded for size, padded in zip(desc.dims, desc.padded_dims)) == 1
