"""A compiled graph."""

from __future__ import annotations

import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from primlib.errors import InvalidArgument, Unimplemented, check_int, check_type
from primlib.graph import saving
from primlib.graph.files import FilePath
from primlib.graph.ir import Graph, Value, check_name
from primlib.graph.ops.elementwise import EXACT_IN_F32
from primlib.graph.ops.movement import locate_index
from primlib.graph.passes import folding, fusion, integers, patterns
from primlib.graph.runtime.machine import MAX_BUFFER, Machine
from primlib.graph.runtime.profile import Profile, Timing, listing
from primlib.runtime.arrays import as_array
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

PASSES = (
    folding.drop_dead_nodes,
    folding.fold_constants,
    folding.fold_batch_norms,
    folding.inline_numbers,
    fusion.fuse_maps,
    patterns.find_patterns,
    folding.drop_dead_nodes,
    fusion.fuse_post_ops,
    fusion.order_inputs,
    folding.drop_dead_nodes,
)


class Program:
    """A graph, compiled for an engine. It owns all the memory that a run needs.

    `state` gives memories, by name, to use as the graph's state with the values that they hold, so that programs can
    share it. `optimize=False` leaves out folding and fusion. `max_buffer` caps each of the arena's buffers, in bytes.
    """

    def __init__(
        self,
        graph: Graph,
        engine: Engine | None = None,
        *,
        state: Mapping[str, Memory] | None = None,
        optimize: bool = True,
        max_buffer: int = MAX_BUFFER,
    ) -> None:
        self.engine = Engine() if engine is None else check_type("engine", engine, Engine)
        self._graph, compiled = check_type("graph", graph, Graph).copy(), graph.copy()
        shared = _check_shared(graph, self.engine, {} if state is None else state)
        self._guards = integers.make_exact(compiled, self.engine)
        for run_pass in PASSES if optimize else ():
            run_pass(compiled)
        self._machine = Machine(compiled, self.engine, shared, check_int("max_buffer", max_buffer, 1))
        compiled.constants.clear()  # a graph and its values form a cycle, which only a full collection would free
        self._unset, self._has_run, self._lock = dict.fromkeys(graph.inputs), False, threading.RLock()

    @property
    def inputs(self) -> Mapping[str, Value]:
        """Each has `dims` and `dtype`, as do the `outputs`."""
        return MappingProxyType(self._graph.inputs)

    @property
    def outputs(self) -> Mapping[str, Value]:
        return MappingProxyType(self._graph.outputs)

    @property
    def state(self) -> Mapping[str, Memory]:
        return MappingProxyType(self._machine.state)

    @property
    def arena_size(self) -> int:
        """The bytes that hold all temporaries and scratch."""
        return sum(self._machine.arena.buffers)

    @property
    def live_size(self) -> int:
        """The most bytes of them that are in use at one step."""
        return self._machine.arena.live

    def run(self, inputs: Mapping[str, ArrayLike] | None = None) -> dict[str, np.ndarray]:
        """Set these inputs, execute, and read every output."""
        if not isinstance(inputs, Mapping | None):
            raise InvalidArgument(f"inputs has type {type(inputs).__name__}; it must map names to arrays")
        with self._lock:
            for name, array in (inputs or {}).items():
                self.set(check_name("input", name, self.inputs), array)
            self.execute()
            return {name: self.read(name) for name in self.outputs}

    def set(self, name: str, array: ArrayLike, *, pad: bool = False) -> None:
        """Give an input or a state its values, until they are set again. `pad` fills short dims up with zeros."""
        value, memory = self._find(name, "input", self.inputs, self._machine.inputs)
        try:
            values = as_array(array)
            if pad and values.ndim == value.ndim and all(np.less_equal(values.shape, value.dims)):
                given, values = values, np.zeros_like(values, shape=value.dims)
                values[tuple(map(slice, given.shape))] = given
            if values.shape != value.dims:
                rule = "of that rank and no larger" if pad else "equal, or smaller with pad=True"
                raise InvalidArgument(f"array has shape {values.shape}; for dims {value.dims} it must be {rule}")
            with self._lock:
                memory.write(np.atleast_1d(values))
                self._unset.pop(name, None)
        except ValueError as error:
            raise InvalidArgument(f"{name!r}: {error}") from None

    def execute(self, *, progress: Callable[[range], Iterable[int]] | None = None) -> None:
        """Run every step and wait, once. Nothing is allocated.

        `progress`, such as `tqdm`, wraps the steps' numbers. Each step is then waited for, and so is its compile.
        """
        with self._lock:
            if self._unset:
                raise InvalidArgument(f"the inputs {list(self._unset)} have no values; set them before running")
            if progress is None:
                self._machine.execute()
            else:
                for number in progress(range(len(self._machine.steps))):
                    self._time_step(number)
            self._has_run = False
            for name, scope in self._guards.items():
                if (peak := self._machine.outputs[name].to_numpy().item()) >= EXACT_IN_F32:
                    rule = f"without f64, {self.engine.name} computes them exactly only below 2^24"
                    raise Unimplemented(f"integers{f' in {scope!r}' * bool(scope)} come to {peak:.0f}; {rule}")
            self._has_run = True

    def read(self, name: str, index: Any = ...) -> np.ndarray:
        """A copy of an output or a state, or of its part `[index]`. Only the bytes that the part spans are fetched."""
        value, memory = self._find(name, "output", self.outputs, self._machine.outputs)
        with self._lock:
            if name in self.outputs and not self._has_run:
                raise InvalidArgument(f"output {name!r} has no values; run the program first")
            if index is ...:
                return memory.to_numpy().reshape(value.dims)
            region, backwards, dims = locate_index(value, index)
            if (located := region.locate(memory.desc)) is None:
                return np.array(self.read(name)[index])
            return np.flip(memory.view(*located).to_numpy(), tuple(backwards)).reshape(dims).copy()

    def profile(self, repeats: int = 3) -> Profile:
        """Each step's median time, waited for on its own, after one run to warm up. The state is left as it was."""
        repeats, machine = check_int("repeats", repeats, 1), self._machine
        with self._lock:
            before = {name: machine.state[name].to_numpy() for name in self._graph.updates}
            try:
                self.execute()
                runs = [[*map(self._time_step, range(len(machine.steps)))] for _ in range(repeats)]
            finally:
                for name, values in before.items():
                    machine.state[name].write(values)
        rows = zip(self._lines(), machine.primitives, machine.steps, map(statistics.median, zip(*runs)))
        return Profile(tuple(Timing(line, run.impl_name, step.scope, seconds) for line, run, step, seconds in rows))

    def save(self, path: FilePath) -> None:
        """Save the graph as it was given, with the state as it is now."""
        graph = self._graph.copy()
        with self._lock:
            graph.initial = {x: self.state[name].to_numpy().reshape(x.dims) for name, x in graph.states.items()}
        saving.save(graph, path)

    def __str__(self) -> str:
        sizes = f"arena: {self.arena_size} bytes in {len(self._machine.arena.buffers)} buffers, {self.live_size} live"
        return "\n".join([*self._lines(), sizes])

    def _time_step(self, number: int) -> float:
        """Execute one step, and wait for it."""
        machine, start = self._machine, time.perf_counter()
        machine.primitives[number].execute(machine.stream, **machine.arguments[number])
        machine.stream.wait()
        return time.perf_counter() - start

    def _lines(self) -> list[str]:
        return listing(self._machine.steps, [primitive.impl_name for primitive in self._machine.primitives])

    def _find(
        self, name: str, kind: str, values: Mapping[str, Value], memories: Mapping[str, Memory]
    ) -> tuple[Value, Memory]:
        if isinstance(name, str) and name in values:
            return values[name], memories[name]
        check_name(f"{kind} or state", name, {**values, **self._graph.states})
        return self._graph.states[name], self.state[name]


def _check_shared(graph: Graph, engine: Engine, state: Mapping[str, Memory]) -> Mapping[str, Memory]:
    if not isinstance(state, Mapping):
        raise InvalidArgument(f"state has type {type(state).__name__}; it must map names to memories")
    for name, memory in state.items():
        value, desc = graph.states[check_name("state", name, graph.states)], check_type(name, memory, Memory).desc
        if (desc.dims, desc.dtype, memory.engine) != (value.desc.dims, value.dtype, engine):
            raise InvalidArgument(f"state {name!r} is {memory}; it must be {value.desc.dims} {value.dtype} on {engine}")
        if not desc.is_dense or desc.packing:
            raise InvalidArgument(f"state {name!r} is {desc}; it must be dense, and not packed")
    ordered = sorted((item for item in state.items() if item[1].desc.size), key=lambda item: item[1]._start)
    for (name, memory), (other, following) in itertools.pairwise(ordered):
        if following._start < memory._end:
            raise InvalidArgument(f"state {name!r} overlaps {other!r}; each needs memory of its own")
    return state
