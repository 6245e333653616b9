"""A binding: a schedule at one set of sizes, with a primitive and memories for each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from primlib.graph.runtime.arena import ArenaPlan, plan_arena
from primlib.graph.runtime.schedule import Place, ScheduledStep, Sizes, Slot
from primlib.layout import MemoryDesc
from primlib.planning.bound import BoundCall
from primlib.planning.primitive import Primitive
from primlib.runtime.memory import Memory

# A memory that slots lie in: the kind and the name of a slot, or "temporary" and the number of a buffer of the arena.
MemoryKey = tuple[str, str | int]
Memories = Mapping[MemoryKey, Memory]


class _StepArgument(NamedTuple):
    """An argument of a step, inside one of the binding's memories."""

    step: int
    name: str
    desc: MemoryDesc
    offset: int


class Binding:
    """Runs `steps`, which have fixed sizes, with one of `primitives` each.

    `lasting` has the memories that are the same in every run: the state, the constants and the numbers. The inputs,
    the outputs and the arena come with each run. `reason` says why these sizes needed a schedule of their own, if so.
    `like` is the arena's plan at other sizes.
    """

    def __init__(
        self,
        sizes: Sizes,
        steps: Sequence[ScheduledStep],
        primitives: Sequence[Primitive],
        lasting: Memories,
        limit: int,
        reason: str = "",
        like: ArenaPlan | None = None,
    ) -> None:
        self.sizes = sizes
        self.reason = reason
        self.primitives = primitives
        self.steps = [_with_scratch(step, primitive) for step, primitive in zip(steps, primitives)]
        self.arena = plan_arena(self.steps, limit, like)
        self.first_change = len(steps)  # the number of the first step that writes to the state
        self._lasting = lasting
        self._arguments: defaultdict[MemoryKey, list[_StepArgument]] = defaultdict(list)
        for number, step in enumerate(self.steps):
            for name, place in step.places.items():
                key, offset = self._locate(place)
                self._arguments[key].append(_StepArgument(number, name, place.desc, offset))
                if place.slot.kind == "state" and number < self.first_change and name in step.outputs:
                    self.first_change = number
        self._is_compiled = False
        self._calls: list[BoundCall] | None = None
        self._bound_to: Memories = {}

    def calls_on(self, memories: Memories) -> list[BoundCall]:
        """A call for each step, on these inputs, outputs and buffers of the arena.

        The calls are kept, so the next run sets only the arguments that lie in another memory than before.
        """
        if self._calls is None:
            views = self._views({**self._lasting, **memories})
            self._calls = [BoundCall(primitive, views[number]) for number, primitive in enumerate(self.primitives)]
        elif memories != self._bound_to:
            changed = {key: memory for key, memory in memories.items() if memory is not self._bound_to.get(key)}
            calls = self._calls
            self.release()  # so that a failure leaves no call half changed
            for number, arguments in self._views(changed).items():
                calls[number].rebind(arguments)
            self._calls = calls
        self._bound_to = memories
        return self._calls

    def wait_for_compiles(self) -> None:
        """Return when the kernels of every step are built."""
        if not self._is_compiled:
            for primitive in dict.fromkeys(self.primitives):
                primitive.prepare()
            self._is_compiled = True

    def release(self) -> None:
        """Let go of the memories of the last run."""
        self._calls = None
        self._bound_to = {}

    def _locate(self, place: Place) -> tuple[MemoryKey, int]:
        """The memory that a place lies in, and its offset there."""
        assert isinstance(place.offset, int)
        slot = place.slot
        if slot.kind != "temporary":
            return (slot.kind, slot.name), place.offset
        buffer, start = self.arena.positions[slot]
        return ("temporary", buffer), start + place.offset

    def _views(self, memories: Memories) -> dict[int, dict[str, Memory]]:
        """The arguments that lie in these memories, by the number of the step."""
        views: defaultdict[int, dict[str, Memory]] = defaultdict(dict)
        for key, memory in memories.items():
            made = {(id(memory.desc), 0): memory}  # many steps see the same bytes through the same descriptor
            for step, name, desc, offset in self._arguments.get(key, ()):
                if (id(desc), offset) not in made:
                    is_whole = offset == 0 and desc == memory.desc
                    made[id(desc), offset] = memory if is_whole else memory.view(desc, offset)
                views[step][name] = made[id(desc), offset]
        return views


def _with_scratch(step: ScheduledStep, primitive: Primitive) -> ScheduledStep:
    """The step with a temporary for its scratch, whose size only the plan for these sizes knows."""
    nbytes = primitive.pd.scratchpad_size
    if not nbytes:
        return step
    return replace(step, places={**step.places, "scratchpad": Slot(MemoryDesc((nbytes,), "u8")).whole})
