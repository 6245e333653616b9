"""The cells that PyTorch's LSTM and GRU expect of every accelerator. Autograd differentiates them by their parts."""

from __future__ import annotations

from typing import Any


def _with_bias(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def lstm_cell(from_input: Any, from_hidden: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    """The next hidden state and cell, and a workspace that nothing reads."""
    gates = _with_bias(from_input, input_bias) + _with_bias(from_hidden, hidden_bias)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell, gates


def gru_cell(from_input: Any, from_hidden: Any, hidden: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    """The next hidden state, and a workspace that nothing reads."""
    input_reset, input_update, input_new = _with_bias(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _with_bias(from_hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_update + hidden_update).sigmoid() * (hidden - new), new
