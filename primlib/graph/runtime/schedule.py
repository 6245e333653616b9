"""A schedule: the primitives that compute a graph, in order, over places in slots of memory. It holds no memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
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
PortKey = tuple[SlotKind, str]  # "input", "output" or "state", and a name
PortDescs = Mapping[PortKey, MemoryDesc]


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

    @functools.cached_property
    def is_symbolic(self) -> bool:
        return is_symbolic(self.op, self.attr)

    def with_descs(self, change: Callable[[MemoryDesc], MemoryDesc]) -> PinnedChoice:
        """The choice with `change(desc)` in place of each descriptor, validated again. A fixed one stays as it is."""
        if not self.is_symbolic:
            return self
        op = self.op.with_tensors({name: change(desc) for name, desc in self.op.descs.items()})
        operands = self.attr.operands
        if not any(desc.is_symbolic for desc in operands.values()):
            return replace(self, op=op)
        attr = self.attr.with_operands({name: change(desc) for name, desc in operands.items()})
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

    def at(self, sizes: Sizes, exact: bool = False) -> Schedule:
        """The schedule with integers throughout. It raises if the graph makes no sense at these sizes.

        Unless `exact`, the dims that were symbolic are `varying` in the steps' problems, so that sizes share kernels.
        """
        if not sizes:
            return self
        for view, scope in self.symbolic_slices:
            with naming_scope(scope):
                view.check_at(sizes)
        # Layers repeat, and hashing a symbolic descriptor is slow. So each distinct part is found by its identity.
        descs: dict[int, MemoryDesc] = {}
        choices: dict[int, PinnedChoice] = {}
        slots: dict[Slot, Slot] = {}

        def sized_desc(desc: MemoryDesc) -> MemoryDesc:
            if id(desc) not in descs:
                descs[id(desc)] = desc_at(desc, sizes) if exact else desc.at(sizes)
            return descs[id(desc)]

        def sized_place(place: Place) -> Place:
            slot, desc, offset = place
            if not (slot.desc.is_symbolic or desc.is_symbolic) and isinstance(offset, int) and desc.size:
                return place
            if slot not in slots:
                is_fixed = not slot.desc.is_symbolic
                slots[slot] = slot if is_fixed else Slot(sized_desc(slot.desc).fixed(), slot.kind, slot.name)
            sized = sized_desc(desc).fixed()
            return Place(slots[slot], sized, evaluate(offset, sizes) if offset != 0 and sized.size else 0)

        steps = []
        for step in self._steps_sharing_parts:
            try:
                places = {name: sized_place(place) for name, place in step.places.items()}
                if id(step.choice) not in choices:
                    choices[id(step.choice)] = step.choice.with_descs(sized_desc)
            except InvalidArgument:
                with naming_scope(step.scope):
                    raise
            steps.append(ScheduledStep(choices[id(step.choice)], places, step.scope, step.is_copy))
        numbers = {name: number.at(sizes) for name, number in self.numbers.items()}
        return Schedule(tuple(steps), numbers, ())

    @functools.cached_property
    def _steps_sharing_parts(self) -> list[ScheduledStep]:
        """The steps, in which equal choices are one object, and so are descriptors that are spelled alike."""
        descs: dict[Hashable, MemoryDesc] = {}

        def shared(desc: MemoryDesc) -> MemoryDesc:
            return descs.setdefault((desc, desc.order, desc.block_strides), desc)

        shared_slot = functools.cache(lambda slot: replace(slot, desc=shared(slot.desc)))
        shared_choice = functools.cache(lambda choice: choice.with_descs(shared))
        steps = []
        for step in self.steps:
            places = {}
            for name, (slot, desc, offset) in step.places.items():
                places[name] = Place(shared_slot(slot), shared(desc), offset)
            steps.append(replace(step, choice=shared_choice(step.choice), places=places))
        return steps


def desc_at(desc: MemoryDesc, sizes: Sizes) -> MemoryDesc:
    """The descriptor at these sizes, as a memory has it."""
    return desc.at(sizes).fixed()


def is_symbolic(op: Op, attr: Attr) -> bool:
    """Whether a problem needs sizes. Even an operand of fixed dims does, if it is a slice of a symbolic tensor."""
    return op.is_symbolic or any(desc.is_symbolic for desc in attr.operands.values())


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
    firsts: dict[Slot, int] = {}
    lasts: dict[Slot, int] = {}
    for number, step in enumerate(steps):
        for place in step.places.values():
            firsts.setdefault(place.slot, number)
            lasts[place.slot] = number
    return {slot: Lifetime(first, lasts[slot]) for slot, first in firsts.items()}
