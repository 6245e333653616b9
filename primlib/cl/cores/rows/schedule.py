"""The order of a kernel's work: folds grouped into passes, and what is the same for a whole row computed once."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from primlib.cl.codegen.printer import TESTS
from primlib.cl.cores.rows.problem import Fold, Work
from primlib.expr import Expr, call, variable

STASH = variable("stash")


@dataclass(frozen=True)
class Pass:
    values: Mapping[str, Expr]  # of the row, computed ahead of the pass
    folds: tuple[Fold, ...]


@dataclass(frozen=True)
class PassSchedule:
    passes: tuple[Pass, ...]
    values: Mapping[str, Expr]  # computed ahead of the map
    per_element: Mapping[str, Expr]
    stashed: str  # a fold whose terms the map reads back as STASH, if any

    @staticmethod
    def of(work: Work, varying: Collection[str], can_stash: bool) -> PassSchedule:
        """`varying` names the tensors that change within a row."""
        depths: dict[str, int] = {}
        for fold in work.folds:
            depths[fold.name] = max((depths[name] + 1 for name in fold.term.variables() if name in depths), default=0)
        hoister, passes = _Hoister(varying, depths), []
        for depth in sorted(set(depths.values())):
            folds = [replace(fold, term=hoister.hoist(fold.term)) for fold in work.folds if depths[fold.name] == depth]
            passes.append(Pass(hoister.take(), tuple(folds)))
        stashed = next((fold for fold in work.folds if can_stash and _is_worth_stashing(fold.term, work)), None)
        if stashed:
            hoister.changing[stashed.term] = STASH
        per_element = {name: hoister.hoist(formula) for name, formula in work.per_element.items()}
        return PassSchedule(tuple(passes), hoister.take(), per_element, stashed.name if stashed else "")

    @property
    def folds(self) -> list[Fold]:
        return [fold for each in self.passes for fold in each.folds]


def _is_worth_stashing(term: Expr, work: Work) -> bool:
    return term.op == "exp" and any(term in formula.nodes() for formula in work.per_element.values())


class _Hoister:
    """Names the largest pieces of formulas that do not change within a row."""

    def __init__(self, varying: Collection[str], folded: Collection[str]) -> None:
        self.changing = {variable(name): variable(name) for name in varying}  # what each such node becomes
        self._names = {variable(name): name for name in folded}
        self._pending: dict[str, Expr] = {}

    def hoist(self, formula: Expr) -> Expr:
        changing = dict(self.changing)
        for node in formula.nodes():
            if node not in changing and any(arg in changing for arg in node.args):
                changing[node] = call(
                    node.op, *(changing[arg] if arg in changing else self._name(arg) for arg in node.args)
                )
        return changing[formula] if formula in changing else self._name(formula)

    def take(self) -> dict[str, Expr]:
        """The pieces named since the last call."""
        taken, self._pending = self._pending, {}
        return taken

    def _name(self, piece: Expr) -> Expr:
        if not piece.variables():
            return piece
        if piece.op in TESTS:
            return call(piece.op, *map(self._name, piece.args))
        if piece not in self._names:
            self._names[piece] = f"value_{len(self._names)}"
            self._pending[self._names[piece]] = piece
        return variable(self._names[piece])
