"""RNN, GRU and LSTM. ONNX stacks the gates along the rows of its weights, and has two biases for each gate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import primlib.graph as g
from primlib.errors import InvalidArgument
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, as_wide_float, layer

_DIRECTIONS = {"forward": "left2right", "reverse": "right2left", "bidirectional": "concat"}
_ACTIVATIONS = {"Tanh": "tanh", "Relu": "relu", "Sigmoid": "logistic"}
_LSTM_GATES = (0, 2, 3, 1)  # where ONNX has the input gate, the forget gate, the candidate and the output gate
_LSTM_PEEPHOLES = (0, 2, 1)


def _for_each_direction(*choices: list[str]) -> list[list[str]]:
    """The values of `activations` that give one of these choices to every direction."""
    return [choice * directions for choice in choices for directions in (1, 2)]


@layer(
    "RNN", outputs=2, direction=_DIRECTIONS, layout=[0, 1],
    activations=_for_each_direction(*([name] for name in _ACTIVATIONS)),
)  # fmt: skip
def rnn(
    context: Context, x: Value, w: Value, r: Value, b: Value | None = None, lengths: Value | None = None,
    h: Value | None = None, *, activations: Sequence[str] = ("Tanh",), direction: str = "forward",
    hidden_size: int = 0, layout: int = 0,
) -> list[Value]:  # fmt: skip
    weights = _weights(w, r, hidden_size, order=(0,))
    bias = None if b is None else _summed_biases(b, order=(0,))
    x, options = _inputs(context, x, lengths, direction, layout, src_iter=h)
    return _outputs(g.rnn(x, *weights, bias, activation=_ACTIVATIONS[activations[0]], **options), layout)


@layer("GRU", outputs=2, direction=_DIRECTIONS, layout=[0, 1], activations=_for_each_direction(["Sigmoid", "Tanh"]))
def gru(
    context: Context, x: Value, w: Value, r: Value, b: Value | None = None, lengths: Value | None = None,
    h: Value | None = None, *, activations: Sequence[str] = (), direction: str = "forward", hidden_size: int = 0,
    layout: int = 0, linear_before_reset: int = 0,
) -> list[Value]:  # fmt: skip
    weights = _weights(w, r, hidden_size, order=(0, 1, 2))
    bias = None if b is None else _summed_biases(b, order=(0, 1, 2))
    if b is not None and bias is not None and linear_before_reset:  # the candidate's two biases stay apart
        bias = g.concat([bias[:, :, :2], _gates(b, 6, order=(2, 5))], 2)
    x, options = _inputs(context, x, lengths, direction, layout, src_iter=h)
    return _outputs(g.gru(x, *weights, bias, linear_before_reset=bool(linear_before_reset), **options), layout)


@layer(
    "LSTM", outputs=3, direction=_DIRECTIONS, layout=[0, 1], input_forget=[0],
    activations=_for_each_direction(["Sigmoid", "Tanh", "Tanh"]),
)  # fmt: skip
def lstm(
    context: Context, x: Value, w: Value, r: Value, b: Value | None = None, lengths: Value | None = None,
    h: Value | None = None, c: Value | None = None, p: Value | None = None, *, activations: Sequence[str] = (),
    direction: str = "forward", hidden_size: int = 0, input_forget: int = 0, layout: int = 0,
) -> list[Value]:  # fmt: skip
    weights = _weights(w, r, hidden_size, _LSTM_GATES)
    bias = None if b is None else _summed_biases(b, _LSTM_GATES)
    peepholes = None if p is None else _gates(p, 3, _LSTM_PEEPHOLES)
    x, options = _inputs(context, x, lengths, direction, layout, src_iter=h, src_iter_c=c)
    return _outputs(g.lstm(x, *weights, bias, weights_peephole=peepholes, **options), layout)


def _gates(stacked: Value, count: int, order: Sequence[int]) -> Value:
    """These of the `count` gates of (directions, count * hidden, ...), as (1, directions, gates, hidden, ...)."""
    directions, _, *columns = stacked.dims
    split = stacked.reshape([1, directions, count, -1, *columns])
    if list(order) == list(range(count)):
        return split
    return g.concat([split[:, :, gate : gate + 1] for gate in order], 2)


def _weights(w: Value, r: Value, hidden_size: int, order: Sequence[int]) -> tuple[Value, Value]:
    if w.ndim != 3 or r.ndim != 3 or hidden_size not in (0, r.dims[2]):
        raise InvalidArgument(
            f"W is {w} and R is {r}; they need 3 dims, and R's last must be hidden_size={hidden_size}"
        )
    of_input, of_state = (_gates(own, len(order), order).transpose([0, 1, 4, 2, 3]) for own in (w, r))
    return of_input, of_state


def _summed_biases(b: Value, order: Sequence[int]) -> Value:
    """The sum of the input's bias and the recurrent one. It is in f32 at least, so that it is not rounded again."""
    b = as_wide_float(b)
    gates = len(order)
    return _gates(b, 2 * gates, order) + _gates(b, 2 * gates, [gates + gate for gate in order])


def _inputs(
    context: Context, x: Value, lengths: Value | None, direction: str, layout: int, **states: Value | None
) -> tuple[Value, dict[str, Any]]:
    """The sequence with its steps first, and the keyword arguments that all three operators have."""
    x = x.transpose([1, 0, 2]) if layout else x
    options: dict[str, Any] = {"direction": _DIRECTIONS[direction], "lengths": lengths}
    if lengths is not None:
        context.assume.match(lengths.dims, x.dims[1:2])
    for name, state in states.items():
        if state is not None:
            state = state.transpose([1, 0, 2]) if layout else state
            context.assume.match(state.dims[1:2], x.dims[1:2])
            options[name] = state.reshape([1, *state.dims])
    return x, options


def _outputs(results: Sequence[Value], layout: int) -> list[Value]:
    sequence, *states = results
    _, directions, batch, hidden = states[0].dims
    split = sequence.reshape([sequence.dims[0], batch, directions, hidden])
    if layout:
        return [split.transpose([1, 0, 2, 3]), *(state[0].transpose([1, 0, 2]) for state in states)]
    return [split.transpose([0, 2, 1, 3]), *(state[0] for state in states)]
