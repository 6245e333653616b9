"""Primitives as operations: products, attention and activations. `apply` takes any other.

Keyword arguments are those of the primitive's descriptor, and `attr`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from primlib.attr import Attr
from primlib.errors import InvalidArgument
from primlib.formulas import LEFT_OUT
from primlib.graph.ir import Value, graph_of, operands
from primlib.graph.ops.elementwise import Operand
from primlib.graph.ops.noise import state_for
from primlib.graph.ops.quantized import QuantizedValue
from primlib.graph.ops.shapes import reshape, with_rank
from primlib.op import Op
from primlib.primitives.attention import Attention
from primlib.primitives.eltwise import EltwiseForward
from primlib.primitives.inner_product import InnerProductForward
from primlib.primitives.matmul import Matmul
from primlib.primitives.softmax import SoftmaxForward

# Activations by the names that frameworks give them, each as eltwise's algorithm, alpha and beta.
ACTIVATIONS = {
    "gelu": ("gelu_erf", 0.0, 0.0),
    "gelu_tanh": ("gelu_tanh", 0.0, 0.0),
    "hardsigmoid": ("hardsigmoid", 1 / 6, 0.5),
    "hardswish": ("hardswish", 1 / 6, 0.5),
    "mish": ("mish", 0.0, 0.0),
    "sigmoid": ("logistic", 0.0, 0.0),
    "silu": ("swish", 1.0, 0.0),
    "softplus": ("soft_relu", 1.0, 0.0),
    "tanh": ("tanh", 0.0, 0.0),
}


def apply(op: Op, attr: Attr | None = None, **inputs: Value) -> dict[str, Value]:
    """Any primitive, on values named as `execute` names its memories. Describe each with its `desc`."""
    return dict(graph_of(inputs.values()).add(op, inputs, attr).outputs)


def apply_kind(kind: type[Op], options: Mapping[str, Any], **tensors: Operand | None) -> dict[str, Value]:
    """Describe an op of this kind by the tensors that are not None and by `options`, and apply it."""
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    inputs = dict(zip(given, operands(*given.values())))
    parameters = {name: option for name, option in options.items() if name != "attr"}
    op = kind(**{name: value.desc for name, value in inputs.items()}, **parameters)
    return apply(op, options.get("attr"), **inputs)


def linear(x: Operand, weights: Operand | QuantizedValue, bias: Operand | None = None, **options: Any) -> Value:
    """The inner product: x is (N, IC, ...), and weights are (OC, IC, ...). By quantized weights, x is (..., IC)."""
    if isinstance(weights, QuantizedValue):
        return weights.T.product(x, bias, **options)
    return apply_kind(InnerProductForward, options, src=x, weights=weights, bias=bias)["dst"]


def matmul(a: Operand, b: Operand | QuantizedValue, **options: Any) -> Value:
    """`a @ b`, with NumPy's rules for vectors and batches."""
    if isinstance(b, QuantizedValue):
        return b.product(a, **options)
    a, b = operands(a, b)
    if not (a.ndim and b.ndim):
        raise InvalidArgument(f"a has dims {a.dims} and b {b.dims}; each needs at least one")
    rank = max(2, a.ndim, b.ndim)
    matrix = b if b.ndim > 1 else reshape(b, [*b.dims, 1])
    product = apply_kind(Matmul, options, src=with_rank(a, rank), weights=with_rank(matrix, rank))["dst"]
    *dims, rows, columns = product.dims
    if a.ndim > 1:
        dims.append(rows)
    if b.ndim > 1:
        dims.append(columns)
    return reshape(product, dims)


def attention(query: Operand, key: Operand, value: Operand, mask: Operand | None = None, **options: Any) -> Value:
    """softmax(scale * query @ key^T + mask) @ value. The mask broadcasts by NumPy's rule.

    With `dropout`, the options `seed` and `sequence` are those of `random`.
    """
    seed = options.pop("seed", 0)
    state = state_for(graph_of([query, key, value, mask]), seed) if options.get("dropout") else None
    if mask is not None:
        query, key, value, mask = operands(query, key, value, mask)
        mask = with_rank(mask, query.ndim)
    return apply_kind(Attention, options, query=query, key=key, value=value, mask=mask, state=state)["dst"]


def eltwise(x: Value, algorithm: str, alpha: float = LEFT_OUT, beta: float = LEFT_OUT) -> Value:
    """One of oneDNN's elementwise algorithms."""
    return _keeping_dims(EltwiseForward, x, algorithm=algorithm, alpha=alpha, beta=beta)


def activation(x: Value, name: str) -> Value:
    """One of the `ACTIVATIONS`."""
    return eltwise(x, *ACTIVATIONS[name])


def relu(x: Value) -> Value:
    return eltwise(x, "relu")


def softmax(x: Value, axis: int = -1) -> Value:
    return _keeping_dims(SoftmaxForward, x, axis=axis)


def log_softmax(x: Value, axis: int = -1) -> Value:
    return _keeping_dims(SoftmaxForward, x, axis=axis, algorithm="log_softmax")


def _keeping_dims(kind: type[Op], x: Value, **options: Any) -> Value:
    """Apply a primitive whose result has the dims of x. A scalar, whose descriptor has one dim, stays a scalar."""
    return reshape(apply_kind(kind, options, src=x)["dst"], x.dims)
