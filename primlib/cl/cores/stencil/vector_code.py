"""Straight-line code for a tile on a CPU. A rule sees one element, whose coordinates run over the lanes of a vector."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from primlib.cl.codegen import printer
from primlib.cl.codegen.emitter import Emitter
from primlib.cl.codegen.swizzle import Lane, swizzle
from primlib.cl.cores.stencil.scalar_code import FormulaAt, ScalarCode, sum_of
from primlib.cl.cores.stencil.tile import StencilTile, place_name
from primlib.cl.index import LANE, Bound, Index, ceil_div, common_factor, condition, lanes, power_of_two_within
from primlib.cl.plan import Tensor
from primlib.expr import Expr, Value, lift, variable, where

MAX_SHUFFLED_STRIDE = 4  # the widest stride between lanes at which whole loads and shuffles beat a gather


class VectorCode(ScalarCode):
    """Code whose every value is a vector, and which never tests a single lane at run time.

    A bound that would need such a test narrows `interior` instead. That is the range of tiles, along the vectors' dim,
    for which the code is right. Each other tile gets code of its own, in which its position is a constant.
    If that dim's size varies, the code is right where the `interior_bounds` hold instead.

    Speculative code has no tests at all, and may ignore NaN. It is right only where `assumed_bounds` hold, and if
    `no_nan_test` holds afterwards.
    """

    def __init__(self, tensors: Iterable[Tensor], tile: StencilTile, io: Emitter, is_speculative: bool = False) -> None:
        super().__init__(tensors)
        self.width = tile.width
        self.interior = range(tile.counts[tile.vector_dim])
        self.interior_bounds: list[Bound] = []
        self.assumed_bounds: list[Bound] = []
        self._io = io
        self._floats = io.real(tile.width)
        self._masks = printer.vector("int" if io.real() == "float" else "long", tile.width)  # what comparisons give
        self._tile_variable = tile.variables[tile.vector_dim]
        self._is_speculative = is_speculative
        self._assumed_numbers: set[Expr] = set()
        self._nan_check: str | None = None  # the sum of those, which is NaN if one of them is

    # What rules call.

    def read(self, name: str, coordinates: Sequence[Index], fill: float = 0.0) -> Expr:
        tensor = self._tensors[name]
        shared_bounds, lane_bounds = self.element_bounds(tensor, coordinates)
        used_lanes = [lane for lane in range(self.width) if not condition(bound.at(lane) for bound in lane_bounds)]
        test = condition(shared_bounds)
        if not used_lanes or test == "false":
            return lift(fill)

        vector_name = f"{name}_{place_name(coordinates)}"
        offset = tensor.at(coordinates)
        is_one_load = len(used_lanes) == self.width and offset.is_contiguous(self.width)
        picks: list[Lane] = [(self._io.literal(fill), None)] * self.width
        for lane, source in zip(used_lanes, _lane_sources(offset, used_lanes, self.width)):
            text = self._io.load(tensor, source.start + lanes(source.width), source.width)
            if test:
                text = f"({test}) ? {text} : {self._io.literal(fill)}"
            if is_one_load:
                return self._named_vector(vector_name, text)
            load = super()._declare(self._io.real(source.width), f"{name}_load", text)
            picks[lane] = (load, source.lane if source.width > 1 else None)
        return self._named_vector(vector_name, swizzle(self._floats, picks))

    def select(self, bounds: Iterable[Bound], inside: Value, outside: Value) -> Expr:
        shared_bounds, lane_bounds = self._sort_bounds(bounds)
        tests = []
        for lane in range(self.width):
            tests.append(condition([*shared_bounds, *(bound.at(lane) for bound in lane_bounds)]))
        if len(set(tests)) > 1:
            mask = self._io.vector_of(self._masks, [test or "1" for test in tests], "-({})")
        elif not tests[0]:
            return lift(inside)
        elif tests[0] == "false":
            return lift(outside)
        else:
            mask = f"({tests[0]})"
        return self._vector("choice", f"{mask} ? {self.emit(lift(inside))} : {self.emit(lift(outside))}")

    def as_float(self, name: str, number: Index) -> Expr:
        steps = self._io.vector_of(self._floats, (number.at(lane) - number.at(0) for lane in range(self.width)))
        return self._vector(name, f"({self._io.real()})({number.at(0)}) + {steps}")

    def shifted(self, formula_at: FormulaAt, centre: list[Index], dim: int, distance: int) -> Expr:
        """Along the vectors' dim, the result is cut from two unshifted vectors, whose formulas are computed once."""
        whole_vectors, rest = divmod(distance, self.width)
        if LANE not in centre[dim].variables or rest == 0:
            return super().shifted(formula_at, centre, dim, distance)
        low = self.emit(super().shifted(formula_at, centre, dim, whole_vectors * self.width))
        high = self.emit(super().shifted(formula_at, centre, dim, (whole_vectors + 1) * self.width))
        picks = [(low, lane) for lane in range(rest, self.width)] + [(high, lane) for lane in range(rest)]
        return self.shuffle("shifted", picks)

    def maximum(self, best: Expr, value: Expr) -> Expr:
        larger = self.label("maximum", where(best < value, value, best))  # one instruction, where `fmax` takes three
        return variable(self.emit(larger))

    def assume_no_nan(self, values: Sequence[Expr]) -> bool:
        if not self._is_speculative:
            return False
        terms = [value for value in values if value not in self._assumed_numbers]
        self._assumed_numbers.update(terms)
        while len(terms) > 1:  # adding in pairs keeps the chain of dependent additions short
            terms = [self.label("nan_check", sum_of(terms[i : i + 2])) for i in range(0, len(terms), 2)]
        if self._nan_check:
            terms.append(variable(self._nan_check))
        self._nan_check = self.emit(self.label("nan_check", sum_of(terms)))
        return True

    # What kernels call.

    def no_nan_test(self) -> str:
        """The C test that no value was NaN that was assumed not to be. It is empty if nothing was assumed."""
        if not self._nan_check:
            return ""
        is_nan = f"convert_{printer.vector('int', self.width)}({self._nan_check} != {self._nan_check})"
        return "!" + self._io.any(is_nan, self.width)

    def element_bounds(self, tensor: Tensor, coordinates: Sequence[Index]) -> tuple[list[Bound], list[Bound]]:
        """The bounds within which an element exists: those that all lanes share, and those on the lane alone."""
        return self._sort_bounds(Bound(place, tensor.size(dim)) for dim, place in enumerate(coordinates[1:], 1))

    def shuffle(self, name: str, picks: Iterable[Lane]) -> Expr:
        """The vector that is made of these lanes of other vectors."""
        return self._vector(name, swizzle(self._floats, picks))

    def _sort_bounds(self, bounds: Iterable[Bound]) -> tuple[list[Bound], list[Bound]]:
        """The bounds that all lanes share, and those on the lane alone. Any other bound narrows the interior."""
        shared_bounds = []
        lane_bounds = []
        for value, limit in bounds:
            assert not isinstance(limit, str)
            first = value.at(0)
            last = value.at(self.width - 1)
            is_aligned = first.is_multiple_of(self.width) and common_factor(limit) % self.width == 0
            if value.variables == {LANE} and isinstance(limit, Index):  # the start of a row whose end is yet unknown
                last_inside = Index(max(0, last.constant))
                self.interior_bounds.append(Bound(last_inside, limit))
                lane_bounds.append(Bound(value, last_inside.constant + 1))
            elif value.variables == {LANE}:
                lane_bounds.append(Bound(value, limit))
            elif first == last or (value.is_contiguous(self.width) and is_aligned):
                shared_bounds.append(Bound(first, limit))
            elif isinstance(limit, Index):
                self.interior_bounds += [Bound(first, limit), Bound(last, limit)]
            else:
                self._narrow_interior(first, last, limit)
        if self._is_speculative and condition(shared_bounds) != "false":
            self.assumed_bounds += shared_bounds
            return [], lane_bounds
        return shared_bounds, lane_bounds

    def _narrow_interior(self, first: Index, last: Index, limit: int) -> None:
        """Keep only the tiles in which the first lane's coordinate is at least 0, and the last one's below `limit`."""
        first_in_tile_0 = first.substitute(**{self._tile_variable: 0}).constant
        last_in_tile_0 = last.substitute(**{self._tile_variable: 0}).constant
        per_tile = first.substitute(**{self._tile_variable: 1}).constant - first_in_tile_0
        start = ceil_div(-first_in_tile_0, per_tile)
        stop = ceil_div(limit - last_in_tile_0, per_tile)
        self.interior = range(max(self.interior.start, start), min(self.interior.stop, stop))

    def _vector(self, name: str, text: str) -> Expr:
        return variable(self._declare("float", name, text))

    def _named_vector(self, name: str, text: str) -> Expr:
        """Like `_vector`, but the variable has a number only if its name is taken."""
        if text not in self._declared:
            self._define(self._floats, self._unique(name), text)
        return variable(self._declared[text])

    def _constant(self, number: float) -> str:
        return f"({self._floats})({self._io.literal(number)})"

    def _declare(self, kind: str, name: str, text: str) -> str:
        return super()._declare(self._masks if kind == "int" else self._floats, name, text)


class _LaneSource(NamedTuple):
    """The load that holds the element of one lane, and the element's lane in that load."""

    start: Index
    width: int
    lane: int


def _lane_sources(offset: Index, used_lanes: Sequence[int], widest: int) -> Iterator[_LaneSource]:
    """The source of each used lane: a few whole loads if the lanes have a small stride, and otherwise a scalar each.

    No load reaches past the first or the last used element, so the last two loads may overlap.
    """
    stride = offset.stride_along(LANE)
    if stride is None or not 0 < stride <= MAX_SHUFFLED_STRIDE:
        yield from (_LaneSource(offset.at(lane), 1, 0) for lane in used_lanes)
        return
    span = (used_lanes[-1] - used_lanes[0]) * stride + 1
    width = min(widest, power_of_two_within(span))
    for position in range(0, span, stride):
        start = min(position // width * width, span - width)
        yield _LaneSource(offset.at(used_lanes[0]) + start, width, position - start)
