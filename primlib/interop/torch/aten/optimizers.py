"""The fused steps of Adam, AdamW and SGD, which `fused=True` asks for."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.graph import Value
from primlib.interop.torch.aten.operands import Formula, in_floats
from primlib.interop.torch.aten.table import Call, rule
from primlib.interop.torch.aten.types import widened

Values = Sequence[Value]


def _update(call: Call, found_inf: Value | None, tensor: Value, formula: Formula, *operands: Any) -> Value:
    """Give a tensor new contents, and return them before they are rounded to a narrow float.

    A step whose gradients overflowed changes nothing.
    """
    tensor_as_float = widened(tensor)
    new = in_floats(formula, (tensor_as_float, *operands), tensor_as_float.dtype)
    if found_inf is not None:
        new = g.where(g.equal(g.reshape(found_inf, ()), 1), tensor_as_float, new)
    call.update(tensor, new)
    return new


def _bias_correction(step: Value, beta: float) -> Any:
    """1 - beta ** step, without the cancellation that a beta near 1 would bring in f32."""
    return g.elementwise(lambda step: -e.expm1(step * math.log(beta)), step) if beta else 1.0


def _adam(
    decouples_decay: bool, call: Call, parameters: Values, gradients: Values, means: Values, squares: Values,
    largest_squares: Values, steps: Values, *, lr: Any, beta1: float, beta2: float, weight_decay: float, eps: float,
    amsgrad: bool, maximize: bool, grad_scale: Value | None, found_inf: Value | None,
) -> list[Value]:  # fmt: skip
    update = functools.partial(_update, call, found_inf)

    def effective(gradient: e.Expr, parameter: e.Expr) -> e.Expr:
        signed = -gradient if maximize else gradient
        return signed + weight_decay * parameter if weight_decay and not decouples_decay else signed

    def stepped(parameter: e.Expr, mean: e.Expr, square: e.Expr, lr: e.Expr, first: e.Expr, second: e.Expr) -> e.Expr:
        decayed = parameter - lr * weight_decay * parameter if decouples_decay else parameter
        return decayed - lr / first * mean / (e.sqrt(square) / e.sqrt(second) + eps)

    for number, (parameter, gradient) in enumerate(zip(parameters, gradients)):
        if grad_scale is not None:
            gradient = update(gradient, operator.truediv, g.reshape(grad_scale, ()))
        given = gradient, parameter
        mean = update(means[number], lambda old, *xs: old + (1 - beta1) * (effective(*xs) - old), *given)
        square = update(
            squares[number], lambda old, *xs: beta2 * old + (1 - beta2) * effective(*xs) * effective(*xs), *given
        )
        if amsgrad:
            square = update(largest_squares[number], e.maximum, square)
        corrections = (_bias_correction(g.reshape(steps[number], ()), beta) for beta in (beta1, beta2))
        update(parameter, stepped, mean, square, lr, *corrections)
    return []


rule("_fused_adam_", "_fused_adam_.tensor_lr", numbers=["lr"])(functools.partial(_adam, False))
rule("_fused_adamw_", "_fused_adamw_.tensor_lr", numbers=["lr"])(functools.partial(_adam, True))


@rule("_fused_sgd_", "_fused_sgd_.tensor_lr", numbers=["lr"])
def sgd(
    call: Call, parameters: Values, gradients: Values, velocities: Values, *, weight_decay: float, momentum: float,
    lr: Any, dampening: float, nesterov: bool, maximize: bool, is_first_step: bool, grad_scale: Value | None,
    found_inf: Value | None,
) -> list[Value]:  # fmt: skip
    update = functools.partial(_update, call, found_inf)
    for number, (parameter, gradient) in enumerate(zip(parameters, gradients)):
        if grad_scale is not None:
            gradient = update(gradient, operator.truediv, g.reshape(grad_scale, ()))
        step = -widened(gradient) if maximize else widened(gradient)
        if weight_decay:
            step = step + weight_decay * widened(parameter)
        if momentum and is_first_step:
            velocity = update(velocities[number], lambda old, step: step, step)
        elif momentum:
            velocity = update(velocities[number], lambda old, step: momentum * old + (1 - dampening) * step, step)
        if momentum:
            step = step + momentum * velocity if nesterov else velocity
        update(parameter, lambda old, step, lr: old - lr * step, step, lr)
    return []
