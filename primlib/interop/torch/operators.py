"""ATen's operators as graph operations. Each takes ATen's own arguments, and gives the first of its results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented
from primlib.graph import Value
from primlib.graph.ops.layers import activation
from primlib.graph.ops.movement import along
from primlib.graph.ops.shapes import check_axis, swap_axes
from primlib.graph.ops.windows import deconv_weights

Sizes = Sequence[int]


def _need(condition: object, rule: str) -> None:
    if not condition:
        raise Unimplemented(rule)


def _per_axis(values: Sizes, x: Value) -> list[int]:
    """A value for each spatial axis of x. ATen lets one value stand for all."""
    return [*values] * (x.ndim - 2) if len(values) == 1 else [*values]


def _convolution(
    x: Value, weight: Value, bias: Value | None, stride: Sizes, padding: Sizes, dilation: Sizes, transposed: bool,
    output_padding: Sizes, groups: int,
) -> Value:  # fmt: skip
    window = {"strides": _per_axis(stride, x), "dilation": _per_axis(dilation, x)}
    if not transposed:
        return g.conv(x, weight, bias, padding=_per_axis(padding, x), groups=groups, **window)
    cropped = [(both, both - extra) for both, extra in zip(_per_axis(padding, x), _per_axis(output_padding, x))]
    return g.deconv(x, deconv_weights(weight, groups), bias, padding=cropped, **window)


def _pool(
    x: Value, algorithm: str, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Value:
    _need(x.ndim == 4, "it needs a batch dim")
    return g.pool(
        x,
        algorithm,
        _per_axis(kernel, x),
        strides=_per_axis(stride or kernel, x),
        padding=_per_axis(padding, x),
        dilation=_per_axis(dilation, x),
        ceil_mode=ceil_mode,
    )


def _max_pool(
    x: Value, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), dilation: Sizes = (1,), ceil_mode: bool = False
) -> Value:
    return _pool(x, "max", kernel, stride, padding, dilation, ceil_mode)


def _average_pool(
    x: Value, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), ceil_mode: bool = False, include: bool = True
) -> Value:
    algorithm = "avg_include_padding" if include else "avg_exclude_padding"
    return _pool(x, algorithm, kernel, stride, padding, (1,), ceil_mode)


def _batch_norm(
    x: Value, weight: Any, bias: Any, mean: Value, var: Value, training: bool, momentum: float, eps: float
) -> Value:
    _need(not training, "it is training")
    return g.batch_norm(x, mean, var, weight, bias, epsilon=eps)


def _inference_batch_norm(
    x: Value, weight: Any, bias: Any, mean: Value, var: Value, momentum: float, eps: float
) -> Value:
    return g.batch_norm(x, mean, var, weight, bias, epsilon=eps)


def _layer_norm(x: Value, shape: Sizes, weight: Value | None, bias: Value | None, eps: float) -> Value:
    return g.layer_norm(x, weight, bias, axis=-len(shape), epsilon=eps)


def _group_norm(x: Value, weight: Any, bias: Any, n: int, channels: int, pixels: int, groups: int, eps: float) -> Value:
    return g.group_norm(x, groups, weight, bias, epsilon=eps)


def _attention(
    query: Value, key: Value, value: Value, dropout_p: float = 0, is_causal: bool = False, *,
    attn_mask: Value | None = None, scale: float | None = None,
) -> Value:  # fmt: skip
    _need(not dropout_p, "it has dropout")
    return g.attention(query, key, value, attn_mask, causal=is_causal, scale=scale)


def _along(x: Value, dim: int, index: Any) -> Value:
    return along(x, {check_axis(dim, x, "dim"): index})


def _times(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _power(x: Value, exponent: float) -> Value:
    """As in ATen, the powers 1/2 and -1/2 are roots, which differ from powers at -inf and -0."""
    if exponent == 0.5:
        return g.sqrt(x)
    if exponent == -0.5:
        return 1 / g.sqrt(x)
    return x**exponent


# These operators take the input and the dims of the traced result.
SHAPED: dict[str, Callable[[Value, Sizes], Value]] = {
    "view.default": g.reshape,
    "_unsafe_view.default": g.reshape,
    "alias.default": g.reshape,
    "detach.default": g.reshape,
    "unsqueeze.default": g.reshape,
    "squeeze.dim": g.reshape,
    "squeeze.dims": g.reshape,
    "expand.default": g.broadcast,
}
OPERATORS: dict[str, Callable[..., Value]] = {
    "t.default": lambda x: x.T,
    "transpose.int": swap_axes,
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
    "_native_batch_norm_legit_no_training.default": _inference_batch_norm,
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
    "mul.Tensor": g.mul,
    "mul.Scalar": g.mul,
    "div.Tensor": g.div,
    "div.Scalar": g.div,
    "pow.Tensor_Scalar": _power,
    "where.self": g.where,
    "masked_fill.Scalar": lambda x, mask, value: g.where(mask, float(value), x),
    "rsqrt.default": lambda x: 1 / g.sqrt(x),
    "neg.default": g.neg,
    "abs.default": g.abs,
    "exp.default": g.exp,
    "log.default": g.log,
    "sqrt.default": g.sqrt,
    "sin.default": g.sin,
    "cos.default": g.cos,
    "relu.default": g.relu,
    "tanh.default": functools.partial(activation, name="tanh"),
    "sigmoid.default": functools.partial(activation, name="sigmoid"),
    "silu.default": functools.partial(activation, name="silu"),
    "mish.default": functools.partial(activation, name="mish"),
    "hardswish.default": functools.partial(activation, name="hardswish"),
    "hardsigmoid.default": functools.partial(activation, name="hardsigmoid"),
    "hardtanh.default": lambda x, low=-1, high=1: g.elementwise(lambda x: e.clamp(x, low, high), x),
    "leaky_relu.default": lambda x, slope=0.01: g.eltwise(x, "relu", slope),
    "gelu.default": lambda x, approximate="none": activation(x, "gelu" if approximate == "none" else "gelu_tanh"),
}
