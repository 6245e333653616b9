"""What a translation takes for granted about the sizes of its Dims.

ONNX leaves much to the sizes of a run: a slice stops at the end of its axis, and a dim of 1 broadcasts. A graph must
decide such things once. So a model is translated with the sizes of some real inputs at hand, and each open question is
answered as those sizes answer it:

- An inequality, such as `length <= 512`, becomes a *condition*. The program serves all sizes that meet its conditions.
- An equality, such as `total == past + length`, *narrows* a Dim, and the translation starts again. The Dim becomes a
  formula of the others if that is enough, or a multiple of some number, and only otherwise a fixed size.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NoReturn

from primlib.dims import Dim, Size, SymbolicSize, bounds, dims_of, evaluate, substitute

MAX_MULTIPLE = 1024  # the largest `multiple_of` that narrowing tries


class NarrowedDim(Exception):
    """The translation must start again, with `size` in place of `dim`. The translation fills in `cause`."""

    def __init__(self, dim: Dim, size: Size) -> None:
        super().__init__(dim, size)
        self.dim = dim
        self.size = size
        self.cause = ""

    def __str__(self) -> str:
        if isinstance(self.size, int):
            return f"{self.dim} is fixed at {self.size} by {self.cause}"
        if isinstance(self.size, Dim) and self.size.name == self.dim.name:
            return f"{self.dim} is a multiple of {self.size.multiple_of} for {self.cause}"
        return f"{self.dim} is {self.size} for {self.cause}"


class Assumptions:
    """Answers questions about sizes as `example` does, which has a size of at least 1 for each Dim, by its name."""

    def __init__(self, example: Mapping[str, int]) -> None:
        self.example = example
        self.conditions: dict[Size, str] = {}  # each must be at least 0; with the operator that first needed it
        self.operator = ""  # the one that is being translated

    def value(self, size: Size) -> int:
        """The size in the example. Asking assumes nothing, so nothing but speed may depend on the answer."""
        return evaluate(size, self.example)

    def at_most(self, a: Size, b: Size) -> bool:
        """Whether a <= b."""
        room = b - a
        holds = self.value(room) >= 0
        condition = room if holds else -room - 1
        if condition not in self.conditions and not _always_holds(condition):
            self._add(self._as_limit(condition))
        return holds

    def _as_limit(self, condition: Size) -> Size:
        """The condition as a least size of a Dim, if it is one: `length // 5 - 2` becomes `length - 10`."""
        dim, *others = dims_of(condition)
        if others or isinstance(condition - dim, int) or not _only_grows(condition):
            return condition
        sizes = range(0, self.example[dim.name] + 1, dim.multiple_of)
        return dim - sizes[bisect.bisect_left(sizes, 0, key=lambda size: evaluate(condition, {dim.name: size}))]

    def _add(self, condition: Size) -> None:
        """Record a condition. Of two that differ only by a number, the stricter stays."""
        for known in list(self.conditions):
            slack = condition - known
            if isinstance(slack, int) and slack >= 0:
                return
            if isinstance(slack, int):
                del self.conditions[known]
        self.conditions[condition] = self.operator

    def equal(self, a: Size, b: Size) -> bool:
        """Whether a == b. It returns True only if they are the same formula."""
        if a == b:
            return True
        if self.value(a) == self.value(b):
            self._narrow_until_zero(a - b)
        if self.value(a) < self.value(b):
            return self.at_most(b, a)
        return self.at_most(a, b)

    def fixed(self, size: Size) -> int:
        """The size as an int."""
        number = self.value(size)
        self.equal(size, number)
        return number

    def clamp(self, size: Size, low: Size, high: Size) -> Size:
        """The size, raised to `low` and then lowered to `high`."""
        raised = size if self.at_most(low, size) else low
        return raised if self.at_most(raised, high) else high

    def match(self, first: Sequence[Size], second: Sequence[Size]) -> None:
        """Make the dims of two tensors the same formulas, wherever they are equal in the example."""
        for a, b in zip(first, second):
            self.equal(a, b)

    def broadcast(self, *shapes: Sequence[Size]) -> None:
        """Make these dims broadcast together at all sizes, if they do in the example."""
        for axis in range(1, 1 + max(map(len, shapes), default=0)):
            sizes = list(dict.fromkeys(dims[-axis] for dims in shapes if len(dims) >= axis and dims[-axis] != 1))
            for a, b in itertools.pairwise(sizes):
                if not self.equal(a, b):
                    self.equal(min(a, b, key=self.value), 1)

    def fix_one_of(self, dims: Iterable[Dim]) -> NoReturn:
        """Start again with a Dim fixed. It is the last in the model's inputs, because a batch comes first."""
        order = list(self.example)
        dim = max(dims, key=lambda dim: order.index(dim.name))
        raise NarrowedDim(dim, self.example[dim.name])

    def _narrow_until_zero(self, difference: Size) -> NoReturn:
        dims = dims_of(difference)
        for dim in dims:
            for size in self._narrower(dim, difference):
                if substitute(difference, {dim.name: size}) == 0:
                    raise NarrowedDim(dim, size)
        self.fix_one_of(dims)

    def _narrower(self, dim: Dim, difference: Size) -> Iterator[Size]:
        """The sizes in place of `dim` that might make the difference 0, and that agree with the example."""
        for solution in dim - difference, dim + difference:
            is_free_of_dim = dim not in dims_of(solution)
            if is_free_of_dim and dim.multiple_of == 1 and bounds(solution)[0] >= 0:
                yield solution
        for multiple in range(2 * dim.multiple_of, MAX_MULTIPLE + 1, dim.multiple_of):
            if self.example[dim.name] % multiple == 0:
                yield Dim(dim.name, dim.max, multiple)


def _only_grows(size: Size) -> bool:
    """Whether the size never falls when a Dim grows."""
    return isinstance(size, SymbolicSize) and all(coefficient > 0 for product, coefficient in size.terms if product)


def _always_holds(condition: Size) -> bool:
    """Whether the size is at least 0 whenever no Dim is 0."""
    if bounds(condition)[0] >= 0:
        return True
    shifted = substitute(condition, {dim.name: dim + dim.multiple_of for dim in dims_of(condition)})
    return bounds(shifted)[0] >= 0


def condition_text(condition: Size) -> str:
    """A condition as people write it: `length <= 512` for `512 - length`."""
    constant = evaluate(condition, {dim.name: 0 for dim in dims_of(condition)})
    varying = condition - constant
    if bounds(varying)[1] <= 0:
        return f"{-varying} <= {constant}"
    return f"{varying} >= {-constant}"
