"""Straight-line code for a box on a CPU. A rule sees one element, whose coordinates run over the lanes of a vector."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from primlib.cl.codegen import printer
from primlib.cl.codegen.emitter import Emitter
from primlib.cl.codegen.swizzle import Lane, swizzle
from primlib.cl.cores.stencil.kernel import total
from primlib.cl.cores.stencil.registers import ScalarCode, Term
from primlib.cl.index import LANE, Bound, Index, ceil_div, condition, lanes
from primlib.cl.plan import Tensor
from primlib.expr import Expr, Value, lift, variable, where

MAX_SHUFFLED = 4  # the widest step between lanes at which whole loads and shuffles beat a gather


class VectorCode(ScalarCode):
    """Registers that hold vectors, and never test a lane on its own at run time.

    The code holds for the boxes whose variable `along` is in `interior`, which shrinks with each access. Any other box
    gets code of its own, with a constant for that variable.
    If it `assumes`, it has no tests at all, and holds only where the bounds in `assumed` do and `sum` is not NaN.
    """

    def __init__(
        self, tensors: Iterable[Tensor], io: Emitter, width: int, along: str, count: int, assumes: bool
    ) -> None:
        super().__init__(tensors)
        self.width, self.kind, self.interior = width, printer.vector("float", width), range(count)
        self.assumed: list[Bound] = []
        self.sum: str | None = None  # of the values that were taken not to be NaN
        self._summed: set[Expr] = set()
        self._io, self._along, self._assumes = io, along, assumes

    def read(self, name: str, coordinates: Sequence[Index], fill: float = 0.0, bounds: Sequence[Bound] = ()) -> Expr:
        tensor = self._tensors[name]
        shared, by_lane = self.inside(tensor.desc.dims, coordinates)
        used = [lane for lane in range(self.width) if not condition(bound.at(lane) for bound in by_lane)]
        if not used or (test := condition(shared)) == "false":
            return lift(fill)
        offset = tensor.at(coordinates)
        picks: list[Lane] = [(printer.literal(fill), None)] * self.width
        for lane, (start, width, place) in zip(used, _cover(offset, used, self.width)):
            text = self._io.load(tensor, start + lanes(width), width)
            text = f"({test}) ? {text} : {printer.literal(fill)}" if test else text
            picks[lane] = super()._declare(printer.vector("float", width), text), place if width > 1 else None
        is_whole = picks == [(picks[0][0], lane) for lane in range(self.width)]
        return variable(picks[0][0]) if is_whole else self._vector(swizzle(self.kind, picks))

    def inside(self, dims: Sequence[int], coordinates: Sequence[Index]) -> tuple[list[Bound], list[Bound]]:
        """The tests that an element exists: those that all lanes share, and those that depend on the lane alone."""
        return self._split([Bound(value, size) for value, size in zip(coordinates[1:], dims[1:])])

    def when(self, bounds: Iterable[Bound], value: Value, otherwise: Value) -> Expr:
        shared, by_lane = self._split(bounds)
        tests = [condition([*shared, *(bound.at(lane) for bound in by_lane)]) for lane in range(self.width)]
        if len(set(tests)) > 1:
            mask = f"({printer.vector('int', self.width)})({', '.join(f'-({test or 1})' for test in tests)})"
        elif tests[0] in ("", "false"):
            return lift(otherwise if tests[0] else value)
        else:
            mask = f"({tests[0]})"
        return self._vector(f"{mask} ? {self.name(lift(value))} : {self.name(lift(otherwise))}")

    def as_float(self, number: Index) -> Expr:
        steps = ", ".join(str(number.at(lane) - number.at(0)) for lane in range(self.width))
        return self._vector(f"(float)({number.at(0)}) + ({self.kind})({steps})")

    def beside(self, term: Term, centre: list[Index], dim: int, step: int) -> Expr:
        """Along the lanes, it is cut from the terms of two whole vectors, which are then computed once."""
        whole, rest = divmod(step, self.width)
        if LANE not in centre[dim].variables or not rest:
            return super().beside(term, centre, dim, step)
        pair = [self.name(ScalarCode.beside(self, term, centre, dim, (whole + i) * self.width)) for i in (0, 1)]
        return self.pick(pair, (divmod(rest + lane, self.width) for lane in range(self.width)))

    def pick(self, names: Sequence[str], places: Iterable[tuple[int, int]]) -> Expr:
        """For each lane, one of the vectors and one of its lanes."""
        return self._vector(swizzle(self.kind, ((names[which], lane) for which, lane in places)))

    def larger(self, best: Expr, value: Expr) -> Expr:
        return variable(self.name(where(best < value, value, best)))  # one instruction, where `fmax` takes three

    def rules_out_nan(self, values: Sequence[Expr]) -> bool:
        if self._assumes:
            terms = [value for value in values if value not in self._summed]
            self._summed.update(terms)
            while len(terms) > 1:  # in pairs, for a short chain
                terms = [total(terms[i : i + 2]) for i in range(0, len(terms), 2)]
            self.sum = self.name(total(terms if self.sum is None else [*terms, variable(self.sum)]))
        return self._assumes

    def count(self, tests: Iterable[Expr]) -> Expr:
        return self._vector(f"convert_{self.kind}(-({' + '.join(map(self.name, tests))}))")  # true is -1

    def all_numbers(self) -> str:
        """The test that no lane of `sum` is NaN."""
        return f"!{self._io.any(f'{self.sum} != {self.sum}', self.width)}" if self.sum else "true"

    def _split(self, bounds: Iterable[Bound]) -> tuple[list[Bound], list[Bound]]:
        shared, by_lane = [], []
        for value, limit in bounds:
            assert isinstance(limit, int)
            first, last = value.at(0), value.at(self.width - 1)
            is_aligned = first.is_multiple_of(self.width) and limit % self.width == 0
            if value.variables == {LANE}:
                by_lane.append(Bound(value, limit))
            elif first == last or (value.is_contiguous(self.width) and is_aligned):
                shared.append(Bound(first, limit))
            else:
                low, high = (end.substitute(**{self._along: 0}).constant for end in (first, last))
                pace = first.substitute(**{self._along: 1}).constant - low
                start, stop = ceil_div(-low, pace), ceil_div(limit - high, pace)
                self.interior = range(max(self.interior.start, start), min(self.interior.stop, stop))
        if self._assumes and condition(shared) != "false":
            self.assumed += shared
            return [], by_lane
        return shared, by_lane

    def _vector(self, text: str) -> Expr:
        return variable(self._declare("float", text))

    def _leaf(self, node: Expr) -> str:
        return node.text if node.op == "variable" else f"({self.kind})({printer.literal(node.number)})"

    def _declare(self, kind: str, text: str) -> str:
        return super()._declare(printer.vector(kind, self.width), text)


def _cover(offset: Index, used: Sequence[int], widest: int) -> Iterator[tuple[Index, int, int]]:
    """For each used lane, the start and width of a load that holds its element, and its place there.

    No load reaches past the first or the last of those elements, so the last two loads may overlap.
    """
    pace = (offset.at(1) - offset.at(0)).constant
    if not 0 < pace <= MAX_SHUFFLED or LANE in (offset - lanes(widest) * pace).variables:
        yield from ((offset.at(lane), 1, 0) for lane in used)
        return
    span = (used[-1] - used[0]) * pace + 1
    width = min(widest, 1 << span.bit_length() - 1)
    for position in range(0, span, pace):
        start = min(position // width * width, span - width)
        yield offset.at(used[0]) + start, width, position - start
