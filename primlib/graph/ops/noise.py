"""Random numbers and dropout.

A seed that is an integer makes a state `random/<n>`, so each run draws new numbers. A seed that is a value of two s32
or two s64, (seed, step), decides the numbers by itself. `sequence` tells apart the draws that share a seed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from primlib.attr import Attr, PostFormula
from primlib.errors import InvalidArgument, check_int
from primlib.graph.ir import Graph, Value, graph_of
from primlib.graph.ops.elementwise import astype, elementwise
from primlib.graph.ops.shapes import reshape
from primlib.noise import UNIFORM_BITS, check_probability, dropped, is_kept
from primlib.primitives.random import Random


def random(
    graph: Graph,
    dims: Sequence[Any],
    seed: int | Value = 0,
    dtype: str = "f32",
    sequence: int = 0,
    *,
    distribution: str = "uniform",
) -> Value:
    """Numbers that are uniform in [0, 1), or "normal" with mean 0 and variance 1."""
    return _draw(Value(graph, tuple(dims), dtype), seed, Attr(), {}, sequence=sequence, distribution=distribution)


def dropout_mask(
    graph: Graph, dims: Sequence[Any], rate: float | Value, seed: int | Value = 0, sequence: int = 0
) -> Value:
    """A u8 that is 1 where `random` with the same arguments is at least `rate`, and else 0."""
    like = Value(graph, tuple(dims), "u8")
    if not isinstance(rate, Value):
        number = check_probability("rate", rate)
        attr = Attr([PostFormula(lambda value: is_kept(value, number))])
        return _draw(like, seed, attr, {}, sequence=sequence, bits=UNIFORM_BITS)
    if rate.size != 1:
        raise InvalidArgument(f"rate is {rate}; it must be a number, or a value with one element")
    single = reshape(astype(rate, "f32"), [1] * like.desc.ndim)
    attr = Attr([PostFormula(is_kept, probability=single.desc)])
    return _draw(like, seed, attr, {"post_op_0_probability": single}, sequence=sequence, bits=UNIFORM_BITS)


def dropout(x: Value, rate: float | Value, seed: int | Value = 0, sequence: int = 0) -> Value:
    """x / (1 - rate) where `dropout_mask` is 1, and else 0."""
    mask = dropout_mask(graph_of([x]), x.dims, rate, seed, sequence)
    if isinstance(rate, Value):
        return elementwise(dropped, x, mask, reshape(rate, ()), dtype=x.dtype)
    return elementwise(lambda value, kept: dropped(value, kept, rate), x, mask, dtype=x.dtype)


def state_for(graph: Graph, seed: int | Value) -> Value:
    """The (seed, step) for a primitive that draws numbers, and does not advance the step itself."""
    if isinstance(seed, Value):
        return seed
    name, state = _new_state(graph, seed)
    graph.assign(name, state + graph.constant([0, 1], "s32"))
    return state


def _new_state(graph: Graph, seed: int) -> tuple[str, Value]:
    name = f"random/{len(graph.nodes)}"
    return name, graph.state(name, (2,), "s32", [check_int("seed", seed, 0, 2**31 - 1), 0])


def _draw(like: Value, seed: int | Value, attr: Attr, operands: Mapping[str, Value], **parameters: Any) -> Value:
    """Append a `Random` whose result has the dims and the type of `like`."""
    graph = like.graph
    if isinstance(seed, Value):
        op = Random(seed.desc, like.desc, **parameters)
        return graph.add(op, {"state": seed, **operands}, attr, scalar=not like.dims).result
    name, state = _new_state(graph, seed)
    op = Random(state.desc, like.desc, state.desc, **parameters)
    outputs = graph.add(op, {"state": state, **operands}, attr, scalar=not like.dims).outputs
    graph.assign(name, outputs["next_state"])
    return outputs["dst"]
