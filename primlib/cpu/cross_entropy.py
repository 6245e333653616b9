"""Cross-entropy and its gradient, from each sample's target: how much the loss weighs each class."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.axis import with_size
from primlib.primitives.cross_entropy import CrossEntropyBackward, CrossEntropyForward, CrossEntropyOp


def forward(op: CrossEntropyForward, arrays: Arrays) -> Arrays:
    targets, is_counted, divisor = _targets(op, arrays)
    is_weighed = is_counted & (_is_label(op, arrays) | bool(op.label_smoothing))  # elsewhere a logit may be -inf
    terms = np.where(is_weighed, -targets * _log_softmax(arrays["src"], op.axis), 0)
    losses = np.where(_is_wrong(op, arrays), np.nan, terms.sum(op.axis, keepdims=True))
    return {"dst": losses if op.reduction == "none" else losses.sum(keepdims=True) / divisor}


def backward(op: CrossEntropyBackward, arrays: Arrays) -> Arrays:
    targets, is_counted, divisor = _targets(op, arrays)
    diff_logs = np.where(is_counted, -targets * arrays["diff_dst"] / divisor, 0)
    probabilities = np.exp(_log_softmax(arrays["src"], op.axis))
    diff_src = diff_logs - probabilities * diff_logs.sum(op.axis, keepdims=True)
    return {"diff_src": np.where(_is_wrong(op, arrays), np.nan, diff_src)}


def _targets(op: CrossEntropyOp, arrays: Arrays) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the targets, whether each sample counts, and what the sum of the losses is divided by."""
    classes = op.src.dims[op.axis]
    weights = arrays.get("weights", np.ones(classes)).reshape(with_size([1] * op.src.ndim, op.axis, classes))
    is_counted = arrays["labels"] != op.ignore_index
    label_weights = np.where(_is_label(op, arrays) & is_counted, weights, 0)
    targets = (1 - op.label_smoothing) * label_weights + op.label_smoothing / max(1, classes) * weights
    if op.reduction != "mean":
        return targets, is_counted, 1.0
    return targets, is_counted, np.nan if _is_wrong(op, arrays).any() else label_weights.sum()


def _is_label(op: CrossEntropyOp, arrays: Arrays) -> np.ndarray:
    """Return whether each logit is that of its sample's label."""
    return np.indices(op.src.dims, sparse=True)[op.axis] == arrays["labels"]


def _is_wrong(op: CrossEntropyOp, arrays: Arrays) -> np.ndarray:
    """Return whether each sample's label is neither a class nor the one to ignore."""
    labels = arrays["labels"]
    return ((labels < 0) | (labels >= op.src.dims[op.axis])) & (labels != op.ignore_index)


def _log_softmax(src: np.ndarray, axis: int) -> np.ndarray:
    shifted = src - src.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


REFERENCES = {CrossEntropyForward: forward, CrossEntropyBackward: backward}
