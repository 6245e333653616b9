"""A binding: a schedule at one set of sizes, with a primitive and memories for each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from primlib.graph.runtime.arena import plan_arena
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
    """

    def __init__(
        self,
        sizes: Sizes,
        steps: Sequence[ScheduledStep],
        primitives: Sequence[Primitive],
        lasting: Memories,
        limit: int,
        reason: str = "",
    ) -> None:
        self.sizes = sizes
        self.reason = reason
        self.primitives = primitives
        self.steps = [_with_scratch(step, primitive) for step, primitive in zip(steps, primitives)]
        self.arena = plan_arena(self.steps, limit)
        self._lasting = lasting
        self._arguments: defaultdict[MemoryKey, list[_StepArgument]] = defaultdict(list)
        for number, step in enumerate(self.steps):
            for name, place in step.places.items():
                key, offset = self._locate(place)
                self._arguments[key].append(_StepArgument(number, name, place.desc, offset))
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
            for step, name, desc, offset in self._arguments.get(key, ()):
                is_whole = offset == 0 and desc == memory.desc
                views[step][name] = memory if is_whole else memory.view(desc, offset)
        return views


def _with_scratch(step: ScheduledStep, primitive: Primitive) -> ScheduledStep:
    """The step with a temporary for its scratch, whose size only the plan for these sizes knows."""
    nbytes = primitive.pd.scratchpad_size
    if not nbytes:
        return step
    return replace(step, places={**step.places, "scratchpad": Slot(MemoryDesc((nbytes,), "u8")).whole})
