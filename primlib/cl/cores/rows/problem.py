"""How a primitive describes itself: formulas over the elements of tensors, and over the folds of their rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.index import Index
from primlib.cl.plan import Tensor
from primlib.expr import Expr, maximum, minimum, variable, where
from primlib.op import Descs, Op

COUNT = variable("count")  # of the elements in a row

_A, _B = variable("a"), variable("b")
_KINDS = {
    "sum": (0.0, _A + _B),
    "mul": (1.0, _A * _B),
    "max": (-math.inf, maximum(_A, _B)),
    "min": (math.inf, minimum(_A, _B)),
    "peak": (-math.inf, where(_B > _A, _B, _A)),  # a maximum that skips NaN, in one instruction
}


def of_part(value: Expr) -> Expr:
    """COUNT or a fold's value, for one part of a row that was split."""
    return variable(f"part_{value.text}")


@dataclass(frozen=True)
class Fold:
    """`term` merged over a row. It may use the values of earlier folds, which then take an earlier pass.

    The parts of a split row are folded each on its own. `regrouped` is then a part's term in the fold of the whole.
    The default, the part's own value, is right unless `term` uses another fold.
    """

    name: str
    kind: str
    term: Expr
    regrouped: Expr | None = None

    @property
    def value(self) -> Expr:
        return variable(self.name)

    @property
    def identity(self) -> float:
        return _KINDS[self.kind][0]

    @property
    def merge(self) -> Expr:
        """Over `a` and `b`."""
        return _KINDS[self.kind][1]


@dataclass(frozen=True)
class RowView:
    """A tensor whose dims lie along these axes of the problem."""

    tensor: Tensor
    axes: Sequence[int]

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        return self.tensor.at([coordinates[axis] for axis in self.axes])


@dataclass(frozen=True)
class Work:
    """The folds, then the outputs that have a value for each row, then those that have one for each element."""

    tensors: Mapping[str, Tensor]
    count: int
    folds: Sequence[Fold] = ()
    per_row: Mapping[str, Expr] = field(default_factory=dict)
    per_element: Mapping[str, Expr] = field(default_factory=dict)
    tallies: Sequence[str] = ()  # the last kind's outputs that are a work-item's own running sums, and start as 0
    wants_f64: bool = False  # for integers past 2^24; where the device has it

    @property
    def dtype(self) -> str:
        """The type that holds its values unrounded."""
        return "f64" if self.wants_f64 or any(each.desc.dtype == "f64" for each in self.tensors.values()) else "f32"

    @property
    def used(self) -> tuple[Tensor, ...]:
        names = [*_variables(self.folds, self.per_row, self.per_element), *self.per_row, *self.per_element]
        return tuple(self.tensors[name] for name in dict.fromkeys(names) if name in self.tensors)


@dataclass(frozen=True)
class Rows:
    """Elements in boxes of equal size, called rows: `counts` of them along each axis, each of these `extents`."""

    counts: tuple[int, ...]
    extents: tuple[int, ...]
    views: Mapping[str, RowView]
    work: Work
    crosswise: Rows | None = None  # sums over all rows, for each place in a row; they run first, or within the map

    @staticmethod
    def of(
        descs: Descs,
        counts: Sequence[int],
        folds: Sequence[Fold],
        per_row: Mapping[str, Expr] | None = None,
        per_element: Mapping[str, Expr] | None = None,
        views: Iterable[RowView] = (),
    ) -> Rows:
        """The first of `descs` holds every element. A tensor without a view has its rank, and broadcasts.

        Folds that no output needs are left out.
        """
        per_row, per_element = per_row or {}, per_element or {}
        needed: list[Fold] = []
        for fold in reversed(folds):
            needed = [fold, *needed] if fold.name in _variables(needed, per_row, per_element) else needed
        leader, dims = next((name, desc.dims) for name, desc in descs.items())
        plain = {name: RowView(Tensor(name, desc), range(len(dims))) for name, desc in descs.items()}
        given = plain | {view.tensor.name: view for view in views}
        outputs = [*per_row, *per_element]
        named = {leader, *outputs, *_variables(needed, per_row, per_element)}
        kept = {name: view for name, view in given.items() if name in named}
        tensors = {name: replace(view.tensor, writes=name in outputs) for name, view in kept.items()}
        extents = tuple(size // count if count else 1 for size, count in zip(dims, counts))
        return Rows(tuple(counts), extents, kept, Work(tensors, math.prod(extents), needed, per_row, per_element))


def _variables(folds: Sequence[Fold], *outputs: Mapping[str, Expr]) -> list[str]:
    formulas = [*(fold.term for fold in folds), *(formula for output in outputs for formula in output.values())]
    return [name for formula in formulas for name in formula.variables()]


def finished(op: Op, attr: Attr, descs: Descs, result: Expr) -> tuple[dict[str, Expr], list[RowView]]:
    """dst after scales and post-ops, and their operands."""
    epilogue = Epilogue.of(descs, attr, op=op)
    views = [RowView(tensor, range(tensor.desc.ndim)) for tensor in epilogue.operands]
    return {"dst": epilogue.formula.substitute(value=result)}, views
