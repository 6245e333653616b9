"""A compiled graph."""

from __future__ import annotations

import contextlib
import functools
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from primlib.dims import solve
from primlib.errors import InvalidArgument, Unimplemented, check_int, check_type
from primlib.graph import saving
from primlib.graph.files import FilePath
from primlib.graph.ir import Graph, OwnedGraph, Value, check_name
from primlib.graph.ops.indexing import select
from primlib.graph.ops.maps import EXACT_IN_F32
from primlib.graph.passes import integers
from primlib.graph.passes.pipeline import run_passes
from primlib.graph.runtime.binding import Binding, MemoryKey
from primlib.graph.runtime.interrupts import interrupts_held
from primlib.graph.runtime.listing import binding_lines, shared_launch_lines, step_lines
from primlib.graph.runtime.ports import OwnPorts, check_apart, check_memories, padded
from primlib.graph.runtime.profile import Profile, StepTime
from primlib.graph.runtime.runner import Runner
from primlib.graph.runtime.schedule import desc_at
from primlib.graph.runtime.sizes import checked_sizes, sizes_text, typical_sizes
from primlib.graph.runtime.storage import MAX_BUFFER
from primlib.graph.runtime.stored import RestoredSchedule
from primlib.graph.runtime.weights import PrivateWeights, Weights
from primlib.layout import MemoryDesc
from primlib.planning.bound import BoundCall, bind_all
from primlib.planning.replay import Replay, prepare_recording
from primlib.runtime.arrays import as_array
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.runtime.threads import unlock_in_forks


