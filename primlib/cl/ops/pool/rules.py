"""Pooling as rules for the stencil core, on both device families."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.scalar_code import ScalarCode, sum_of
from primlib.cl.cores.stencil.stencil import Rule, Stencil, inputs_of
from primlib.cl.cores.stencil.taps import is_global, may_reach_padding, taps_of_input, taps_of_output
from primlib.cl.index import Bound, Index, ceil_div
from primlib.cl.ops.pool.generic import tap_number
from primlib.cl.plan import Tensor
from primlib.expr import Expr, equal, lift, not_equal, where
from primlib.op import Descs
from primlib.planning.require import require
from primlib.primitives.pool import Pool, PoolBackward, PoolForward


def require_no_empty_maximum(op: PoolForward) -> None:
    """Decline max pooling in which a window may hold nothing but padding."""
    if op.algorithm != "max":
        return
    for axis in op.axes:
        always_has_input = max(axis.before, axis.after) < axis.extent and axis.dilation <= axis.input
        require(always_has_input, f"padding {op.padding} can leave a window empty; needs an element in every window")


def require_countable_taps(op: Pool) -> None:
    """Decline a window whose taps cannot be numbered in floats, as these kernels number them."""
    require(op.taps <= 2**24, f"a window has {op.taps} taps; needs at most 2^24, which a float can count")


def is_global_pooling(op: Pool) -> bool:
    """Whether one window covers the whole image. If the image's size varies, that is chance and does not count."""
    if isinstance(op, PoolForward) and any(dim > 1 for dim in op.src.varying):
        return False
    return all(is_global(axis) for axis in op.axes)


def forward_stencil(op: PoolForward, attr: Attr, descs: Descs) -> Stencil:
    epilogues = [Epilogue.of(descs, attr)]
    rule: Rule
    if op.algorithm != "max":
        rule = _average
    elif op.workspace:
        rule = _maximum_and_winner
        epilogues.append(Epilogue(Tensor("workspace", descs["workspace"], writes=True)))
    else:
        rule = _maximum
    return Stencil(op, rule, inputs_of(descs, "src"), tuple(epilogues))


def backward_stencil(op: PoolBackward, attr: Attr, descs: Descs) -> Stencil:
    return Stencil(op, _gradient, inputs_of(descs, "diff_dst", "workspace"), (Epilogue.of(descs, attr, "diff_src"),))


def windows_per_input(op: PoolBackward) -> int:
    """The most windows that hold one input, which is the number of terms in its gradient."""
    return math.prod(ceil_div(axis.extent, axis.stride) for axis in op.axes if not is_global(axis))


def _average(op: PoolForward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    total = sum_of(_read_window(op, code, element, fill=0))
    return [code.label("average", total / _divisor(op, code, element[2:]))]


def _maximum(op: PoolForward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    """`code.maximum` may skip a NaN. A sum of squares is NaN just when a term is, and costs less than a second test."""
    values = _read_window(op, code, element, fill=-math.inf)
    if code.assume_no_nan(values):
        return [functools.reduce(code.maximum, values)]
    best = values[0]
    nan_check = code.label("nan_check", best * best)
    for value in values[1:]:
        best = code.maximum(best, value)
        nan_check = code.fma("nan_check", value, value, nan_check)
    has_no_nan = code.label("has_no_nan", equal(nan_check, nan_check))
    return [code.label("result", where(has_no_nan, best, nan_check))]


def _maximum_and_winner(op: PoolForward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    """The winner is the number of the first tap that has the maximum, or of the first NaN.

    Padding reads as -inf, and must not win. If every input is -inf too, the winner is the first tap inside the image.
    """
    first_inside = _first_tap_inside(op, code, element[2:])
    values = _read_window(op, code, element, fill=-math.inf)
    if len(values) > 1 and code.assume_no_nan(values):
        best, winner = _first_maximum(code, values, [axis.kernel for axis in op.axes])
        return [best, winner if first_inside == lift(0) else code.maximum(first_inside, winner)]
    best = values[0]
    winner = first_inside
    for tap, value in enumerate(values[1:], 1):
        keeps_best = code.label("keeps_best", (value <= best) | code.label("is_nan", not_equal(best, best)))
        best = code.label("maximum", where(keeps_best, best, value))
        winner = code.label("winner", where(keeps_best, winner, tap))
    return [best, winner]


def _first_maximum(code: ScalarCode, values: Sequence[Expr], kernel: Sequence[int]) -> tuple[Expr, Expr]:
    """The largest value of a window that has no NaN, and the number of its first tap.

    Each row of the window finds its own first, so that windows which overlap can share that work.
    """
    if len(values) == 1:
        return values[0], lift(0)
    row_taps = len(values) // kernel[0]
    best, winner = _first_maximum(code, values[:row_taps], kernel[1:])
    for first in range(row_taps, len(values), row_taps):
        row_best, row_winner = _first_maximum(code, values[first : first + row_taps], kernel[1:])
        tap = row_winner + first if row_taps > 1 else first
        winner = code.label("winner", where(best < row_best, tap, winner))
        best = code.maximum(best, row_best)
    return best, winner


def _gradient(op: PoolBackward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    """An input gathers its share of the gradient from each window that holds it."""
    shares = []
    for tap in taps_of_input(op.axes, element[2:]):
        window = [*element[:2], *tap.other_end]
        diff_dst = code.read("diff_dst", window)
        if op.workspace:
            winner = code.read("workspace", window)
            has_won = code.label("has_won", equal(winner, code.as_float("tap", tap_number(op, tap.in_window))))
            share = where(has_won, diff_dst, 0)
        else:
            share = diff_dst * (1 / _divisor(op, code, tap.other_end))
        shares.append(code.label("share", share))
    return [sum_of(shares)]


def _read_window(op: PoolForward, code: ScalarCode, element: list[Index], fill: float) -> list[Expr]:
    """The inputs of an output, in row-major order, with `fill` for padding."""
    return [code.read("src", [*element[:2], *tap.other_end], fill) for tap in taps_of_output(op.axes, element[2:])]


def _first_tap_inside(op: PoolForward, code: ScalarCode, output: Sequence[Index]) -> Expr:
    """The number of the first tap of an output's window that is not padding."""
    number = lift(0)
    for axis, size, position in zip(op.axes, _image_size(op, code), output):
        first = lift(axis.kernel - 1)
        for step in reversed(range(axis.kernel - 1)):
            first = code.select([Bound(axis.source(position, step), size)], step, first)
        number = first if number == lift(0) else number * axis.kernel + first
    return code.label("first_tap", number)


def _divisor(op: Pool, code: ScalarCode, output: Sequence[Index]) -> Expr:
    """The number of taps that an average counts in an output's window."""
    sizes = _image_size(op, code)
    if op.algorithm == "avg_include_padding" or not any(map(may_reach_padding, op.axes, sizes)):
        return lift(op.taps)
    counts = []
    for axis, size, position in zip(op.axes, sizes, output):
        is_inside = [code.select([Bound(axis.source(position, step), size)], 1, 0) for step in range(axis.kernel)]
        counts.append(code.label("taps_inside", sum_of(is_inside)))
    count = functools.reduce(operator.mul, counts)
    # The gradient also divides the zeros of windows past the edge, which may count no tap.
    return code.label("divisor", where(count < 1, 1, count))


def _image_size(op: Pool, code: ScalarCode) -> list[Index | int]:
    """The size of the image under the windows, as the kernel knows it. Only that of a forward op may vary."""
    if isinstance(op, PoolForward):
        return [code.size("src", dim) for dim in range(2, op.src.ndim)]
    return [axis.input for axis in op.axes]
