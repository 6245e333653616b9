"""Pooling as rules for the stencil kernels of both families."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.kernel import Rule, total
from primlib.cl.cores.stencil.links import is_global, readers, sources
from primlib.cl.cores.stencil.registers import ScalarCode
from primlib.cl.index import Bound, Index, ceil_div
from primlib.cl.ops.pool.generic import tap_number
from primlib.cl.plan import Tensor
from primlib.expr import Expr, equal, lift, not_equal, where
from primlib.op import Descs
from primlib.planning.require import require
from primlib.primitives.pool import Pool, PoolBackward, PoolForward
from primlib.primitives.window import Axis


def require_filled(op: PoolForward) -> None:
    for axis in op.axes if op.algorithm == "max" else ():
        is_filled = max(axis.before, axis.after) < axis.extent and axis.dilation <= axis.input
        require(is_filled, f"padding {op.padding} can leave a window empty; needs an element in every window")


def require_countable(op: Pool) -> None:
    """These kernels number a window's taps in floats."""
    require(op.taps <= 2**24, f"a window has {op.taps} taps; needs at most 2^24, which a float can count")


def forward_rule(op: PoolForward) -> Rule:
    return _average if op.algorithm != "max" else _winner if op.workspace else _maximum


def forward_epilogues(descs: Descs, attr: Attr) -> tuple[Epilogue, ...]:
    """One for each result of the forward rule."""
    workspace = [Epilogue(Tensor("workspace", descs["workspace"], writes=True))] if "workspace" in descs else []
    return (Epilogue.of(descs, attr), *workspace)


def windows(op: PoolBackward) -> int:
    """The most that hold one input."""
    return math.prod(1 if is_global(axis) else ceil_div(axis.extent, axis.stride) for axis in op.axes)


def _maximum(op: PoolForward, registers: ScalarCode, element: list[Index]) -> list[Expr]:
    """`larger` may skip NaN, but a sum of squares is NaN just when a term is. That costs less than comparing twice."""
    best, *others = values = _window(op, registers, element, -math.inf)
    if registers.rules_out_nan(values):
        return [functools.reduce(registers.larger, values)]
    squares = best * best
    for value in others:
        best, squares = registers.larger(best, value), registers.call("fma", value, value, squares)
    return [where(equal(squares, squares), best, squares)]


def _winner(op: PoolForward, registers: ScalarCode, element: list[Index]) -> list[Expr]:
    """Padding reads as -inf, which wins nothing. If all else is -inf too, the first real tap stays the winner."""
    start = lift(0)
    for axis, output in zip(op.axes, element[2:]):
        first = lift(axis.kernel - 1)
        for tap in reversed(range(axis.kernel - 1)):
            first = registers.when([_is_real(axis, output, tap)], tap, first)
        start = first if start == lift(0) else start * axis.kernel + first
    values = _window(op, registers, element, -math.inf)
    if len(values) > 1 and registers.rules_out_nan(values):  # the taps before the winner are those that lag behind it
        *leaders, best = itertools.accumulate(values, registers.larger)
        winner = registers.count(leader < best for leader in leaders)
        return [best, winner if start == lift(0) else registers.larger(start, winner)]
    best, winner = values[0], start
    for number, value in enumerate(values[1:], 1):
        holds = (value <= best) | not_equal(best, best)
        best, winner = where(holds, best, value), where(holds, winner, number)
    return [best, winner]


def _average(op: PoolForward, registers: ScalarCode, element: list[Index]) -> list[Expr]:
    return [total(_window(op, registers, element, 0)) / _divisor(op, registers, element[2:])]


def _window(op: PoolForward, registers: ScalarCode, element: list[Index], fill: float) -> list[Expr]:
    return [registers.read("src", [*element[:2], *inputs], fill) for _, inputs in sources(op.axes, element[2:])]


def gradient(op: PoolBackward, registers: ScalarCode, element: list[Index]) -> list[Expr]:
    terms = []
    for tap, outputs in readers(op.axes, element[2:]):
        window = [*element[:2], *outputs]
        passed = registers.read("diff_dst", window)
        if op.workspace:
            terms.append(
                where(equal(registers.read("workspace", window), registers.as_float(tap_number(op, tap))), passed, 0)
            )
        else:
            terms.append(passed * (1 / _divisor(op, registers, outputs)))
    return [total(terms)]


def _divisor(op: Pool, registers: ScalarCode, outputs: Sequence[Index]) -> Expr:
    if op.algorithm == "avg_include_padding" or not any(axis.is_padded for axis in op.axes):
        return lift(op.taps)
    counts = (
        total(registers.when([_is_real(axis, output, tap)], 1, 0) for tap in range(axis.kernel))
        for axis, output in zip(op.axes, outputs)
    )
    count = functools.reduce(operator.mul, counts)
    return where(count < 1, 1, count)  # backward divides the zeros of windows past the edge, which may count none


def _is_real(axis: Axis, output: Index, tap: int) -> Bound:
    return Bound(axis.source(output, tap), axis.input)
