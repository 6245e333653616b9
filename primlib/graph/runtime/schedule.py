"""A schedule: the primitives that compute a graph, in order, over places in slots of memory. It holds no memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from primlib.attr import Attr
from primlib.dims import Size, evaluate
from primlib.errors import InvalidArgument
from primlib.expr import Expr
from primlib.graph.views import SliceView
from primlib.layout import MemoryDesc
from primlib.op import Op

Sizes = Mapping[str, int]  # the size of each Dim, by its name
# A "temporary" lies in the arena. A "number" is filled with a `SizeFormula`, once for each set of sizes.
SlotKind = Literal["temporary", "input", "output", "state", "constant", "number"]


@dataclass(frozen=True, eq=False)
class Slot:
    """The bytes of one dense tensor. Those that are not temporaries are found by their kind and name."""

    desc: MemoryDesc
    kind: SlotKind = "temporary"
    name: str = ""

    @property
    def whole(self) -> Place:
        return Place(self, self.desc, 0)


class Place(NamedTuple):
    """A tensor inside a slot: all of it, or a view such as a transpose or a slice."""

    slot: Slot
    desc: MemoryDesc
    offset: Size  # in bytes

    @property
    def fills_slot(self) -> bool:
        return self.offset == 0 and math.prod(self.desc.padded_dims) == math.prod(self.slot.desc.padded_dims)


@dataclass(frozen=True)
class PinnedChoice:
    """A problem, and what lowering chose for it. `op` and `attr` have every layout resolved."""

    op: Op
    attr: Attr
    implementation: str
    is_generic: bool
    algorithm: str | None

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(self.op, self.attr)

    def at(self, sizes: Sizes) -> PinnedChoice:
        op, attr = problem_at(self.op, self.attr, sizes)
        return replace(self, op=op, attr=attr)


@dataclass(frozen=True)
class ScheduledStep:
    """One call of a primitive."""

    choice: PinnedChoice
    places: dict[str, Place]  # by the name of the argument
    scope: str = ""
    is_copy: bool = False  # lowering added it, only to move a value

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self.choice.op.outputs]


class SizeFormula(NamedTuple):
    """A number that depends on nothing but sizes, such as the 1 / batch in the gradient of a mean."""

    formula: Expr
    operands: Mapping[str, Size]  # by the names of the formula's variables

    def at(self, sizes: Sizes) -> SizeFormula:
        return SizeFormula(self.formula, {name: evaluate(size, sizes) for name, size in self.operands.items()})


@dataclass(frozen=True)
class Schedule:
    """The steps of a program. Their dims, strides and offsets are symbolic where the graph's are."""

    steps: tuple[ScheduledStep, ...]
    numbers: Mapping[str, SizeFormula]  # what each slot of kind "number" holds, by the slot's name
    symbolic_slices: tuple[tuple[SliceView, str], ...]  # each with its scope; they may fit at some sizes only

    def at(self, sizes: Sizes) -> Schedule:
        """The schedule with integers throughout. It raises if the graph makes no sense at these sizes."""
        if not sizes:
            return self
        for view, scope in self.symbolic_slices:
            with naming_scope(scope):
                view.check_at(sizes)
        sized_desc = functools.cache(lambda desc: desc_at(desc, sizes))
        sized_slot = functools.cache(lambda slot: replace(slot, desc=sized_desc(slot.desc)))
        sized_choice = functools.cache(lambda choice: choice.at(sizes))

        def sized_place(place: Place) -> Place:
            desc = sized_desc(place.desc)
            return Place(sized_slot(place.slot), desc, evaluate(place.offset, sizes) if desc.size else 0)

        steps = []
        for step in self.steps:
            with naming_scope(step.scope):
                places = {name: sized_place(place) for name, place in step.places.items()}
                steps.append(replace(step, choice=sized_choice(step.choice), places=places))
        numbers = {name: number.at(sizes) for name, number in self.numbers.items()}
        return Schedule(tuple(steps), numbers, ())


def desc_at(desc: MemoryDesc, sizes: Sizes) -> MemoryDesc:
    """The descriptor at these sizes, as planners get it.

    No dim is marked as varying: that would trade a kernel's speed for fewer compiles, and a program wants the speed.
    """
    return desc.at(sizes).fixed()


def is_symbolic(op: Op, attr: Attr) -> bool:
    """Whether a problem needs sizes. Even an operand of fixed dims does, if it is a slice of a symbolic tensor."""
    return op.is_symbolic or any(desc.is_symbolic for desc in attr.operands.values())


def problem_at(op: Op, attr: Attr, sizes: Sizes) -> tuple[Op, Attr]:
    """The op and its attributes at these sizes, validated again."""
    if not is_symbolic(op, attr):
        return op, attr
    sized_op = op.with_tensors({name: desc_at(desc, sizes) for name, desc in op.descs.items()})
    if not attr.operands:
        return sized_op, attr
    return sized_op, attr.with_operands({name: desc_at(desc, sizes) for name, desc in attr.operands.items()})


@contextmanager
def naming_scope(scope: str) -> Iterator[None]:
    """Add the scope, if there is one, to an InvalidArgument that the block raises."""
    try:
        yield
    except InvalidArgument as error:
        if not scope:
            raise
        raise InvalidArgument(f"in {scope!r}, {error}") from None


class Lifetime(NamedTuple):
    """The numbers of the first and the last step that use a slot."""

    first: int
    last: int


def lifetimes(steps: Iterable[ScheduledStep]) -> dict[Slot, Lifetime]:
    spans: dict[Slot, Lifetime] = {}
    for number, step in enumerate(steps):
        for place in step.places.values():
            first = spans[place.slot].first if place.slot in spans else number
            spans[place.slot] = Lifetime(first, number)
    return spans
