"""The negative log-likelihood. Its classes are on dim 1, or on dim 0 of a single sample."""

from __future__ import annotations

import primlib.graph as g
from primlib import expr as e
from primlib.dims import Size
from primlib.graph import Value
from primlib.graph.ops.maps import EXACT_IN_F32
from primlib.graph.ops.movement import taken_along
from primlib.interop.torch.aten.operands import counting
from primlib.interop.torch.aten.products import need_one_float_type
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import widened

REDUCTIONS = ("none", "mean", "sum")  # by ATen's numbers


def check_labels(call: Call, labels: Value, classes: Size, ignore_index: int) -> None:
    def is_outside(label: e.Expr, classes: e.Expr) -> e.Expr:
        return e.not_equal(label, ignore_index) & ((label < 0) | (label >= classes))

    need(labels.dtype == "s64", "its targets are not int64")
    call.check(g.elementwise(is_outside, labels, classes, dtype="u8"), IndexError("Target is out of bounds."))


def _as_batch(x: Value, target: Value) -> tuple[Value, Value]:
    """x with a batch dim, and the labels with the dims of x, but for 1 in place of the classes."""
    x = x if x.ndim > 1 else g.reshape(x, [1, x.size])
    return x, g.reshape(target, [x.dims[0], 1, *x.dims[2:]])


def _label_weights(labels: Value, weight: Value | None, ignore_index: int) -> Value:
    """The weight of each sample, which is 0 if its label is ignored."""
    counts = g.not_equal(labels, ignore_index)
    return counts.astype("f32") if weight is None else g.where(counts, g.gather(widened(weight), labels), 0)


@rule("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    call: Call, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int
) -> list[Value]:
    need_one_float_type(x, weight)
    is_single = x.ndim == 1
    x, labels = _as_batch(x, target)
    check_labels(call, labels, x.dims[1], ignore_index)
    weights = _label_weights(labels, weight, ignore_index)
    chosen = taken_along(x, labels, 1)
    losses = g.where(g.not_equal(labels, ignore_index), -widened(chosen) * weights, 0)
    total_weight = weights.sum()
    if REDUCTIONS[reduction] == "none":
        return [losses, total_weight if is_single else g.fill(call.graph, (), 0)]
    return [losses.sum() / total_weight if REDUCTIONS[reduction] == "mean" else losses.sum(), total_weight]


@rule("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    call: Call, dy: Value, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int,
    total_weight: Value,
) -> Value:  # fmt: skip
    x, labels = _as_batch(x, target)
    need(not isinstance(x.dims[1], int) or x.dims[1] <= EXACT_IN_F32, "it has over 2^24 classes")
    dy = widened(dy)
    if REDUCTIONS[reduction] == "none":
        dy = g.reshape(dy, labels.dims)
    if REDUCTIONS[reduction] == "mean":
        dy = dy / widened(total_weight)
    slopes = g.where(g.not_equal(labels, ignore_index), -dy * _label_weights(labels, weight, ignore_index), 0)
    classes = g.reshape(counting(call.graph, x.dims[1]).astype("f32"), [x.dims[1]] + [1] * (x.ndim - 2))

    def gradient(own_class: e.Expr, label: e.Expr, slope: e.Expr) -> e.Expr:
        return e.where(e.equal(own_class, label), slope, 0)

    return g.elementwise(gradient, classes, labels.astype("f32"), slopes, dtype=x.dtype)
