"""Random numbers. They follow PyTorch's distributions, but not the sequence of any of its generators."""

from __future__ import annotations

from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.graph import Value
from primlib.graph.ops.elementwise import wrapping
from primlib.interop.torch.aten.operands import in_floats
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import torch

_BITS = 24  # of one uniform f32


def _draw(call: Call, distribution: str = "uniform", dtype: str = "f32") -> Value:
    return g.random(call.graph, call.result.dims, call.random_state(), dtype, distribution=distribution)


@rule("rand", "rand_like")
def rand(call: Call, *_: Any, **options: Any) -> Value:
    need(call.result.dtype.is_floating_point, "its result is not a float")
    return _draw(call, dtype=call.result.type)  # an f32 could round up to 1 in a narrower type


@rule("randn", "randn_like")
def randn(call: Call, *_: Any, **options: Any) -> Value:
    need(call.result.dtype.is_floating_point, "its result is not a float")
    return _draw(call, "normal")


@rule("uniform", numbers=["from", "to"])
def uniform(call: Call, x: Value, low: Any, high: Any, *, generator: Any) -> Value:
    def stretched(draw: e.Expr, low: e.Expr, high: e.Expr) -> e.Expr:
        return low + draw * (high - low)

    disorder = "uniform_ expects to return a [from, to) range, but found from > to"
    if isinstance(low, Value) or isinstance(high, Value):
        call.check(low > high, RuntimeError(disorder))
    else:
        need(low <= high, disorder)
    return in_floats(stretched, (rand(call), low, high), call.result.type)


@rule("normal_functional", numbers=["mean", "std"])
def normal(call: Call, x: Value, mean: Any, std: Any, *, generator: Any) -> Value:
    return in_floats(lambda draw, mean, std: mean + draw * std, (randn(call), mean, std), call.result.type)


@rule("exponential")
def exponential(call: Call, x: Value, rate: float, *, generator: Any) -> Value:
    half_a_step = 2.0 ** -(_BITS + 1)  # so that the result is never 0
    return in_floats(lambda draw: -e.log1p(-e.maximum(draw, half_a_step)) / rate, [_draw(call)], call.result.type)


@rule("bernoulli.p", "bernoulli.Tensor")
def bernoulli_with(call: Call, x: Value, probability: Any, *, generator: Any) -> Value:
    if isinstance(probability, Value):
        is_valid = (probability >= 0) & (probability <= 1)
        call.check(~is_valid, RuntimeError("bernoulli: a probability lies outside the range from 0 to 1"))
    else:
        need(0 <= probability <= 1, f"its probability is {probability}")
    return g.less(_draw(call), probability)


@rule("bernoulli")
def bernoulli(call: Call, probability: Value, *, generator: Any) -> Value:
    return bernoulli_with(call, probability, probability, generator=generator)


@rule("random.from")
def random_from(call: Call, x: Any, low: int, high: int | None, **options: Any) -> Value:
    """Two draws give 48 bits, so that no number of a range below 2^32 is noticeably likelier than another."""
    need(high is not None and 0 < high - low <= 2**32, "its range is empty, or has over 2^32 numbers")
    limits = DTYPES[call.result.type]
    lowest = limits.lowest
    highest = 1 if call.result.is_bool else limits.highest
    if call.result.dtype.is_floating_point:  # a larger number could round up to `high`
        highest = 2 / torch.finfo(call.result.dtype).eps
        lowest = -highest
    if isinstance(low, int) and isinstance(high, int):
        need(lowest <= low and high - 1 <= highest, f"its range exceeds that of {call.result.dtype}")
    halves = [g.elementwise(lambda draw: draw * 2**_BITS, _draw(call), dtype="s64") for _ in range(2)]
    return wrapping(lambda a, b, low, high: low + (a * 2**_BITS + b) % (high - low), *halves, low, high, dtype="s64")


@rule("random.to")
def random_to(call: Call, x: Value, high: int, *, generator: Any) -> Value:
    return random_from(call, x, 0, high)


@rule("randint.low")
def randint(call: Call, low: int, high: int, size: Any, **options: Any) -> Value:
    return random_from(call, None, low, high)