class Program:
    """A graph, compiled for an engine. If the graph has Dims, each run takes their sizes from its inputs.

    `run`, or `set`, `execute` and `read`, work on arrays and wait. `enqueue` works on memories and does not.

    `state` gives memories, by name, to use as the graph's state with the values that they hold, so that programs can
    share it. Programs that are given the same `weights` hold equal constants once. `typical` gives the sizes of Dims,
    by name, for which implementations and layouts are chosen. `optimize=False` leaves out folding and fusion.
    `max_buffer` caps each of the arena's buffers, in bytes. With `exact`, each set of sizes gets kernels of its own.
    With `excess_precision`, fusion may leave out the rounding of arithmetic on f16 and bf16.
    """

    def __init__(
        self,
        graph: Graph,
        engine: Engine | None = None,
        *,
        state: Mapping[str, Memory] | None = None,
        optimize: bool = True,
        max_buffer: int = MAX_BUFFER,
        weights: Weights | None = None,
        typical: Mapping[str, int] | None = None,
        exact: bool = False,
        excess_precision: bool = False,
    ) -> None:
        check_type("excess_precision", excess_precision, bool)
        check_type("exact", exact, bool)
        check_type("graph", graph, Graph)
        check_int("max_buffer", max_buffer, 1)
        weights = _weights_for(engine, weights)
        state = {} if state is None else state
        _check_shared_state(graph, weights.engine, state)

        optimized = graph.copy_into(OwnedGraph())
        sizes = typical_sizes(optimized, {} if typical is None else typical)
        guards = _optimize(optimized, weights.engine, optimize, excess_precision)
        runner = Runner(optimized, weights, state, sizes, max_buffer, exact=exact)
        self._start(graph.copy_into(OwnedGraph()), runner, guards)

    @classmethod
    def _restored(cls, ports: Graph, weights: Weights, typical: Mapping[str, int], stored: RestoredSchedule) -> Program:
        """A program from the cache of programs. `ports` is a graph with nothing but its inputs and outputs."""

        def optimized_graph() -> Graph:
            graph = stored.make_graph()
            _optimize(graph, weights.engine, runs_passes=True, excess_precision=True)  # as a model's was compiled
            return graph

        program = cls.__new__(cls)
        runner = Runner(ports, weights, {}, typical, restored=stored._replace(make_graph=optimized_graph))
        program._start(ports, runner, guards={}, make_graph=stored.make_graph)
        return program

    def _start(
        self, graph: Graph, runner: Runner, guards: Mapping[str, str], make_graph: Callable[[], Graph] | None = None
    ) -> None:
        self.engine = runner.engine
        self.notes: list[str] = []  # lines that whoever built the graph wants the listing to show
        self._graph = graph
        self._make_graph = make_graph or functools.partial(_copy_of, graph)  # with all its nodes
        self._runner = runner
        self._guards = guards
        self._is_first_run = True
        self._lock = threading.RLock()
        unlock_in_forks(self)
        self._stream = Stream(self.engine)
        self._ports = OwnPorts(self.engine, self._runner.release)
        self._unset = dict.fromkeys(graph.inputs)  # the inputs without values, in order
        self._has_run = False
        self._binding: Binding | None = None  # the one for the inputs that are set, once it has been looked up
        self._live_size = 0
        for name, value in graph.inputs.items():
            if not value.desc.is_symbolic:
                self._ports.resize(("input", name), value.desc)
        if not runner.typical:
            self._own_calls()  # so that a run allocates nothing

    @property
    def inputs(self) -> Mapping[str, Value]:
        """The inputs by name. Each has `dims` and `dtype`."""
        return MappingProxyType(self._graph.inputs)

    @property
    def outputs(self) -> Mapping[str, Value]:
        """The outputs by name. Each has `dims` and `dtype`."""
        return MappingProxyType(self._graph.outputs)

    @property
    def state(self) -> Mapping[str, Memory]:
        """The memory of each state, by name."""
        return MappingProxyType(self._runner.state)

    @property
    def arena_size(self) -> int:
        """The bytes that hold all temporaries and scratch. With Dims, the arena grows to what the runs have needed."""
        with self._lock:
            return sum(self._runner.arena.sizes)

    @property
    def live_size(self) -> int:
        """The most bytes of the arena that are in use at one step. With Dims, it is the most of any run so far."""
        return self._live_size

    # Running on arrays

    def run(self, inputs: Mapping[str, ArrayLike] | None = None) -> dict[str, np.ndarray]:
        """Set these inputs, execute, and read every output."""
        if not isinstance(inputs, Mapping | None):
            raise InvalidArgument(f"inputs has type {type(inputs).__name__}; it must map names to arrays")
        with self._lock:
            for name, array in (inputs or {}).items():
                self.set(check_name("input", name, self._graph.inputs), array)
            self.execute()
            return {name: self.read(name) for name in self._graph.outputs}

    def set(self, name: str, array: ArrayLike, *, pad: bool = False) -> None:
        """Give an input or a state its values, until they are set again. `pad` fills short fixed dims up with zeros."""
        value = self._find(name, "input", self._graph.inputs)
        try:
            values = padded(as_array(array), value.dims) if pad else as_array(array)
            with self._lock:
                memory = self._memory_to_set(name, value, values.shape, pad)
                view = self._ports.array(("input", name))
                if view is not None and view.dtype == values.dtype:  # it needs no conversion and no check
                    view[...] = values
                else:
                    memory.write(np.atleast_1d(values))
                self._unset.pop(name, None)
        except ValueError as error:
            raise InvalidArgument(f"{name!r}: {error}") from None

    def _memory_to_set(self, name: str, value: Value, shape: tuple[int, ...], pad: bool) -> Memory:
        """The memory of an input or a state, for an array of this shape. An input with Dims takes the shape."""
        key = ("input", name)
        if not value.desc.is_symbolic:
            if shape != value.dims:
                rule = "of that rank and no larger" if pad else "equal, or smaller with pad=True"
                raise InvalidArgument(f"array has shape {shape}; for dims {value.dims} it must be {rule}")
            return self._ports.tensors.get(key) or self._runner.state[name]
        if key in self._ports.tensors and self._ports.tensors[key].desc.dims == shape:
            return self._ports.tensors[key]
        solve({"array": value.dims}, {"array": shape})
        self._unset[name] = None
        self._binding = None
        return self._ports.resize(key, MemoryDesc(shape, value.dtype))

    def prepare(self, sizes: Mapping[str, int] | None = None, *, exact: bool = False) -> None:
        """Plan, and wait for the compiles, so that a run need not. It also replaces stand-ins, and waits for trials.

        `sizes` has the size of each Dim by its name. Without it, the sizes are those of the inputs that are set, and
        the memory for the run is allocated too. `exact` gives these sizes kernels of their own from now on, which may
        round differently.
        """
        check_type("exact", exact, bool)
        with self._lock:
            if sizes is None and self._runner.typical:
                self._check_inputs_are_set()
            binding = self._own_binding() if sizes is None else self._runner.binding(checked_sizes(self._graph, sizes))
            binding.replace_stand_ins()
            if exact:
                self._runner.make_exact(binding)
            binding.wait_for_compiles()
            binding.finish_trials()
            binding.adopt_winners()
            prepare_recording(binding.primitives)
            if sizes is None:
                self._own_calls()

    def execute(self, *, progress: Callable[[range], Iterable[int]] | None = None) -> None:
        """Run every step and wait, once. Nothing is allocated, unless the inputs have sizes that are new.

        `progress`, such as `tqdm`, wraps the steps' numbers. Each step is then waited for, and so is its compile.

        After Ctrl-C, the state is wholly that from before the run, or wholly that after it.
        """
        with self._lock:
            self._check_inputs_are_set()
            replay = self._own_calls()
            calls = replay.calls
            self._has_run = False
            try:
                if progress is None:
                    self._runner.run(self._stream, self._own_binding(), replay, may_wait=True)
                else:
                    self._run_in_steps(self._own_binding(), calls, progress(range(len(calls))))
            finally:
                self._stream.wait()
            if self._is_first_run:  # later sizes may never come again, so they wait for their second run
                self._is_first_run = False
                bind_all(calls)
            self._check_guards()
            self._has_run = True

    def _run_in_steps(self, binding: Binding, calls: list[BoundCall], numbers: Iterable[int]) -> None:
        with contextlib.ExitStack() as held:
            for number in numbers:
                if number == binding.first_change:
                    binding.wait_for_compiles()
                    held.enter_context(interrupts_held())
                self._run_and_wait([calls[number]])

    def _check_inputs_are_set(self) -> None:
        if self._unset:
            raise InvalidArgument(f"the inputs {list(self._unset)} have no values; set them before running")

    def _own_calls(self) -> Replay:
        """The calls that run the program on its own inputs and outputs, at the sizes of the inputs that are set."""
        return self._runner.calls(self._own_binding(), self._ports.buffers)

    def _own_binding(self) -> Binding:
        if self._binding is None:
            binding = self._binding_for({name: self._ports.tensors["input", name] for name in self._graph.inputs})
            self._has_run = False
            for name, desc in self._runner.outputs.items():
                self._ports.resize(("output", name), desc_at(desc, binding.sizes))
            self._binding = binding
        return self._binding

    def _binding_for(self, inputs: Mapping[str, Memory]) -> Binding:
        symbolic = {name: value for name, value in self._graph.inputs.items() if value.desc.is_symbolic}
        declared = {repr(name): value.dims for name, value in symbolic.items()}
        actual = {repr(name): inputs[name].desc.dims for name in symbolic}
        binding = self._runner.binding(solve(declared, actual))
        self._runner.deferred.start(self._lock)
        self._live_size = max(self._live_size, binding.arena.live)
        return binding

    def _run_and_wait(self, calls: list[BoundCall]) -> None:
        try:
            self._runner.enqueue(self._stream, calls)
        finally:
            self._stream.wait()

    def _check_guards(self) -> None:
        """Raise if an integer of the last run was too large for f32. See `integers.make_exact`."""
        for name, scope in self._guards.items():
            peak = self._ports.tensors["output", name].to_numpy().item()
            if peak >= EXACT_IN_F32:
                where = f" in {scope!r}" if scope else ""
                rule = f"without f64, {self.engine.name} computes them exactly only below 2^24"
                raise Unimplemented(f"integers{where} come to {peak:.0f}; {rule}")

    def read(self, name: str, index: Any = ...) -> np.ndarray:
        """A copy of an output or a state, or of its part `[index]`. Only the bytes that the part spans are fetched."""
        value = self._find(name, "output", self._graph.outputs)
        with self._lock:
            if name not in self._graph.outputs:
                memory = self._runner.state[name]
            elif self._has_run:
                memory = self._ports.tensors["output", name]
            else:
                raise InvalidArgument(f"output {name!r} has no values; run the program first")
            dims = memory.desc.dims if value.dims else ()
            if index is ...:
                view = self._ports.array(("output", name))
                return (memory.to_numpy() if view is None else view.copy()).reshape(dims)
            return _read_part(memory, Value(self._graph, dims, value.dtype), index)

    def _find(self, name: str, kind: str, values: Mapping[str, Value]) -> Value:
        """The one of `values` that has this name, or else the state."""
        if isinstance(name, str) and name in values:
            return values[name]
        check_name(f"{kind} or state", name, {**values, **self._graph.states})
        return self._graph.states[name]

    # Running on the caller's stream and memories

    def enqueue(
        self, stream: Stream, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory] | None = None
    ) -> dict[str, Memory]:
        """Enqueue a run on `stream` without waiting, and return the memory of each output.

        `inputs` has a row-major memory for every input; that of a scalar has dims (1,). Results go to the memories in
        `outputs`, and to new ones where it names none. Reading or writing any of them waits for the run.

        Runs share the arena and the state, so the device does them in the order of the calls, even on different
        streams. Any number may be in flight. The first run at new sizes waits for its compiles, and may wait for
        earlier runs if the arena has to grow.
        """
        return self._enqueue(stream, inputs, outputs, may_wait=False)

    def _enqueue(
        self, stream: Stream, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory] | None, may_wait: bool
    ) -> dict[str, Memory]:
        """As `enqueue`. With `may_wait`, the steps may share a launch, which the caller then waits for."""
        if check_type("stream", stream, Stream).engine != self.engine:
            raise InvalidArgument(f"stream is on {stream.engine}; it must be on the program's {self.engine}")
        if self._guards:
            rule = f"without f64, {self.engine.name} must check them after each run, which only run and execute do"
            raise Unimplemented(f"the program computes with s32; {rule}")
        outputs = {} if outputs is None else outputs
        self._check_names(inputs, outputs)
        with self._lock:
            binding = self._binding_for(inputs)
            ports = self._checked_ports(binding, inputs, outputs)
            self._runner.run(stream, binding, self._runner.calls(binding, ports), may_wait)
        return {name: ports["output", name] for name in self._graph.outputs}

    def _check_names(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        check_memories("inputs", inputs, self.engine)
        check_memories("outputs", outputs, self.engine)
        if inputs.keys() != self._graph.inputs.keys():
            raise InvalidArgument(f"the inputs given are {list(inputs)}; the program needs {list(self._graph.inputs)}")
        for name in outputs:
            check_name("output", name, self._graph.outputs)

    def _checked_ports(
        self, binding: Binding, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]
    ) -> dict[MemoryKey, Memory]:
        """The caller's memories, checked against the binding's sizes, and new ones for the outputs left out."""
        ports: dict[MemoryKey, Memory] = {("input", name): memory for name, memory in inputs.items()}
        ports |= {("output", name): memory for name, memory in outputs.items()}
        if len(outputs) == len(self._graph.outputs) and binding.is_bound_to(ports):  # the last run has checked them
            return ports
        for kind, values, given in ("input", self._graph.inputs, inputs), ("output", self._graph.outputs, outputs):
            for name, value in values.items():
                desc = desc_at(value.desc, binding.sizes)
                if name in given and given[name].desc != desc:
                    raise InvalidArgument(f"{kind} {name!r} is {given[name].desc}; the program needs {desc}")
                ports[kind, name] = given.get(name) or Memory(desc, self.engine)
        written = {f"state {name!r}": memory for name, memory in self._runner.state.items()}
        for name, memory in outputs.items():
            if not memory.buffer.writable:
                raise InvalidArgument(f"output {name!r} shares a read-only array; an output must be writable")
            written[f"output {name!r}"] = memory
        check_apart(written, {f"input {name!r}": memory for name, memory in inputs.items()})
        return ports

    # Looking inside

    def profile(self, repeats: int = 3) -> Profile:
        """Each step's median time, waited for on its own, after one run to warm up. The state is left as it was."""
        check_int("repeats", repeats, 1)
        with self._lock:
            before = {name: self._runner.state[name].to_numpy() for name in self._graph.updates}
            try:
                self._check_inputs_are_set()
                self._own_binding().replace_stand_ins()
                self.execute()
                calls = self._own_calls().calls
                runs = [[self._seconds_of(call) for call in calls] for _ in range(repeats)]
            finally:
                for name, values in before.items():
                    self._runner.state[name].write(values)
            binding = self._binding
        assert binding is not None
        times = []
        for number, line in enumerate(binding_lines(binding)):
            seconds = statistics.median(run[number] for run in runs)
            times.append(StepTime(line, binding.primitives[number].impl_name, binding.steps[number].scope, seconds))
        return Profile(tuple(times))

    def _seconds_of(self, call: BoundCall) -> float:
        start = time.perf_counter()
        self._run_and_wait([call])
        return time.perf_counter() - start

    def save(self, path: FilePath) -> None:
        """Save the graph as it was given, with the state as it is now."""
        graph = self._make_graph()
        with self._lock:
            graph.initial = {x: self.state[name].to_numpy().reshape(x.dims) for name, x in graph.states.items()}
        saving.save(graph, path)

    def __str__(self) -> str:
        """The listing: a line for each step, then what was chosen at which sizes, and last the size of the arena."""
        runner = self._runner
        with self._lock:
            if runner.typical:
                lines = step_lines(runner.schedule.steps)
                lines.append(f"implementations and layouts were chosen at {sizes_text(runner.typical)}")
            else:
                lines = binding_lines(runner.binding({}))
            for binding in runner.bindings.values():
                if binding.reason:
                    lines.append(f"they were chosen again at {sizes_text(binding.sizes)}, where {binding.reason}")
                lines += shared_launch_lines(binding)
            buffers = runner.arena.sizes
        lines += self.notes
        lines.append(f"arena: {sum(buffers)} bytes in {len(buffers)} buffers, {self.live_size} live")
        return "\n".join(lines)


