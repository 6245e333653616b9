"""The runner holds a program's schedule, weights, state and arena, and makes a binding for each set of sizes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from primlib.cpu.arrays import evaluate
from primlib.dtypes import convert
from primlib.errors import InvalidArgument
from primlib.graph.ir import Graph
from primlib.graph.runtime.arena import ArenaPlan
from primlib.graph.runtime.binding import Binding, Memories, MemoryKey
from primlib.graph.runtime.interrupts import interrupts_held
from primlib.graph.runtime.lowering import lower
from primlib.graph.runtime.primitives import StepPrimitives, UnsuitableChoice
from primlib.graph.runtime.recent import RecentItems
from primlib.graph.runtime.schedule import PinnedChoice, PortDescs, Schedule, Sizes
from primlib.graph.runtime.sizes import sizes_text
from primlib.graph.runtime.storage import MAX_BUFFER, GrowingBuffers, side_by_side
from primlib.graph.runtime.stored import RestoredSchedule
from primlib.graph.runtime.weights import PrivateWeights, Weights
from primlib.planning import takeover
from primlib.planning.bound import BoundCall, enqueue_all
from primlib.planning.dispatch import PrimitiveDesc
from primlib.planning.primitive import Primitive
from primlib.planning.replay import Replay
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.runtime.threads import meanwhile

MAX_BINDINGS = 32  # sets of sizes that have come back, and that a program keeps planned
SLOW_TO_PACK = 2**24  # bytes of constants, from which the kernels for the typical sizes compile in the meantime


class _PreparedSchedule(NamedTuple):
    """A schedule, with all that its bindings share."""

    schedule: Schedule
    constants: Mapping[str, Memory]
    planned: Mapping[PinnedChoice, PrimitiveDesc]
    primitives: list[Primitive]  # held so that every binding finds them


class Runner:
    """Runs the nodes of a graph as they are. One thread at a time may use it.

    It adopts the memories in `shared_state`, and makes those of the other state. Its schedule is chosen at the sizes
    `typical`, which has one for each Dim of the graph. With `restored`, the graph need have no more than its outputs.
    With `exact`, no dim is `varying` for the planners. `port_descs` has the layouts of the inputs and outputs that are
    not row-major, and of the state that each run brings as it brings those.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        shared_state: Mapping[str, Memory],
        typical: Sizes,
        max_buffer: int = MAX_BUFFER,
        restored: RestoredSchedule | None = None,
        exact: bool = False,
        port_descs: PortDescs | None = None,
    ) -> None:
        self._is_exact = exact
        self.port_descs = dict(port_descs or {})
        self.engine = weights.engine
        self.typical = typical
        self.outputs = {name: value.desc for name, value in graph.outputs.items()}
        self.bindings = RecentItems[Binding](MAX_BINDINGS)
        self.release = functools.partial(_release_all, self.bindings)
        self.arena = GrowingBuffers(self.engine, self.release)
        self._weights = weights
        self._limit = min(max_buffer, self.engine.max_allocation or MAX_BUFFER)
        self._primitives = StepPrimitives(self.engine, may_stand_in=not exact)
        self.deferred = self._primitives.deferred
        self._runs = 0  # at all sizes
        self.state = _state_of(graph, shared_state, self.port_descs, self.engine, self._limit)
        self._last_stream: Stream | None = None
        self._exact_sizes: set[frozenset[tuple[str, int]]] = set()
        self._largest_arena: ArenaPlan | None = None
        self._graph: Graph | None = None
        self._restored = restored
        if restored is not None:
            self._prepared = _PreparedSchedule(restored.schedule, restored.constants, restored.planned, [])
            return
        try:
            self._prepared = self._prepare(graph, typical)
        except InvalidArgument as error:
            if not typical:
                raise
            advice = "give the Dim a max, or compile with other sizes as typical="
            raise InvalidArgument(f"at the typical sizes {sizes_text(typical)}: {error}; {advice}") from None
        # Only a graph with Dims may be lowered again. Any other goes, and the constants that folding made go with it.
        self._graph = graph if typical else None

    @property
    def prepared(self) -> _PreparedSchedule:
        return self._prepared

    @property
    def schedule(self) -> Schedule:
        return self._prepared.schedule

    def binding(self, sizes: Sizes) -> Binding:
        """The binding for these sizes. A new one starts the compiles that it needs."""
        return self.bindings.get(frozenset(sizes.items()), lambda: self._new_binding(sizes))

    def make_exact(self, binding: Binding) -> None:
        """Give the binding's sizes their exact kernels from now on, even after it has left the cache."""
        key = frozenset(binding.sizes.items())
        if key not in self._exact_sizes:
            binding.make_exact()
            self._exact_sizes.add(key)

    def calls(self, binding: Binding, ports: Memories) -> Replay:
        """The binding's calls on these inputs and outputs, and on the arena, which grows if it must."""
        binding.adopt_winners()
        memories = dict(ports)
        for number, nbytes in enumerate(binding.arena.buffers):
            memories["temporary", number] = self.arena.get(number, nbytes)
        return binding.calls_on(memories)

    def run(self, stream: Stream, binding: Binding, replay: Replay, may_wait: bool = False) -> None:
        """Enqueue all of a binding's calls. An interrupt cannot come between two changes of state."""
        binding.count_run()
        self._runs += 1
        if self._runs >= takeover.RUNS_BEFORE_TRIAL:  # a successor serves every batch, so runs at any sizes count
            binding.begin_handovers()
        calls, first_change = replay.calls, binding.first_change
        if replay.try_to_record():
            self._follow_last_run(stream)
            if not (may_wait and replay.run_as_one_launch(stream)):
                with interrupts_held() if first_change < len(calls) else contextlib.nullcontext():
                    replay.enqueue(stream)
            return
        self.enqueue(stream, calls[:first_change])
        if first_change < len(calls):
            binding.wait_for_compiles()
            with interrupts_held():
                self.enqueue(stream, calls[first_change:])

    def enqueue(self, stream: Stream, calls: list[BoundCall]) -> None:
        """Enqueue some of a binding's calls without waiting."""
        self._follow_last_run(stream)
        enqueue_all(stream, calls)

    def _follow_last_run(self, stream: Stream) -> None:
        """Make the stream's next work follow all earlier runs, with which it shares the arena and the state."""
        if self._last_stream is not None and self._last_stream is not stream:
            stream.run_after(self._last_stream)
        self._last_stream = stream

    def _prepare(self, graph: Graph, typical: Sizes) -> _PreparedSchedule:
        """Lower the graph, pack its constants, and start to compile the steps whose sizes are fixed."""
        state_descs = {name: memory.desc for name, memory in self.state.items()}
        schedule, constants, planned = lower(graph, self.engine, state_descs, typical, self._is_exact, self.port_descs)
        for slot in (place.slot for step in schedule.steps for place in step.places.values()):
            if (slot.kind, slot.name) in self.port_descs:
                self.port_descs[slot.kind, slot.name] = slot.desc  # an "any" is decided once, for all sizes
        fixed = [step.choice for step in schedule.steps if not step.choice.is_symbolic]
        pack = functools.partial(self._weights.pack, constants, graph.constants, self._limit)
        with meanwhile(pack) as packed:  # NumPy lays the weights out while Python renders the kernels
            self._primitives.decide_on_stand_ins(fixed, planned)
            primitives = [self._primitives.fixed(choice, planned) for choice in fixed]
            if typical and sum(slot.desc.nbytes for slot in constants) >= SLOW_TO_PACK:
                with contextlib.suppress(InvalidArgument, UnsuitableChoice):  # a run at these sizes deals with them
                    sized = schedule.at(typical, self._is_exact)
                    primitives += self._primitives.for_steps(schedule, sized, planned, typical, may_refuse=True)
        return _PreparedSchedule(schedule, packed.result(), planned, primitives)

    def _new_binding(self, sizes: Sizes) -> Binding:
        try:
            return self._bind(self._prepared, sizes)
        except UnsuitableChoice as unsuitable:
            if self._graph is None:
                assert self._restored is not None
                self._graph = self._restored.make_graph()
            return self._bind(self._prepare(self._graph, sizes), sizes, reason=str(unsuitable))

    def _bind(self, prepared: _PreparedSchedule, sizes: Sizes, reason: str = "") -> Binding:
        try:
            schedule = prepared.schedule.at(sizes, self._is_exact)
        except InvalidArgument as error:
            raise InvalidArgument(f"the program cannot run at {sizes_text(sizes)}: {error}") from None
        primitives = self._primitives.for_steps(
            prepared.schedule, schedule, prepared.planned, sizes, may_refuse=not reason
        )
        lasting: dict[MemoryKey, Memory] = {}
        named = {"state": self.state, "constant": prepared.constants, "number": self._numbers(schedule)}
        for kind, memories in named.items():
            lasting |= {(kind, name): memory for name, memory in memories.items()}
        binding = Binding(sizes, schedule.steps, primitives, lasting, self._limit, reason, self._largest_arena)
        if frozenset(sizes.items()) in self._exact_sizes:
            binding.make_exact()
        if self._largest_arena is None or binding.arena.nbytes > self._largest_arena.nbytes:
            self._largest_arena = binding.arena
        return binding

    def _numbers(self, schedule: Schedule) -> dict[str, Memory]:
        """A memory for each of a sized schedule's numbers."""
        if not schedule.numbers:
            return {}
        places = (place for step in schedule.steps for place in step.places.values())
        descs = {place.slot.name: place.slot.desc for place in places if place.slot.kind == "number"}
        memories = dict(zip(descs, side_by_side(list(descs.values()), self.engine, self._limit)))
        for name, memory in memories.items():
            formula, operands = schedule.numbers[name]
            with np.errstate(all="ignore"):
                number = evaluate(formula, {operand: np.array(size, np.float64) for operand, size in operands.items()})
                memory.write(np.broadcast_to(convert(number.reshape(1), memory.desc.dtype), memory.desc.dims))
        return memories


