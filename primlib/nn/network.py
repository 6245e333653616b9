"""A model with weights, on an engine."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from primlib.errors import InvalidArgument, check_int, check_type
from primlib.graph import Graph, Program, Value
from primlib.graph.files import FilePath
from primlib.graph.runtime.arena import ALIGNMENT
from primlib.layout import MemoryDesc
from primlib.nn import checkpoint
from primlib.nn.scope import Initial, Layer, Scope, Trace
from primlib.nn.table import Table
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

MAX_SEED = 2**31 - 1
MAX_PROGRAMS = 8  # batch sizes that stay compiled


class Network:
    """`model` for samples of `dims`. Its `parameters` are views of the one memory `flat_parameters`."""

    def __init__(self, model: Layer, dims: Sequence[int], engine: Engine | None = None, *, seed: int = 0) -> None:
        self.model, self.dims = check_type("model", model, Layer), MemoryDesc(dims).dims
        self.engine = Engine() if engine is None else check_type("engine", engine, Engine)
        self.seed = check_int("seed", seed, 0, MAX_SEED)
        if 0 in self.dims:
            raise InvalidArgument(f"dims is {self.dims}; a sample must not be empty")
        (training, _), (self._layout, output) = self._trace(2, training=True), self._trace(2, training=False)
        self.output_dims = output.dims[1:]
        parameters, buffers = training.parameters | self._layout.parameters, training.buffers | self._layout.buffers
        self._slots, size = dict[str, tuple[MemoryDesc, int]](), 0
        for name, (value, _) in parameters.items():
            self._slots[name], size = (value.desc, size), size + value.desc.nbytes + -value.desc.nbytes % ALIGNMENT
        self.flat_parameters = Memory.from_numpy(np.zeros(size // 4, np.float32), self.engine)
        self.parameters = self._split(self.flat_parameters)
        self.buffers = MappingProxyType({name: Memory(value.desc, self.engine) for name, (value, _) in buffers.items()})
        self._tensors, rng = {**self.parameters, **self.buffers}, np.random.default_rng(seed)
        for name, (value, initial) in (parameters | buffers).items():
            _initialize(name, self._tensors[name], value, initial, rng)
        self._predictor = functools.lru_cache(MAX_PROGRAMS)(self._compile_predictor)

    def predict(self, x: ArrayLike, batch: int = 256) -> np.ndarray:
        """The outputs for any number of samples, `batch` at a time."""
        x, batch = self._samples(x), check_int("batch", batch, 1)
        parts = (x[start : start + batch] for start in range(0, len(x), batch))
        results = [(program := self._predictor(len(part))).run(self._inputs(program, part))["y"] for part in parts]
        return np.concatenate(results) if results else np.empty((0, *self.output_dims), np.float32)

    def graph(self, batch: int) -> Graph:
        """Inference from input "x" to output "y", with the present weights as constants to fold and pack."""
        graph = Graph()
        trace = Trace(graph, False, lambda name, dims: graph.constant(self._tensors[name].to_numpy().reshape(dims)))
        graph.output("y", self._apply(trace, graph.input("x", (check_int("batch", batch, 1), *self.dims))))
        return graph

    def summary(self) -> Table:
        """Each layer's output for one sample, and the parameters that are its own."""
        counts = Counter[str]()
        for name, memory in self.parameters.items():
            counts[name.rpartition(".")[0]] += memory.desc.size
        rows = [(name, kind, dims[1:], counts[name]) for name, (kind, dims) in self._layout.layers.items()]
        total = "total", type(self.model).__name__, self.output_dims, counts.total()
        return Table(("layer", "kind", "output", "parameters"), (*rows, total))

    def save(self, path: FilePath) -> None:
        checkpoint.save(path, self._tensors, {})

    def load(self, path: FilePath) -> None:
        """Take the parameters and buffers from a network's or a trainer's checkpoint."""
        with checkpoint.loading(path, self._tensors, with_optimizer=False):
            pass

    def _split(self, flat: Memory) -> Mapping[str, Memory]:
        """Each parameter's part of a memory that is laid out as `flat_parameters`."""
        return MappingProxyType({name: flat.view(desc, offset) for name, (desc, offset) in self._slots.items()})

    def _samples(self, x: ArrayLike) -> np.ndarray:
        x = np.asanyarray(x)
        if x.shape[1:] != self.dims:
            raise InvalidArgument(f"x has shape {x.shape}; it needs the number of samples, and then {self.dims}")
        return x

    def _trace(self, batch: int, training: bool) -> tuple[Trace, Value]:
        """Names that start with a slash are the network's own, so that no layer's can clash with them."""
        graph = Graph()
        trace = Trace(graph, training, graph.state)
        return trace, self._apply(trace, graph.input("/x", (batch, *self.dims)))

    def _apply(self, trace: Trace, x: Value) -> Value:
        y = trace.graph.own("the model's result", self.model.forward(x, Scope(trace)))
        if y.dims[:1] != x.dims[:1]:
            raise InvalidArgument(f"the model gives {y.dims} for x {x.dims}; it must keep the batch as its first dim")
        return y

    def _compile(self, graph: Graph, **more: Memory) -> Program:
        memories = self._tensors | more
        return graph.compile(self.engine, state={name: memories[name] for name in graph.states if name in memories})

    def _compile_predictor(self, batch: int) -> Program:
        trace, y = self._trace(batch, training=False)
        trace.graph.output("y", y)
        return self._compile(trace.graph)

    def _inputs(self, program: Program, x: np.ndarray, step: int = 0) -> dict[str, ArrayLike]:
        return {"/x": x, "/seed": [self.seed, step % (MAX_SEED + 1)]} if "/seed" in program.inputs else {"/x": x}


def _initialize(name: str, memory: Memory, value: Value, initial: Initial, rng: np.random.Generator) -> None:
    array = np.asarray(initial(rng, value.dims) if callable(initial) else initial)
    try:
        memory.write(np.broadcast_to(array, memory.desc.dims))
    except ValueError as error:
        raise InvalidArgument(f"the initial value of {name} does not suit its dims {value.dims}: {error}") from None
