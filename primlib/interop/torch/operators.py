"""ATen's operators as graph operations. Each takes ATen's own arguments, and gives the first of its results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented
from primlib.graph import Value
from primlib.graph.ops.movement import along, check_axis
from primlib.primitives.norm import GroupNormForward

Sizes = Sequence[int]


def _need(condition: object, rule: str) -> None:
    if not condition:
        raise Unimplemented(rule)


def _each(values: Sizes, x: Value) -> list[int]:
    """One value stands for all spatial axes."""
    return [*values] * (x.ndim - 2) if len(values) == 1 else [*values]


def _convolution(
    x: Value, weight: Value, bias: Value | None, stride: Sizes, padding: Sizes, dilation: Sizes, transposed: bool,
    output_padding: Sizes, groups: int,
) -> Value:  # fmt: skip
    _need(not transposed, "it is transposed")
    return g.conv(
        x, weight, bias, strides=_each(stride, x), padding=_each(padding, x), dilation=_each(dilation, x), groups=groups
    )


def _pool(
    x: Value, algorithm: str, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Value:
    _need(x.ndim == 4 and not ceil_mode, "it needs a batch dim, and no ceil_mode")
    window = {"strides": _each(stride or kernel, x), "padding": _each(padding, x), "dilation": _each(dilation, x)}
    return g.pool(x, algorithm, _each(kernel, x), **window)


def _max_pool(
    x: Value, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), dilation: Sizes = (1,), ceil_mode: bool = False
) -> Value:
    return _pool(x, "max", kernel, stride, padding, dilation, ceil_mode)


def _average_pool(
    x: Value, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), ceil_mode: bool = False, include: bool = True
) -> Value:
    return _pool(
        x, "avg_include_padding" if include else "avg_exclude_padding", kernel, stride, padding, (1,), ceil_mode
    )


def _batch_norm(
    x: Value, weight: Any, bias: Any, mean: Value, var: Value, training: bool, momentum: float, eps: float
) -> Value:
    _need(not training, "it is training")
    return g.batch_norm(x, mean, var, weight, bias, epsilon=eps)


def _layer_norm(x: Value, shape: Sizes, weight: Value | None, bias: Value | None, eps: float) -> Value:
    factors = (factor if factor is None else factor.reshape([-1]) for factor in (weight, bias))
    return g.layer_norm(x.reshape([-1, math.prod(shape)]), *factors, epsilon=eps).reshape(x.dims)


def _group_norm(x: Value, weight: Any, bias: Any, n: int, channels: int, pixels: int, groups: int, eps: float) -> Value:
    factors = {name: value for name, value in {"scale": weight, "shift": bias}.items() if value is not None}
    op = GroupNormForward(x.desc, **{name: value.desc for name, value in factors.items()}, groups=groups, epsilon=eps)
    return g.apply(op, src=x, **factors)["dst"]


def _attention(
    query: Value, key: Value, value: Value, dropout_p: float = 0, is_causal: bool = False, *,
    attn_mask: Value | None = None, scale: float | None = None,
) -> Value:  # fmt: skip
    _need(not dropout_p, "it has dropout")
    return g.attention(query, key, value, attn_mask, causal=is_causal, scale=scale)


def _along(x: Value, dim: int, index: Any) -> Value:
    return along(x, {check_axis(dim, x, "dim"): index})


def _swapped(x: Value, first: int, second: int) -> Value:
    order, first, second = list(range(x.ndim)), check_axis(first, x, "dim0"), check_axis(second, x, "dim1")
    order[first], order[second] = order[second], order[first]
    return x.transpose(order)


def _times(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _power(x: Value, exponent: float) -> Value:
    """As in ATen, these are roots, which differ from powers at -inf and -0."""
    return g.sqrt(x) if exponent == 0.5 else 1 / g.sqrt(x) if exponent == -0.5 else x**exponent


def _eltwise(algorithm: str, alpha: float = 0, beta: float = 0) -> Callable[[Value], Value]:
    return lambda x: g.eltwise(x, algorithm, alpha, beta)


# These take their dims from the traced result.
SHAPED: dict[str, Callable[[Value, Sizes], Value]] = {
    **dict.fromkeys(("view.default", "_unsafe_view.default", "alias.default", "detach.default"), g.reshape),
    **dict.fromkeys(("unsqueeze.default", "squeeze.dim", "squeeze.dims"), g.reshape),
    "expand.default": g.broadcast,
}
OPERATORS: dict[str, Callable[..., Value]] = {
    "t.default": lambda x: x.T,
    "transpose.int": _swapped,
    "permute.default": g.transpose,
    "select.int": _along,
    "slice.Tensor": lambda x, dim=0, start=None, end=None, step=1: _along(x, dim, slice(start, end, step)),
    "clone.default": lambda x, memory_format=None: x,
    "cat.default": lambda values, dim=0: g.concat(values, dim),
    "convolution.default": _convolution,
    "mm.default": g.matmul,
    "bmm.default": g.matmul,
    "addmm.default": lambda c, a, b: a @ b + c,
    "max_pool2d_with_indices.default": _max_pool,
    "avg_pool2d.default": _average_pool,
    "native_batch_norm.default": _batch_norm,
    "_native_batch_norm_legit.default": _batch_norm,
    "_native_batch_norm_legit_no_training.default": lambda x, w, b, m, v, *rest: _batch_norm(
        x, w, b, m, v, False, *rest
    ),
    "native_layer_norm.default": _layer_norm,
    "native_group_norm.default": _group_norm,
    "_scaled_dot_product_flash_attention_for_cpu.default": _attention,
    "_softmax.default": lambda x, dim, half_to_float: g.softmax(x, dim),
    "_log_softmax.default": lambda x, dim, half_to_float: g.log_softmax(x, dim),
    "mean.dim": lambda x, dims, keepdim=False: x.mean(dims or None, keepdim),
    "sum.dim_IntList": lambda x, dims, keepdim=False: x.sum(dims or None, keepdim),
    "add.Tensor": lambda a, b, alpha=1: a + _times(b, alpha),
    "sub.Tensor": lambda a, b, alpha=1: a - _times(b, alpha),
    "rsub.Scalar": lambda a, b: b - a,
    **dict.fromkeys(("mul.Tensor", "mul.Scalar"), g.mul),
    **dict.fromkeys(("div.Tensor", "div.Scalar"), g.div),
    "pow.Tensor_Scalar": _power,
    "where.self": g.where,
    "masked_fill.Scalar": lambda x, mask, value: g.where(mask, float(value), x),
    "rsqrt.default": lambda x: 1 / g.sqrt(x),
    **{f"{name}.default": getattr(g, name) for name in ("neg", "abs", "exp", "log", "sqrt", "sin", "cos", "relu")},
    "tanh.default": _eltwise("tanh"),
    "sigmoid.default": _eltwise("logistic"),
    "silu.default": _eltwise("swish", 1),
    "mish.default": _eltwise("mish"),
    "hardswish.default": _eltwise("hardswish", 1 / 6, 0.5),
    "hardsigmoid.default": _eltwise("hardsigmoid", 1 / 6, 0.5),
    "hardtanh.default": lambda x, low=-1, high=1: g.elementwise(lambda x: e.clamp(x, low, high), x),
    "leaky_relu.default": lambda x, slope=0.01: g.eltwise(x, "relu", slope),
    "gelu.default": lambda x, approximate="none": g.eltwise(x, "gelu_erf" if approximate == "none" else "gelu_tanh"),
}
