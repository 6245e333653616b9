"""Cross-entropy as row problems. A row is one sample's logits, or all the samples.

With the smoothing s, C classes, their weights w, the label y and the probabilities p = softmax(src):

    loss = -(1 - s) * w[y] * log(p[y]) - s / C * sum(w * log(p))
    diff_src[c] = diff_loss * (((1 - s) * w[y] + s / C * sum(w)) * p[c] - s / C * w[c] - (1 - s) * w[y] * (c == y))
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primlib.attr import Attr
from primlib.cl.cores.rows.exponentials import Exponentials, shift_for
from primlib.cl.cores.rows.problem import ROW_LENGTH, Fold, RowProblem, RowView, of_part
from primlib.cl.ops.cross_entropy.labels import scratch_tensors
from primlib.cl.plan import Tensor
from primlib.expr import Expr, exp, lift, log, variable, where
from primlib.op import Descs
from primlib.primitives.cross_entropy import CrossEntropyOp

SRC = variable("src")
COUNTED = variable("counted")
LABEL_LOGIT = variable("label_logit")
LABEL_WEIGHT = variable("label_weight")
WEIGHT_SUM = Fold("weight_sum", "sum", variable("weights"))  # over the classes
LABEL_WEIGHT_SUM = Fold("label_weight_sum", "sum", LABEL_WEIGHT)  # over the samples


def forward(op: CrossEntropyOp, attr: Attr, descs: Descs) -> list[RowProblem]:
    maximum, shift, exp_sum = Exponentials.of(SRC)
    weight, weight_sum = _class_weights(op)
    # A part's distances are from its own shift, so each of its weights adds the distance between the two shifts.
    moved = of_part(variable("distances")) + of_part(weight_sum) * (shift - shift_for(of_part(maximum.result)))
    distances = Fold("distances", "sum", weight * (shift - SRC), part_term=moved)

    log_sum = log(exp_sum.result)
    loss = LABEL_WEIGHT * (shift - LABEL_LOGIT + log_sum)
    if op.label_smoothing:
        mean_loss = (distances.result + weight_sum * log_sum) / ROW_LENGTH
        loss = (1 - op.label_smoothing) * loss + op.label_smoothing * mean_loss
    output = "dst" if op.reduction == "none" else "label_result"
    folds = [maximum, exp_sum, WEIGHT_SUM, distances]
    losses = _over_classes(op, descs, folds, per_row={output: where(COUNTED, loss, 0)}, labels={"shift": shift})
    if op.reduction == "none":
        return [losses]
    total = Fold("total", "sum", variable("label_result"))
    result = total.result / LABEL_WEIGHT_SUM.result if op.reduction == "mean" else total.result
    return [losses, _over_samples(op, descs, [total, LABEL_WEIGHT_SUM], {"dst": result})]


def backward(op: CrossEntropyOp, attr: Attr, descs: Descs) -> list[RowProblem]:
    """The map leaves out the term for the label. That element's whole gradient goes to `label_result`."""
    maximum, shift, exp_sum = Exponentials.of(SRC)
    weight, weight_sum = _class_weights(op)
    diff_loss = variable("diff_dst") / variable("total_weight") if op.reduction == "mean" else variable("diff_dst")
    diff_loss = where(COUNTED, diff_loss, 0)
    at_label = diff_loss * (1 - op.label_smoothing) * LABEL_WEIGHT
    at_each = diff_loss * op.label_smoothing / ROW_LENGTH

    exp_factor = (at_label + at_each * weight_sum if op.label_smoothing else at_label) / exp_sum.result
    diff_src = exp_sum.term * exp_factor
    diff_label = exp(LABEL_LOGIT - shift) * exp_factor - at_label
    if op.label_smoothing:
        diff_src -= at_each * weight
        diff_label -= at_each * LABEL_WEIGHT
    outputs = {"per_row": {"label_result": diff_label}, "per_element": {"diff_src": diff_src}}
    labels = {"shift": shift, "exp_factor": exp_factor}
    gradients = _over_classes(op, descs, [maximum, exp_sum, WEIGHT_SUM], **outputs, labels=labels)
    if op.reduction != "mean":
        return [gradients]
    return [_over_samples(op, descs, [LABEL_WEIGHT_SUM], {"total_weight": LABEL_WEIGHT_SUM.result}), gradients]


def _class_weights(op: CrossEntropyOp) -> tuple[Expr, Expr]:
    """The weight of a class, and the sum of all of those."""
    return (lift(1), ROW_LENGTH) if op.weights is None else (WEIGHT_SUM.term, WEIGHT_SUM.result)


def _over_classes(op: CrossEntropyOp, descs: Descs, folds: Sequence[Fold], **work: Any) -> RowProblem:
    views = _scratch_views(op, descs)
    if op.weights is not None:
        views.append(RowView(Tensor("weights", descs["weights"]), [op.axis]))
    return RowProblem.of(descs, op.labels.dims, folds, views=views, **work)


def _over_samples(op: CrossEntropyOp, descs: Descs, folds: Sequence[Fold], results: dict[str, Expr]) -> RowProblem:
    samples = {"label_weight": scratch_tensors(op, descs)["label_weight"].desc, **descs}
    return RowProblem.of(samples, [1] * op.src.ndim, folds, per_row=results, views=_scratch_views(op, descs))


def _scratch_views(op: CrossEntropyOp, descs: Descs) -> list[RowView]:
    return [RowView(tensor, range(op.src.ndim)) for tensor in scratch_tensors(op, descs).values()]
