"""Recurrent layers. Their tensors and keyword arguments are those of `RnnForward`, and x is (steps, batch, inputs)."""

from __future__ import annotations

from typing import Any

from primlib.errors import InvalidArgument
from primlib.graph.ir import Value
from primlib.graph.ops.elementwise import Operand
from primlib.graph.ops.layers import apply_kind
from primlib.primitives.parameters import check_flag
from primlib.primitives.rnn import RnnForward

_OPTIONAL = [own.name for own in RnnForward.arguments if own.optional and not own.name.startswith(("dst", "workspace"))]


def rnn(
    x: Operand, weights_layer: Operand, weights_iter: Operand, bias: Operand | None = None, **options: Any
) -> tuple[Value, Value]:
    """A vanilla RNN's output at every step, and its last states."""
    outputs = _recurrent("rnn", options, src_layer=x, weights_layer=weights_layer, weights_iter=weights_iter, bias=bias)
    return outputs["dst_layer"], outputs["dst_iter"]


def lstm(
    x: Operand, weights_layer: Operand, weights_iter: Operand, bias: Operand | None = None, **options: Any
) -> tuple[Value, Value, Value]:
    """An LSTM's output at every step, its last states, and its last cell states."""
    outputs = _recurrent(
        "lstm", options, src_layer=x, weights_layer=weights_layer, weights_iter=weights_iter, bias=bias
    )
    return outputs["dst_layer"], outputs["dst_iter"], outputs["dst_iter_c"]


def gru(
    x: Operand,
    weights_layer: Operand,
    weights_iter: Operand,
    bias: Operand | None = None,
    *,
    linear_before_reset: bool = False,
    **options: Any,
) -> tuple[Value, Value]:
    """A GRU's output at every step, and its last states. With `attention`, it is an AUGRU."""
    algorithm = "gru" if options.get("attention") is None else "augru"
    if check_flag("linear_before_reset", linear_before_reset):
        algorithm = f"lbr_{algorithm}"
    outputs = _recurrent(
        algorithm, options, src_layer=x, weights_layer=weights_layer, weights_iter=weights_iter, bias=bias
    )
    return outputs["dst_layer"], outputs["dst_iter"]


def _recurrent(algorithm: str, options: dict[str, Any], **tensors: Operand | None) -> dict[str, Value]:
    if "algorithm" in options:
        raise InvalidArgument(f"algorithm is {options['algorithm']!r}; it must be left out, as this one is {algorithm}")
    tensors |= {name: value for name, value in options.items() if name in _OPTIONAL}
    parameters = {name: value for name, value in options.items() if name not in _OPTIONAL}
    return apply_kind(RnnForward, {**parameters, "algorithm": algorithm}, **tensors)