def _optimize(graph: Graph, engine: Engine, runs_passes: bool, excess_precision: bool) -> dict[str, str]:
    """Rewrite the graph for the engine, and return its guards. See `integers.make_exact`."""
    guards = integers.make_exact(graph, engine)
    if runs_passes:
        run_passes(graph, excess_precision)
    return guards


def _copy_of(graph: Graph) -> Graph:
    return graph.copy_into(OwnedGraph())


def _weights_for(engine: Engine | None, weights: Weights | None) -> Weights:
    """The weights that a program packs into. Those that are given decide the engine, unless one is given too."""
    if weights is None:
        return PrivateWeights(Engine() if engine is None else engine)
    check_type("weights", weights, Weights)
    if engine is not None and check_type("engine", engine, Engine) != weights.engine:
        raise InvalidArgument(f"weights is on {weights.engine}; it must be on the program's {engine}")
    return weights


def _check_shared_state(graph: Graph, engine: Engine, state: Mapping[str, Memory]) -> None:
    check_memories("state", state, engine)
    for name, memory in state.items():
        value = graph.states[check_name("state", name, graph.states)]
        desc = memory.desc
        if (desc.dims, desc.dtype) != (value.desc.dims, value.dtype):
            raise InvalidArgument(f"state {name!r} is {memory}; it must be {value.desc.dims} {value.dtype}")
        if not desc.is_dense or desc.packing:
            raise InvalidArgument(f"state {name!r} is {desc}; it must be dense, and not packed")
    check_apart({f"state {name!r}": memory for name, memory in state.items()}, {})


def _read_part(memory: Memory, value: Value, index: Any) -> np.ndarray:
    """`value[index]`, for a value of fixed dims that lies in `memory`."""
    region, reversed_axes, dims = select(value, index)
    if region.is_symbolic:
        raise InvalidArgument(f"index is {index!r}; it must hold integers, not Dims")
    located = region.locate(memory.desc)
    if located is None:
        return np.array(memory.to_numpy().reshape(value.dims)[index])
    desc, offset = located
    return np.flip(memory.view(desc, int(offset)).to_numpy(), tuple(reversed_axes)).reshape(dims).copy()
