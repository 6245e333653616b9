"""How a primitive describes itself to the rows core: as formulas over elements and over folds of their rows."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.index import Index
from primlib.cl.plan import Tensor
from primlib.expr import Expr, maximum, minimum, variable, where
from primlib.op import Descs, Op

ROW_LENGTH = variable("row_length")  # in a formula, the number of elements in a row
PLACE = variable("place")  # in a formula, the coordinate along a padded dim; see whole_blocks.py

_A = variable("a")
_B = variable("b")
_IDENTITY_AND_MERGE = {
    "sum": (0.0, _A + _B),
    "mul": (1.0, _A * _B),
    "max": (-math.inf, maximum(_A, _B)),
    "min": (math.inf, minimum(_A, _B)),
    "max_skipping_nan": (-math.inf, where(_B > _A, _B, _A)),  # one instruction
}


def of_part(value: Expr) -> Expr:
    """The variable that holds ROW_LENGTH or a fold's result for one part of a split row."""
    return variable(f"part_{value.text}")


@dataclass(frozen=True)
class Fold:
    """A reduction of `term` over a row. The term may use the results of earlier folds.

    When a row is split, each part is folded on its own, and the parts are then folded in their turn. `part_term` is
    what a part contributes to that second fold. The default, the part's result, is right unless `term` uses another
    fold, whose result for the part is not its result for the row.
    """

    name: str
    kind: str  # "sum", "mul", "max", "min" or "max_skipping_nan"
    term: Expr
    part_term: Expr | None = None

    @property
    def result(self) -> Expr:
        """The variable by which other formulas use this fold."""
        return variable(self.name)

    @property
    def identity(self) -> float:
        return _IDENTITY_AND_MERGE[self.kind][0]

    @property
    def merge(self) -> Expr:
        """The formula that merges two values, `a` and `b`."""
        return _IDENTITY_AND_MERGE[self.kind][1]

    def over_parts(self) -> Fold:
        """The fold that merges the parts of a split row."""
        return Fold(self.name, self.kind, of_part(self.result) if self.part_term is None else self.part_term)


@dataclass(frozen=True)
class RowView:
    """A tensor, with the dim of the problem that each of its own dims runs along."""

    tensor: Tensor
    dims: Sequence[int]

    def with_varying(self, problem_dims: Collection[int]) -> RowView:
        """The view whose offsets do not show the sizes of these dims of the problem, unless they are 0 or 1."""
        desc = self.tensor.desc
        own_dims = [own for own, dim in enumerate(self.dims) if dim in problem_dims and desc.dims[own] > 1]
        return RowView(replace(self.tensor, desc=desc.with_varying(own_dims)), self.dims)

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        """The offset of the element that goes with these coordinates of the problem."""
        return self.tensor.at([coordinates[dim] for dim in self.dims])


@dataclass(frozen=True)
class RowWork:
    """What one kernel computes for a row: the folds, then the `per_row` outputs, then the `per_element` outputs.

    Each output is the name of a tensor and a formula. A formula's variables are tensors, folds and ROW_LENGTH.
    """

    tensors: Mapping[str, Tensor]
    row_length: int
    folds: Sequence[Fold] = ()
    per_row: Mapping[str, Expr] = field(default_factory=dict)
    per_element: Mapping[str, Expr] = field(default_factory=dict)
    labels: Mapping[str, Expr] = field(default_factory=dict)  # names for pieces of the formulas, used in the source
    partial_sums: Sequence[str] = ()  # those `per_element` outputs that are a thread's own sums, and start at 0
    wants_f64: bool = False  # whether to fold in f64 where the device has it, for integers past 2^24
    launch_arguments = ("tensors", "row_length")  # see `outline`; a launch's key has its tensors' names and types

    @property
    def dtype(self) -> str:
        """The type that holds the folds' results without rounding them."""
        has_f64 = any(tensor.desc.dtype == "f64" for tensor in self.tensors.values())
        return "f64" if self.wants_f64 or has_f64 else "f32"

    @property
    def variables(self) -> list[str]:
        """The names that the formulas read."""
        return _variables(self.folds, self.per_row, self.per_element)

    @property
    def used_tensors(self) -> tuple[Tensor, ...]:
        """The tensors that the kernel reads or writes."""
        names = dict.fromkeys([*self.variables, *self.per_row, *self.per_element])
        return tuple(self.tensors[name] for name in names if name in self.tensors)


@dataclass(frozen=True)
class RowProblem:
    """A tensor divided into rows, and the work on each row.

    Along dim d there are `counts[d]` rows, each of which spans `extents[d]` elements. Group normalization of
    2 x 18 x 20 in 6 groups has counts (2, 6, 1) and extents (1, 3, 20).

    `column_sums` is a second problem on the same tensors that sums over all the rows, as the gradient of layer
    normalization's scale does. It runs first, or within this problem's map.
    """

    counts: tuple[int, ...]
    extents: tuple[int, ...]
    views: Mapping[str, RowView]
    work: RowWork
    column_sums: RowProblem | None = None

    @staticmethod
    def of(
        descs: Descs,
        counts: Sequence[int],
        folds: Sequence[Fold] = (),
        *,
        per_row: Mapping[str, Expr] | None = None,
        per_element: Mapping[str, Expr] | None = None,
        views: Iterable[RowView] = (),
        labels: Mapping[str, Expr] | None = None,
    ) -> RowProblem:
        """The problem that divides the first of `descs` into rows, without the folds that no output needs.

        A tensor that is not in `views` has the rank of the first, and broadcasts.
        """
        per_row = per_row or {}
        per_element = per_element or {}
        needed_folds: list[Fold] = []
        for fold in reversed(folds):
            if fold.name in _variables(needed_folds, per_row, per_element):
                needed_folds.insert(0, fold)

        first = next(iter(descs))
        dims = descs[first].dims
        all_views = {name: RowView(Tensor(name, desc), range(len(dims))) for name, desc in descs.items()}
        all_views |= {view.tensor.name: view for view in views}
        outputs = [*per_row, *per_element]
        used = {first, *outputs, *_variables(needed_folds, per_row, per_element)}
        used_views = {name: view for name, view in all_views.items() if name in used}
        tensors = {name: replace(view.tensor, writes=name in outputs) for name, view in used_views.items()}

        extents = tuple(size // count if count else 1 for size, count in zip(dims, counts))
        work = RowWork(tensors, math.prod(extents), needed_folds, per_row, per_element, labels or {})
        return RowProblem(tuple(counts), extents, used_views, work)


def with_epilogue(op: Op, attr: Attr, descs: Descs, result: Expr) -> tuple[Expr, list[RowView]]:
    """The formula of dst, which is `result` after the scales and post-ops, and the views of their operands."""
    epilogue = Epilogue.of(descs, attr, op=op)
    views = [RowView(tensor, range(tensor.desc.ndim)) for tensor in epilogue.operands]
    return epilogue.formula.substitute(value=result), views


def _variables(folds: Sequence[Fold], per_row: Mapping[str, Expr], per_element: Mapping[str, Expr]) -> list[str]:
    formulas = [*(fold.term for fold in folds), *per_row.values(), *per_element.values()]
    return [name for formula in formulas for name in formula.variables()]
