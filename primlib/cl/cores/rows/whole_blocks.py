"""Rounds a row problem up to the whole blocks of a padded layout, so that its axes nest and its vectors are whole.

In aBx16b, 24 channels lie in two blocks of 16. The rounded problem has 32 channels, and its formulas read PLACE, which
is each element's channel. From channel 24 on, a fold's term is its identity and an output is 0, so the kernel also
writes the zeros of the padding. A tensor without room for those channels, such as a norm's scale, is a `ShortTensor`.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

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


@dataclass(frozen=True)
class GroupedTensor(ShortTensor):
    """A tensor with an element for each `group` places, `group_stride` apart, where the groups straddle the blocks."""

    group: int = 1
    group_stride: int = 0


@dataclass(frozen=True)
class BlockPerRow(Tensor):
    """An output whose blocked dim is reduced. A row's result is stored as a whole block, with zeros behind it."""


def fitted_to_blocks(problem: RowProblem) -> RowProblem:
    """The problem in whole blocks, with its tensors marked as the three classes above say."""
    return _with_blocks_per_row(_with_groups_by_place(_in_whole_blocks(problem)))


def _in_whole_blocks(problem: RowProblem) -> RowProblem:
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
            tensors[name] = ShortTensor(**_fields_of(tensors[name]), limit=size)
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
    return replace(problem, views={**problem.views, PLACE.text: _places(dim, rounded)}, work=work)


def _with_groups_by_place(problem: RowProblem) -> RowProblem:
    """The problem whose layout leaves out groups of rows that straddle the blocks. PLACE finds their elements."""
    views, tensors = dict(problem.views), dict(problem.work.tensors)
    blocks = next(iter(views.values())).tensor.desc.blocks
    if len(blocks) != 1 or problem.column_sums:
        return problem
    [(dim, block)] = blocks
    size = problem.counts[dim]
    places = _places(dim, size)
    if problem.extents[dim] > 1 or list(views.get(PLACE.text, places).dims) != [dim]:
        return problem
    for name, view in problem.views.items():
        if not view.tensor.groups or dim not in view.dims:
            continue
        own = list(view.dims).index(dim)
        desc, group = view.tensor.desc, view.tensor.groups[own]
        if group % block and block % group and not desc.blocks and not tensors[name].writes:
            limit, stride = group * desc.dims[own], desc.strides[own]
            tensors[name] = GroupedTensor(**_fields_of(tensors[name]), limit=limit, group=group, group_stride=stride)
            views[name] = RowView(replace(view.tensor, groups=with_size(view.tensor.groups, own, size)), view.dims)
            views[PLACE.text] = places
    return replace(problem, views=views, work=replace(problem.work, tensors=tensors))


def _with_blocks_per_row(problem: RowProblem) -> RowProblem:
    tensors = dict(problem.work.tensors)
    for name in problem.work.per_row:
        desc = tensors[name].desc
        if len(desc.blocks) == 1 and desc.dims[desc.blocks[0][0]] == 1 and desc.blocks[0][1] in (4, 8, 16):
            tensors[name] = replace(BlockPerRow(**_fields_of(tensors[name])), fills_padding=True)
    return replace(problem, work=replace(problem.work, tensors=tensors))


def _places(dim: int, size: int) -> RowView:
    """The view whose offsets are PLACE. It has no memory."""
    return RowView(Tensor(PLACE.text, MemoryDesc((size,))), [dim])


def _fields_of(tensor: Tensor) -> dict[str, Any]:
    return {each.name: getattr(tensor, each.name) for each in fields(Tensor)}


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
