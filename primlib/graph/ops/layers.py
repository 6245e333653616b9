"""Primitives as operations. Keyword arguments are their descriptors'."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primlib.attr import Attr
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.graph.ir import Graph, Value, graph_of, operands
from primlib.graph.ops.elementwise import Operand
from primlib.graph.ops.movement import reshape, with_rank
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.attention import Attention
from primlib.primitives.conv import ConvForward
from primlib.primitives.eltwise import EltwiseForward
from primlib.primitives.inner_product import InnerProductForward
from primlib.primitives.lrn import LrnForward
from primlib.primitives.matmul import Matmul
from primlib.primitives.norm import BatchNormForward, LayerNormForward
from primlib.primitives.pool import PoolForward
from primlib.primitives.random import Random
from primlib.primitives.softmax import SoftmaxForward


def apply(op: Op, attr: Attr | None = None, **inputs: Value) -> dict[str, Value]:
    """Any primitive, on values named as `execute` names its memories. Describe each with its `desc`."""
    return dict(graph_of([*inputs.values()]).add(op, inputs, attr).outputs)


def conv(x: Operand, weights: Operand, bias: Operand | None = None, **options: Any) -> Value:
    return _call(ConvForward, options, src=x, weights=weights, bias=bias)


def linear(x: Operand, weights: Operand, bias: Operand | None = None, **options: Any) -> Value:
    """The inner product: x is (N, IC, ...), and weights are (OC, IC, ...)."""
    return _call(InnerProductForward, options, src=x, weights=weights, bias=bias)


def matmul(a: Operand, b: Operand, **options: Any) -> Value:
    """`a @ b`, with NumPy's rules for vectors and batches."""
    a, b = operands(a, b)
    if not (a.ndim and b.ndim):
        raise InvalidArgument(f"a has dims {a.dims} and b {b.dims}; each needs at least one")
    rank = max(2, a.ndim, b.ndim)
    right = with_rank(b if b.ndim > 1 else b[:, None], rank)
    product = _call(Matmul, options, src=with_rank(a, rank), weights=right)
    *batch, rows, columns = product.dims
    return reshape(product, [*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)])


def attention(query: Operand, key: Operand, value: Operand, mask: Operand | None = None, **options: Any) -> Value:
    """The mask broadcasts by NumPy's rule."""
    query, key, value, *masks = operands(query, key, value, *[mask] * (mask is not None))
    return _call(
        Attention, options, query=query, key=key, value=value, mask=with_rank(masks[0], query.ndim) if masks else None
    )


def pool(x: Value, algorithm: str, kernel: int | Sequence[int], **options: Any) -> Value:
    return _call(PoolForward, options | {"algorithm": algorithm, "kernel": kernel}, src=x)


def lrn(x: Value, **options: Any) -> Value:
    return _call(LrnForward, options, src=x)


def eltwise(x: Value, algorithm: str, alpha: float = 0.0, beta: float = 0.0) -> Value:
    result = _call(EltwiseForward, {"algorithm": algorithm, "alpha": alpha, "beta": beta}, src=x)
    return reshape(result, x.dims)


def relu(x: Value) -> Value:
    return eltwise(x, "relu")


def softmax(x: Value, axis: int = -1) -> Value:
    return reshape(_call(SoftmaxForward, {"axis": axis}, src=x), x.dims)


def log_softmax(x: Value, axis: int = -1) -> Value:
    return reshape(_call(SoftmaxForward, {"axis": axis, "algorithm": "log_softmax"}, src=x), x.dims)


def batch_norm(
    x: Value,
    mean: Operand,
    variance: Operand,
    scale: Operand | None = None,
    shift: Operand | None = None,
    **options: Any,
) -> Value:
    """With given statistics, as in inference."""
    tensors = {"mean": mean, "variance": variance, "scale": scale, "shift": shift}
    return _call(BatchNormForward, options | {"global_stats": True}, src=x, **tensors)


def layer_norm(x: Value, scale: Operand | None = None, shift: Operand | None = None, **options: Any) -> Value:
    return _call(LayerNormForward, options, src=x, scale=scale, shift=shift)


def random(graph: Graph, dims: Sequence[int], seed: int | Value = 0, dtype: str = "f32", sequence: int = 0) -> Value:
    """Uniform in [0, 1). An integer seed makes a state `random/<n>`, so that each run draws new numbers.

    A value of two s32, (seed, step), decides the numbers by itself. `sequence` tells those that share a seed apart.
    """
    like = Value(check_type("graph", graph, Graph), tuple(dims), dtype)
    if isinstance(seed, Value):
        return graph.add(Random(seed.desc, like.desc, sequence=sequence), {"state": seed}, scalar=not like.dims).result
    name = f"random/{len(graph.nodes)}"
    op = Random(MemoryDesc((2,), "s32"), like.desc, MemoryDesc((2,), "s32"), sequence=sequence)
    state = graph.state(name, (2,), "s32", [check_int("seed", seed, 0, 2**31 - 1), 0])
    outputs = graph.add(op, {"state": state}, scalar=not like.dims).outputs
    graph.assign(name, outputs["next_state"])
    return outputs["dst"]


def _call(kind: type[Op], options: dict[str, Any], **tensors: Operand | None) -> Value:
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    inputs, attr = dict(zip(given, operands(*given.values()))), options.pop("attr", None)
    return apply(kind(**{name: value.desc for name, value in inputs.items()}, **options), attr, **inputs)["dst"]
