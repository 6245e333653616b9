"""Recurrent layers over samples of (steps, features). The parameters have PyTorch's names, dims and order of gates."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from primlib import graph
from primlib.errors import InvalidArgument, check_int
from primlib.graph import Value
from primlib.nn.scope import Layer, Scope


@dataclass(frozen=True)
class Recurrent(Layer):
    """With `last`, the result is the last layer's final states, and not its output at every step."""

    hidden: int
    _: KW_ONLY
    layers: int = 1
    bidirectional: bool = False
    bias: bool = True
    last: bool = False

    gates: ClassVar[int]

    def forward(self, x: Value, scope: Scope) -> Value:
        if x.ndim != 3:
            raise InvalidArgument(f"a sample has dims {x.dims[1:]}; it needs steps and features")
        hidden = check_int("hidden", self.hidden, 1)
        options = {"direction": "concat" if self.bidirectional else "left2right", "training": scope.training}
        sequence = x.transpose([1, 0, 2])
        for layer in range(check_int("layers", self.layers, 1)):
            of_input = self._stacked(scope, f"weight_ih_l{layer}", sequence.dims[2]).transpose([0, 1, 4, 2, 3])
            of_state = self._stacked(scope, f"weight_hh_l{layer}", hidden).transpose([0, 1, 4, 2, 3])
            biases = [self._stacked(scope, f"bias_{kind}_l{layer}") for kind in ("ih", "hh") if self.bias]
            sequence, states = self._layer(sequence, of_input, of_state, biases, options)
        if self.last:
            return states[0].transpose([1, 0, 2]).reshape([x.dims[0], sequence.dims[2]])
        return sequence.transpose([1, 0, 2])

    def _stacked(self, scope: Scope, name: str, *columns: int) -> Value:
        """The parameters of this name of all directions, with the dims (1, directions, gates, hidden, *columns)."""

        def uniform(rng: np.random.Generator, dims: tuple[int, ...]) -> np.ndarray:
            return (rng.random(dims, np.float32) * 2 - 1) / math.sqrt(self.hidden)

        parts = []
        for suffix in ("", "_reverse") if self.bidirectional else ("",):
            parameter = scope.parameter(name + suffix, (self.gates * self.hidden, *columns), uniform)
            parts.append(parameter.reshape([1, 1, self.gates, self.hidden, *columns]))
        return graph.concat(parts, 1) if self.bidirectional else parts[0]

    def _layer(
        self, x: Value, of_input: Value, of_state: Value, biases: list[Value], options: dict[str, Any]
    ) -> tuple[Value, Value]:
        """One layer's output and last states."""
        raise NotImplementedError


class LSTM(Recurrent):
    """Long short-term memory. With `last`, it gives the final states in place of the output at every step."""

    gates = 4

    def _layer(
        self, x: Value, of_input: Value, of_state: Value, biases: list[Value], options: dict[str, Any]
    ) -> tuple[Value, Value]:
        return graph.lstm(x, of_input, of_state, biases[0] + biases[1] if biases else None, **options)[:2]


class GRU(Recurrent):
    """A gated recurrent unit, with the reset after the recurrent product, as in PyTorch."""

    gates = 3

    def _layer(
        self, x: Value, of_input: Value, of_state: Value, biases: list[Value], options: dict[str, Any]
    ) -> tuple[Value, Value]:
        order = [1, 0, 2]  # PyTorch's reset gate comes first
        weights = [graph.concat([own[:, :, :, gate : gate + 1] for gate in order], 3) for own in (of_input, of_state)]
        bias = None
        if biases:
            both = biases[0] + biases[1]
            bias = graph.concat([both[:, :, 1:2], both[:, :, :1], biases[0][:, :, 2:], biases[1][:, :, 2:]], 2)
        return graph.gru(x, weights[0], weights[1], bias, linear_before_reset=True, **options)
