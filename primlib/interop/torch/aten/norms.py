"""Batch, layer and group normalization, and softmax.

ATen saves the inverse of the standard deviation for the backward pass, with epsilon in it. The backward primitives take
a variance, so they are given the one that has this inverse when epsilon is 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.errors import Unimplemented
from primlib.graph import Value
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.norms import normalize_from
from primlib.interop.torch.aten.products import need_one_float_type
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import cast, widened
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.norm import (
    BatchNormBackward,
    BatchNormForward,
    GroupNormBackward,
    GroupNormForward,
    LayerNormBackward,
)
from primlib.primitives.softmax import SoftmaxBackward

Results = list[Value | None]
MAX_IMAGE_RANK = 5  # of the tensors that batch and group normalization take


def _factor(x: Value | None) -> Value | None:
    """A weight, a bias or a running statistic as the primitives take it."""
    return None if x is None else g.reshape(widened(x), [x.size])


def _need_types(x: Value, *factors: Value | None) -> None:
    """The factors have the type of x, or may all be f32 where x is narrower."""
    need_one_float_type(x)
    types = {factor.dtype for factor in factors if factor is not None}
    need(types <= {x.dtype} or (types == {"f32"} and x.dtype != "f64"), "its tensors have different types")
    need(x.size != 0, "its input is empty")


def _as_image(x: Value) -> Value:
    return x if x.ndim <= MAX_IMAGE_RANK else g.reshape(x, [*x.dims[:2], math.prod(x.dims[2:])])


def _inverse_deviation(variance: Value, epsilon: float) -> Value:
    return g.elementwise(lambda variance: 1 / e.sqrt(variance + epsilon), variance)


def _with_statistics(outputs: dict[str, Value], epsilon: float) -> Results:
    if "mean" not in outputs:
        return [outputs["dst"], None, None]
    return [outputs["dst"], outputs["mean"], _inverse_deviation(outputs["variance"], epsilon)]


def _saved(mean: Value, inverse_deviation: Value, dims: Sequence[Any]) -> dict[str, Value]:
    """The statistics for a backward primitive whose epsilon is 0."""
    variance = g.elementwise(lambda inverse: 1 / (inverse * inverse), widened(inverse_deviation))
    return {"mean": g.reshape(widened(mean), dims), "variance": g.reshape(variance, dims)}


def _backward(
    kind: type[Op], options: dict[str, Any], dy: Value, x: Value, weight: Value | None, wanted: Sequence[bool],
    statistics: dict[str, Value], channels: Any,
) -> Results:  # fmt: skip
    """The gradients of x, of the weight and of the bias."""
    _need_types(x, weight)
    scale = _factor(weight)
    if wanted[1] or wanted[2]:
        desc = MemoryDesc([channels], statistics["mean"].dtype)
        scale = g.fill(x.graph, desc.dims, 1, desc.dtype) if scale is None else scale
        options = options | {"diff_scale": desc, "diff_shift": desc}
    outputs = apply_kind(kind, options, src=x, diff_dst=g.reshape(dy, x.dims), scale=scale, **statistics)
    return [outputs["diff_src"], outputs.get("diff_scale"), outputs.get("diff_shift")]


# Batch normalization


@rule("_native_batch_norm_legit_functional")
def batch_norm_with_new_statistics(
    call: Call, x: Value, weight: Value | None, bias: Value | None, running_mean: Value | None,
    running_var: Value | None, training: bool, momentum: float, eps: float,
) -> Results:  # fmt: skip
    """The result, the two saved statistics, and what the two running statistics become."""
    _need_types(x, weight, bias, running_mean, running_var)
    mean, variance, scale, shift = map(_factor, (running_mean, running_var, weight, bias))
    x = _as_image(x)
    if not training:
        if mean is None or variance is None:
            raise Unimplemented("it has no running statistics")
        y = g.batch_norm(x, mean, variance, scale, shift, epsilon=eps)
        return [y, *_saved_in_inference(call, mean, variance, eps), running_mean, running_var]

    outputs = apply_kind(BatchNormForward, {"epsilon": eps, "training": True}, src=x, scale=scale, shift=shift)
    if mean is not None:
        mean = outputs["mean"] * momentum + mean * (1 - momentum)
    if variance is not None:
        count = x.size // x.dims[1]
        unbiased = g.elementwise(lambda biased, n: biased * (n / (n - 1)), outputs["variance"], count)
        variance = unbiased * momentum + variance * (1 - momentum)
    return [*_with_statistics(outputs, eps), mean, variance]


def _saved_in_inference(call: Call, mean: Value, variance: Value, eps: float) -> Results:
    """PyTorch saves empty statistics on a CPU, and the running ones on other devices."""
    if any(result is not None and result.dims == (0,) for result in call.results[1:3]):
        return [g.fill(call.graph, [0], 0)] * 2
    return [mean, _inverse_deviation(variance, eps)]


@rule("native_batch_norm", "_native_batch_norm_legit")
def batch_norm(
    call: Call, x: Value, weight: Any, bias: Any, running_mean: Any, running_var: Any, training: bool, *rest: float
) -> Results:
    *results, mean, variance = batch_norm_with_new_statistics(
        call, x, weight, bias, running_mean, running_var, training, *rest
    )
    for running, contents in (running_mean, mean), (running_var, variance):
        if training and contents is not None:
            call.update(running, contents)
    return results


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(call: Call, x: Value, weight: Any, bias: Any, *rest: Any) -> Results:
    return batch_norm(call, x, weight, bias, None, None, *rest)


@rule("_native_batch_norm_legit_no_training")
def batch_norm_in_inference(call: Call, x: Value, weight: Any, bias: Any, mean: Any, var: Any, *rest: Any) -> Results:
    return batch_norm(call, x, weight, bias, mean, var, False, *rest)


@rule("native_batch_norm_backward")
def batch_norm_backward(
    call: Call, dy: Value, x: Value, weight: Value | None, running_mean: Value, running_var: Value, save_mean: Value,
    save_invstd: Value, train: bool, eps: float, wanted: Sequence[bool],
) -> Results:  # fmt: skip
    if train:
        options: dict[str, Any] = {"epsilon": 0}
        statistics = _saved(save_mean, save_invstd, x.dims[1:2])
    else:
        options = {"epsilon": eps, "global_stats": True}
        statistics = {"mean": widened(running_mean), "variance": widened(running_var)}
    return _backward(BatchNormBackward, options, dy, _as_image(x), weight, wanted, statistics, x.dims[1])


# Layer and group normalization


@rule("native_layer_norm")
def layer_norm(call: Call, x: Value, shape: Any, weight: Value | None, bias: Value | None, eps: float) -> Results:
    _need_types(x, weight, bias)
    scale, shift = (None if factor is None else widened(factor) for factor in (weight, bias))
    outputs = normalize_from(x, -len(shape), scale, shift, epsilon=eps, training=any(call.results[1:]))
    return _with_statistics(outputs, eps)


@rule("native_layer_norm_backward")
def layer_norm_backward(
    call: Call, dy: Value, x: Value, shape: Any, mean: Value, rstd: Value, weight: Value | None, bias: Value | None,
    wanted: Sequence[bool],
) -> Results:  # fmt: skip
    leading = x.dims[: -len(shape)] or (1,)
    length = math.prod(x.dims[-len(shape) :])
    rows = g.reshape(x, [*leading, length])
    return _backward(LayerNormBackward, {"epsilon": 0}, dy, rows, weight, wanted, _saved(mean, rstd, leading), length)


@rule("native_group_norm")
def group_norm(
    call: Call, x: Value, weight: Value | None, bias: Value | None, batch: Any, channels: Any, pixels: Any, groups: int,
    eps: float,
) -> Results:  # fmt: skip
    _need_types(x, weight, bias)
    options = {"groups": groups, "epsilon": eps, "training": any(call.results[1:])}
    outputs = apply_kind(GroupNormForward, options, src=_as_image(x), scale=_factor(weight), shift=_factor(bias))
    return _with_statistics(outputs, eps)


@rule("native_group_norm_backward")
def group_norm_backward(
    call: Call, dy: Value, x: Value, mean: Value, rstd: Value, weight: Value | None, batch: Any, channels: Any,
    pixels: Any, groups: int, wanted: Sequence[bool],
) -> Results:  # fmt: skip
    options = {"groups": groups, "epsilon": 0}
    statistics = _saved(mean, rstd, [x.dims[0], groups])
    return _backward(GroupNormBackward, options, dy, _as_image(x), weight, wanted, statistics, x.dims[1])


# Softmax


@rule("_softmax")
def softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    need_one_float_type(x)
    return g.softmax(x.astype(call.result.type), dim)


@rule("_log_softmax")
def log_softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    need_one_float_type(x)
    return g.log_softmax(x.astype(call.result.type), dim)


@rule("_safe_softmax")
def safe_softmax(call: Call, x: Value, dim: int, dtype: Any) -> Value:
    """A softmax that gives 0 in a row whose elements are all -inf."""
    x = cast(x, call.result.dtype)
    weights = softmax(call, x, dim, False)
    if x.size == 0:
        return weights
    largest = x.max(dim, keepdims=True) if x.dims else x
    return g.elementwise(lambda largest, weight: e.where(e.equal(largest, -math.inf), 0, weight), largest, weights)


@rule("_softmax_backward_data")
def softmax_backward(call: Call, dy: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    return apply_kind(SoftmaxBackward, {"axis": dim}, dst=y, diff_dst=dy)["diff_src"]


@rule("_log_softmax_backward_data")
def log_softmax_backward(call: Call, dy: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    return apply_kind(SoftmaxBackward, {"axis": dim, "algorithm": "log_softmax"}, dst=y, diff_dst=dy)["diff_src"]