def _state_of(
    graph: Graph, shared: Mapping[str, Memory], brought: PortDescs, engine: Engine, limit: int
) -> dict[str, Memory]:
    """The memory of each state: the shared one, or a new one with the state's first contents.

    A language model's caches share a buffer, which on a CPU gets huge pages and so is read faster.
    """
    held = {name: value for name, value in graph.states.items() if ("state", name) not in brought}
    new = {name: value for name, value in held.items() if name not in shared}
    attended = {x for node in graph.nodes if node.op.family == "cached_attention" for x in node.inputs.values()}
    caches = {name: value.desc for name, value in new.items() if value in attended}
    memories = dict(zip(caches, side_by_side(list(caches.values()), engine, limit)))
    for name, value in new.items():
        if name not in memories:
            memories[name] = Memory(value.desc, engine)
        memories[name].write(np.broadcast_to(graph.initial[value], value.desc.dims))
    return {name: memories.get(name) or shared[name] for name in held}


def _release_all(bindings: RecentItems[Binding]) -> None:
    for binding in bindings.values():
        binding.release()


def evaluate_on_host(graph: Graph) -> dict[str, np.ndarray]:
    """The outputs of a graph that has no inputs, computed by the NumPy engine."""
    engine = Engine("cpu")
    runner = Runner(graph, PrivateWeights(engine), shared_state={}, typical={})
    outputs = {name: Memory(desc, engine) for name, desc in runner.outputs.items()}
    ports: Memories = {("output", name): memory for name, memory in outputs.items()}
    runner.calls(runner.binding({}), ports).enqueue(Stream(engine))
    return {name: outputs[name].to_numpy().reshape(value.dims) for name, value in graph.outputs.items()}
