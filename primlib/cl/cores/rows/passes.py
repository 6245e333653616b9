"""The order of a kernel's work: folds are grouped into passes, and what is constant in a row leaves the loops."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from primlib.cl.codegen.printer import TESTS
from primlib.cl.cores.rows.problem import PLACE, Fold, RowWork
from primlib.expr import Expr, call, variable

SAVED_TERM = variable("saved_term")  # in the map, the term that a pass computed for the same element


@dataclass(frozen=True)
class FoldPass:
    """One loop over a row. Its `constants` are the same for the whole row, and are computed ahead of the loop."""

    number: int  # from 1
    constants: Mapping[str, Expr]
    folds: tuple[Fold, ...]

    @property
    def title(self) -> str:
        """The comment above the pass in the source."""
        return f"Pass {self.number}: the {' and '.join(fold.name for fold in self.folds)} of each row."


@dataclass(frozen=True)
class PassSchedule:
    """The passes in order, and then the map, which has constants of its own."""

    passes: tuple[FoldPass, ...]
    map_constants: Mapping[str, Expr]
    map_outputs: Mapping[str, Expr]
    saved_fold: str | None  # the fold whose terms are saved, so that the map reads them as SAVED_TERM

    @staticmethod
    def of(work: RowWork, varying: Collection[str], can_save_terms: bool) -> PassSchedule:
        """The schedule with the fewest passes. `varying` names the tensors that change within a row."""
        pass_of: dict[str, int] = {}
        for fold in work.folds:
            needed = [pass_of[name] for name in fold.term.variables() if name in pass_of]
            pass_of[fold.name] = max(needed, default=0) + 1

        hoister = _Hoister(work, varying)
        passes = []
        for number in sorted(set(pass_of.values())):
            folds = [fold for fold in work.folds if pass_of[fold.name] == number]
            hoisted = tuple(replace(fold, term=hoister.hoist(fold.term)) for fold in folds)
            passes.append(FoldPass(number, hoister.take_constants(), hoisted))

        saved = _fold_worth_saving(work) if can_save_terms else None
        if saved:
            hoister.read_back(_unmasked(saved.term), SAVED_TERM)
        outputs = {name: hoister.hoist(formula) for name, formula in work.per_element.items()}
        return PassSchedule(tuple(passes), hoister.take_constants(), outputs, saved.name if saved else None)


def _fold_worth_saving(work: RowWork) -> Fold | None:
    """The first fold whose term the map needs too, and is an exponential, which costs more than a store and a load."""
    for fold in work.folds:
        term = _unmasked(fold.term)
        if term.op == "exp" and any(term in formula.nodes() for formula in work.per_element.values()):
            return fold
    return None


def _unmasked(term: Expr) -> Expr:
    """A term without the test that keeps a layout's padding out of the fold."""
    is_masked = term.op == "where" and term.args[0].variables() == [PLACE.text]
    return term.args[1] if is_masked else term


class _Hoister:
    """Moves loop-invariant code: replaces the largest pieces of formulas that are constant in a row by variables."""

    def __init__(self, work: RowWork, varying: Collection[str]) -> None:
        self._labels = {formula: label for label, formula in work.labels.items()}
        self._varying = {variable(name): variable(name) for name in varying}  # each with what the loop has in its place
        self._names = {fold.result: fold.name for fold in work.folds}  # the constants that the kernel already has
        self._new_constants: dict[str, Expr] = {}

    def hoist(self, formula: Expr) -> Expr:
        """What remains of the formula inside the loop."""
        varying = dict(self._varying)
        for node in formula.nodes():
            if node not in varying and any(arg in varying for arg in node.args):
                args = [varying[arg] if arg in varying else self._constant(arg) for arg in node.args]
                varying[node] = call(node.op, *args)
        return varying[formula] if formula in varying else self._constant(formula)

    def read_back(self, piece: Expr, saved: Expr) -> None:
        """Make later formulas use the variable `saved` in place of computing `piece`."""
        self._varying[piece] = saved

    def take_constants(self) -> dict[str, Expr]:
        """The constants that have been named since the last call."""
        taken = self._new_constants
        self._new_constants = {}
        return taken

    def _constant(self, piece: Expr) -> Expr:
        if not piece.variables():
            return piece
        if piece.op in TESTS:  # a constant is a float, so the comparison itself stays in the loop
            return call(piece.op, *map(self._constant, piece.args))
        if piece not in self._names:
            self._names[piece] = self._new_name(piece)
            self._new_constants[self._names[piece]] = piece
        return variable(self._names[piece])

    def _new_name(self, piece: Expr) -> str:
        if piece in self._labels:
            return self._labels[piece]
        return f"{piece.text}_value" if piece.op == "variable" else f"constant_{len(self._names)}"
