"""A binding: a schedule at one set of sizes, with a primitive and memories for each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from primlib.graph.runtime.arena import ArenaPlan, plan_arena
from primlib.graph.runtime.schedule import Place, ScheduledStep, Sizes, Slot
from primlib.layout import MemoryDesc
from primlib.planning import takeover
from primlib.planning.bound import BoundCall
from primlib.planning.primitive import Primitive
from primlib.planning.replay import Replay
from primlib.planning.stand_ins import Handover, StandIn
from primlib.planning.takeover import Trial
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
        self._steps_without_scratch = steps
        self._lasting = lasting
        self._limit = limit
        self._runs = 0
        self._has_begun_handovers = False
        self._trials: dict[Primitive, Trial[Primitive]] = {}  # until their winners have taken over
        self._set_up(primitives, like)

    def _set_up(self, primitives: Sequence[Primitive], like: ArenaPlan | None) -> None:
        """Lay out the arena for these primitives, and find where each argument lies."""
        steps = [_with_scratch(step, primitive) for step, primitive in zip(self._steps_without_scratch, primitives)]
        arena = plan_arena(steps, self._limit, like)
        first_change = len(steps)
        arguments: defaultdict[MemoryKey, list[_StepArgument]] = defaultdict(list)
        for number, step in enumerate(steps):
            for name, place in step.places.items():
                key, offset = _locate(place, arena)
                arguments[key].append(_StepArgument(number, name, place.desc, offset))
                if place.slot.kind == "state" and number < first_change and name in step.outputs:
                    first_change = number
        stand_ins = list(dict.fromkeys(own for own in primitives if isinstance(own, StandIn)))
        # No call comes between these assignments, so Ctrl-C finds all of them done or none.
        self.replay: Replay | None = None  # on the memories of the last run
        self._bound_to: Memories = {}
        self._is_compiled = False
        self.primitives = primitives
        self._stand_ins = stand_ins
        self.steps = steps
        self.arena = arena
        self._arguments = arguments
        self.first_change = first_change  # the number of the first step that writes to the state

    def count_run(self) -> None:
        """Once these sizes have come back often enough, their exact kernels go on trial in the background."""
        self._runs += 1
        if self._runs == takeover.RUNS_BEFORE_TRIAL:
            settled = [own for own in dict.fromkeys(self.primitives) if not isinstance(own, StandIn)]
            self._trials |= {own: Trial(own) for own in settled if takeover.wants_trial(own)}

    def begin_handovers(self) -> None:
        """Compile the successors of the stand-ins in the background, once. After a failure, a stand-in stays."""
        if not self._has_begun_handovers:
            self._has_begun_handovers = True
            self._trials |= {own: Handover(own, self._stand_ins) for own in self._stand_ins}

    def replace_stand_ins(self) -> None:
        """Give every step that is on a stand-in its own kernels now. They all start to compile."""
        if self._stand_ins:
            for stand_in in self._stand_ins:
                stand_in.is_replaced = True
                self._trials.pop(stand_in, None)
            self._set_up([own.successor() if isinstance(own, StandIn) else own for own in self.primitives], self.arena)

    def finish_trials(self) -> None:
        for trial in self._trials.values():
            trial.finish()

    def adopt_winners(self) -> None:
        """Let the exact kernels that have won take over, once all the trials are over."""
        trials = self._trials
        if trials and all(trial.is_over for trial in trials.values()):
            self._trials = {}
            self._set_up([trials[own].winner if own in trials else own for own in self.primitives], self.arena)

    def make_exact(self) -> None:
        """Give every step its exact kernels, with no trial."""
        self.replace_stand_ins()
        twins = {own: takeover.exact_twin(own) for own in dict.fromkeys(self.primitives)}
        self._trials = {}
        self._set_up([twins[own] for own in self.primitives], self.arena)

    def calls_on(self, memories: Memories) -> Replay:
        """A call for each step, on these inputs, outputs and buffers of the arena.

        The calls are kept, so the next run sets only the arguments that lie in another memory than before.
        """
        replay = self.replay
        if replay is None:
            views = self._views({**self._lasting, **memories})
            replay = Replay([BoundCall(primitive, views[number]) for number, primitive in enumerate(self.primitives)])
        elif memories != self._bound_to:
            changed = {key: memory for key, memory in memories.items() if memory is not self._bound_to.get(key)}
            self.release()  # so that a failure leaves no call half changed
            replay.rebind(self._views(changed))
        self.replay = replay
        self._bound_to = memories
        return replay

    def is_bound_to(self, memories: Memories) -> bool:
        return all(memory is self._bound_to.get(key) for key, memory in memories.items())

    def wait_for_compiles(self) -> None:
        """Return when the kernels of every step are built."""
        if not self._is_compiled:
            for primitive in dict.fromkeys(self.primitives):
                primitive.prepare()
            self._is_compiled = True

    def release(self) -> None:
        """Let go of the memories of the last run."""
        self.replay = None
        self._bound_to = {}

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


def _locate(place: Place, arena: ArenaPlan) -> tuple[MemoryKey, int]:
    """The memory that a place lies in, and its offset there."""
    assert isinstance(place.offset, int)
    slot = place.slot
    if slot.kind != "temporary":
        return (slot.kind, slot.name), place.offset
    buffer, start = arena.positions[slot]
    return ("temporary", buffer), start + place.offset


def _with_scratch(step: ScheduledStep, primitive: Primitive) -> ScheduledStep:
    """The step with a temporary for its scratch, whose size only the plan for these sizes knows."""
    nbytes = primitive.pd.scratchpad_size
    if not nbytes:
        return step
    return replace(step, places={**step.places, "scratchpad": Slot(MemoryDesc((nbytes,), "u8")).whole})
