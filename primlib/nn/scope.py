"""What a layer is, and what it sees while a model is traced into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from primlib import graph
from primlib.errors import InvalidArgument, check_type
from primlib.graph import Value

Initial: TypeAlias = "ArrayLike | Callable[[np.random.Generator, tuple[int, ...]], ArrayLike]"
MAX_DEPTH = 64  # of layers inside layers
SEED_INPUT = "/seed"  # the input of a model that draws random numbers: the seed, and the number of the step


class Layer:
    """A description that holds no weights. Each place where a layer stands in a model gets parameters of its own."""

    def forward(self, x: Value, scope: Scope) -> Value:
        """Build the layer from graph operations. The first dim of x is the batch.

        In a subclass of your own that dim is an int, unless you give `Network.graph` a `Dim`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, scope)")


class Declared(NamedTuple):
    """A parameter or a buffer that a layer has asked for."""

    value: Value
    initial: Initial


class TracedLayer(NamedTuple):
    kind: str  # the name of its class
    dims: tuple[Any, ...]  # of its output


@dataclass
class Trace:
    """A model's graph, and what its layers declared. `tensor(name, dims)` makes a parameter's or a buffer's value."""

    graph: graph.Graph
    training: bool
    tensor: Callable[[str, tuple[int, ...]], Value]
    parameters: dict[str, Declared] = field(default_factory=dict)
    buffers: dict[str, Declared] = field(default_factory=dict)
    layers: dict[str, TracedLayer] = field(default_factory=dict)
    called: list[Layer] = field(default_factory=list)  # every layer inside the model
    draws: int = 0  # how many random tensors the layers have asked for


class Scope:
    """One layer's part of the model. Names inside it follow its own path, after a dot."""

    def __init__(self, trace: Trace, path: tuple[str, ...] = ()) -> None:
        self._trace = trace
        self._path = path

    @property
    def training(self) -> bool:
        return self._trace.training

    def parameter(self, name: str, dims: Sequence[int], initial: Initial = 0) -> Value:
        """An f32 tensor to learn. `initial` broadcasts to it, or is a function of a NumPy generator and the dims."""
        return self._declare(self._trace.parameters, name, dims, initial)

    def buffer(self, name: str, dims: Sequence[int], initial: Initial = 0) -> Value:
        """A tensor that is saved with the parameters, and that only `assign` changes."""
        return self._declare(self._trace.buffers, name, dims, initial)

    def assign(self, name: str, value: Value) -> None:
        """Make `value` the next contents of one of this layer's buffers."""
        if self._name(name) not in self._trace.buffers:
            raise InvalidArgument(f"name is {name!r}; it must be that of a buffer of this layer")
        self._trace.graph.assign(self._name(name), value)

    def random(self, dims: Sequence[Any]) -> Value:
        """Numbers that are uniform in [0, 1), decided by the network's seed and the number of the training step."""
        trace = self._trace
        seed = trace.graph.inputs[SEED_INPUT] if trace.draws else trace.graph.input(SEED_INPUT, (2,), "s32")
        trace.draws += 1
        return graph.random(trace.graph, dims, seed, sequence=trace.draws)

    def call(self, name: str, layer: Layer, x: Value) -> Value:
        """Apply a layer inside this one."""
        path = self._name(name)
        layers = self._trace.layers
        kind = type(check_type(f"layer {path}", layer, Layer)).__name__
        if path in layers or len(self._path) >= MAX_DEPTH:
            raise InvalidArgument(f"layer {path} needs a name of its own, and at most {MAX_DEPTH} layers around it")
        layers[path] = TracedLayer(kind, ())  # entered now, so that it is listed ahead of the layers inside it
        self._trace.called.append(layer)
        count = len(layers)
        try:
            with self._trace.graph.scope(name):
                y = self._trace.graph.own("its result", layer.forward(x, Scope(self._trace, (*self._path, name))))
        except InvalidArgument as error:
            names_inner_layer = len(layers) > count and str(error).startswith("layer ")
            if names_inner_layer:
                raise
            raise InvalidArgument(f"layer {path} ({kind}) on samples of {x.dims[1:]}: {error}") from None
        layers[path] = TracedLayer(kind, y.dims)
        return y

    def _name(self, name: str) -> str:
        """The full name of something in this layer."""
        if not check_type("name", name, str) or "." in name or "/" in name:
            raise InvalidArgument(f"name is {name!r}; it must not be empty, nor hold a dot or a slash")
        return ".".join((*self._path, name))

    def _declare(self, declared: dict[str, Declared], name: str, dims: Sequence[int], initial: Initial) -> Value:
        path = self._name(name)
        if path in self._trace.parameters or path in self._trace.buffers:
            raise InvalidArgument(f"name is {name!r}; this layer has a tensor of that name already")
        value = self._trace.tensor(path, tuple(dims))
        declared[path] = Declared(value, initial)
        return value
