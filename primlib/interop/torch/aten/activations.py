"""Activations and their gradients. Rarer ones are left to PyTorch's decompositions."""

from __future__ import annotations

import functools
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.formulas import ELTWISE
from primlib.graph import Value
from primlib.graph.ops.layers import ACTIVATIONS, activation
from primlib.interop.torch.aten.functions import need_f32_accuracy
from primlib.interop.torch.aten.operands import pointwise
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import is_float

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}
# Where these functions are flat, PyTorch gives 0 even for an infinite gradient, which times a slope of 0 would be NaN.
_IS_FLAT = {"hardsigmoid": lambda x: abs(x) >= 3, "hardswish": lambda x: x <= -3}


def _forward(name: str, call: Call, x: Value) -> Value:
    x = x.astype(call.result.type)
    if x.dtype != "f64":
        return activation(x, name)
    algorithm, alpha, beta = ACTIVATIONS[name]  # the primitive would round these two to f32
    return pointwise(call, lambda x: ELTWISE[algorithm].forward(x, alpha, beta), x)


def _backward(name: str, call: Call, gradient: Value, x: Value) -> Value:
    algorithm, alpha, beta = ACTIVATIONS[name]
    slope = ELTWISE[algorithm].slope
    assert slope is not None

    def formula(gradient: e.Expr, x: e.Expr) -> e.Expr:
        product = gradient * slope(x, alpha, beta)
        return e.where(_IS_FLAT[name](x), 0, product) if name in _IS_FLAT else product

    return pointwise(call, formula, gradient, x)


rule("sigmoid")(functools.partial(_forward, "sigmoid"))
for _name in "silu", "mish", "hardswish", "hardsigmoid":
    rule(_name)(functools.partial(_forward, _name))
    rule(f"{_name}_backward")(functools.partial(_backward, _name))


@rule("gelu")
def gelu(call: Call, x: Value, *, approximate: str) -> Value:
    need_f32_accuracy(call)
    return _forward(_GELUS[approximate], call, x)


@rule("gelu_backward")
def gelu_backward(call: Call, gradient: Value, x: Value, *, approximate: str) -> Value:
    need_f32_accuracy(call)
    return _backward(_GELUS[approximate], call, gradient, x)


@rule("relu")
def relu(call: Call, x: Value) -> Value:
    return g.relu(x) if is_float(x) else pointwise(call, lambda x: e.maximum(x, 0), x)


@rule("threshold")
def threshold(call: Call, x: Value, limit: Any, value: Any) -> Value:
    return pointwise(call, lambda x, limit, value: e.where(x <= limit, value, x), x, limit, value)


@rule("threshold_backward")
def threshold_backward(call: Call, gradient: Value, x: Value, limit: Any) -> Value:
    return pointwise(call, lambda gradient, x, limit: e.where(x <= limit, 0, gradient), gradient, x, limit)


@rule("leaky_relu")
def leaky_relu(call: Call, x: Value, slope: Any) -> Value:
    return pointwise(call, lambda x, slope: e.where(x > 0, x, x * slope), x, slope)


@rule("leaky_relu_backward")
def leaky_relu_backward(call: Call, gradient: Value, x: Value, slope: Any, x_is_result: bool) -> Value:
    need(not x_is_result or slope >= 0, "a result cannot show the sign of its input")
    return pointwise(call, lambda gradient, x, slope: e.where(x > 0, gradient, gradient * slope), gradient, x, slope)


@rule("hardtanh")
def hardtanh(call: Call, x: Value, low: Any, high: Any) -> Value:
    need(is_float(x), "it limits integers")
    return pointwise(call, lambda x, low, high: e.minimum(e.maximum(x, low), high), x, low, high)


@rule("hardtanh_backward")
def hardtanh_backward(call: Call, gradient: Value, x: Value, low: float, high: float) -> Value:
    return pointwise(call, lambda gradient, x: e.where((x <= low) | (x >= high), 0, gradient), gradient, x)


@rule("sigmoid_backward")
def sigmoid_backward(call: Call, gradient: Value, y: Value) -> Value:
    return pointwise(call, lambda gradient, y: gradient * (1 - y) * y, gradient, y)


@rule("tanh_backward")
def tanh_backward(call: Call, gradient: Value, y: Value) -> Value:
    return pointwise(call, lambda gradient, y: gradient * (1 - y * y), gradient, y)


@rule("softshrink_backward", "hardshrink_backward")
def shrink_backward(call: Call, gradient: Value, x: Value, limit: Any) -> Value:
    return pointwise(call, lambda gradient, x, limit: e.where(abs(x) <= limit, 0, gradient), gradient, x, limit)
