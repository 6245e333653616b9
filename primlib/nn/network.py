"""A model with weights, on an engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from primlib.dims import Size
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.graph import Graph, Program, Value
from primlib.graph.files import FilePath
from primlib.graph.runtime.storage import aligned
from primlib.graph.views import check_size
from primlib.layout import MemoryDesc
from primlib.nn import checkpoint
from primlib.nn.losses import Loss
from primlib.nn.programs import BatchPrograms
from primlib.nn.scope import SEED_INPUT, Declared, Layer, Scope, Trace
from primlib.nn.table import Table
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

MAX_SEED = 2**31 - 1
SAMPLES_INPUT = "/x"  # no layer's name starts with a slash, so none can clash with the network's own
_TRIAL_BATCH = 2  # the model is traced at this size to find its parameters and its layers' dims


class Network:
    """`model` for samples of `dims`. Its `parameters` are views of the one memory `flat_parameters`."""

    def __init__(self, model: Layer, dims: Sequence[int], engine: Engine | None = None, *, seed: int = 0) -> None:
        self.model = check_type("model", model, Layer)
        self.engine = Engine() if engine is None else check_type("engine", engine, Engine)
        self.seed = check_int("seed", seed, 0, MAX_SEED)
        sample = MemoryDesc(dims)
        self.dims = sample.dims
        if sample.is_symbolic or 0 in self.dims:
            raise InvalidArgument(f"dims is {self.dims}; a sample must not be empty, and its dims must be fixed")

        training, _ = self.trace(_TRIAL_BATCH, training=True)
        inference, output = self.trace(_TRIAL_BATCH, training=False)
        self.output_dims = output.dims[1:]
        self.layers = MappingProxyType(inference.layers)
        parameters = training.parameters | inference.parameters
        buffers = training.buffers | inference.buffers

        self._positions: dict[str, tuple[MemoryDesc, int]] = {}  # of each parameter in the flat memory
        nbytes = 0
        for name, (value, _) in parameters.items():
            self._positions[name] = value.desc, nbytes
            nbytes += aligned(value.desc.nbytes)
        self.flat_parameters = Memory.from_numpy(np.zeros(nbytes, np.uint8).view(np.float32), self.engine)
        self.parameters = self.split(self.flat_parameters)
        self.buffers = MappingProxyType({name: Memory(value.desc, self.engine) for name, (value, _) in buffers.items()})
        self.tensors = MappingProxyType({**self.parameters, **self.buffers})

        rng = np.random.default_rng(seed)
        for name, declared in (parameters | buffers).items():
            _initialize(name, self.tensors[name], declared, rng)
        self._layer_objects = (model, *training.called, *inference.called)
        self._programs = self.new_programs()

    def predict(self, x: ArrayLike, batch: int = 256) -> np.ndarray:
        """The outputs for any number of samples, `batch` at a time."""
        x = self.check_samples(x)
        batch = check_int("batch", batch, 1)
        results = []
        for start in range(0, len(x), batch):
            samples = x[start : start + batch]
            program = self._programs.get("predict", len(samples), self._inference_graph, self.compile)
            results.append(program.run(self.inputs_for(program, samples))["y"])
        return np.concatenate(results) if results else np.empty((0, *self.output_dims), np.float32)

    def graph(self, batch: Size) -> Graph:
        """Inference from input "x" to output "y", with the present weights as constants to fold and pack.

        `batch` may be a `Dim`.
        """
        graph = Graph()
        trace = Trace(graph, False, lambda name, dims: graph.constant(self.tensors[name].to_numpy().reshape(dims)))
        x = graph.input("x", (check_size("batch", batch, 1), *self.dims))
        graph.output("y", self._forward(trace, x))
        return graph

    def summary(self) -> Table:
        """Each layer's output for one sample, and the number of parameters that are its own."""
        counts = Counter[str]()
        for name, memory in self.parameters.items():
            layer, _, _ = name.rpartition(".")
            counts[layer] += memory.desc.size
        rows = [(name, kind, dims[1:], counts[name]) for name, (kind, dims) in self.layers.items()]
        total = "total", type(self.model).__name__, self.output_dims, counts.total()
        return Table(("layer", "kind", "output", "parameters"), (*rows, total))

    def save(self, path: FilePath) -> None:
        """Write the parameters and buffers to a checkpoint."""
        checkpoint.save(path, self.tensors, {})

    def load(self, path: FilePath) -> None:
        """Take the parameters and buffers from a network's or a trainer's checkpoint."""
        with checkpoint.loading(path, self.tensors, with_optimizer=False):
            pass

    # What a trainer builds on

    def new_programs(self, *losses: Loss) -> BatchPrograms:
        """An empty cache of programs, for graphs of the model and these losses."""
        return BatchPrograms([*self._layer_objects, *losses])

    def split(self, flat: Memory) -> Mapping[str, Memory]:
        """Each parameter's part of a memory that is laid out as `flat_parameters`."""
        return MappingProxyType({name: flat.view(desc, offset) for name, (desc, offset) in self._positions.items()})

    def check_samples(self, x: ArrayLike) -> np.ndarray:
        """Return x as an array, after checking that it is a batch of this network's samples."""
        x = np.asanyarray(x)
        if x.shape[1:] != self.dims:
            raise InvalidArgument(f"x has shape {x.shape}; it needs the number of samples, and then {self.dims}")
        return x

    def trace(self, batch: Size, training: bool) -> tuple[Trace, Value]:
        """The model in a new graph, with its parameters and buffers as state, and its output."""
        graph = Graph()
        trace = Trace(graph, training, graph.state)
        return trace, self._forward(trace, graph.input(SAMPLES_INPUT, (batch, *self.dims)))

    def compile(self, graph: Graph, more_state: Mapping[str, Memory] | None = None, *, exact: bool = False) -> Program:
        """Compile a traced graph, with the network's tensors and `more_state` as its state."""
        memories = {**self.tensors, **(more_state or {})}
        state = {name: memories[name] for name in graph.states if name in memories}
        return graph.compile(self.engine, state=state, exact=exact)

    def inputs_for(self, program: Program, x: np.ndarray, step: int = 0) -> dict[str, ArrayLike]:
        """The inputs of a traced model: the samples, and if it draws random numbers, what decides them."""
        inputs: dict[str, ArrayLike] = {SAMPLES_INPUT: x}
        if SEED_INPUT in program.inputs:
            inputs[SEED_INPUT] = [self.seed, step % (MAX_SEED + 1)]
        return inputs

    def _forward(self, trace: Trace, x: Value) -> Value:
        y = trace.graph.own("the model's result", self.model.forward(x, Scope(trace)))
        if y.dims[:1] != x.dims[:1]:
            raise InvalidArgument(f"the model gives {y.dims} for x {x.dims}; it must keep the batch as its first dim")
        return y

    def _inference_graph(self, batch: Size) -> Graph:
        trace, y = self.trace(batch, training=False)
        trace.graph.output("y", y)
        return trace.graph


def _initialize(name: str, memory: Memory, declared: Declared, rng: np.random.Generator) -> None:
    value, initial = declared
    array = np.asarray(initial(rng, value.dims) if callable(initial) else initial)
    try:
        memory.write(np.broadcast_to(array, memory.desc.dims))
    except ValueError as error:
        raise InvalidArgument(f"the initial value of {name} does not suit its dims {value.dims}: {error}") from None
