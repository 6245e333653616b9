"""Losses: one number from a batch of outputs and their targets."""

from __future__ import annotations

import numpy as np

from primlib import graph
from primlib.errors import InvalidArgument
from primlib.graph import Value
from primlib.graph.ops.movement import taken_along


class Loss:
    """A subclass defines `forward`, and `check` if it takes only some targets."""

    def forward(self, output: Value, target: Value) -> Value:
        """Build the mean loss of the batch from graph operations."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(output, target)")

    def check(self, targets: np.ndarray, dims: tuple[int, ...]) -> str:
        """Refuse targets that do not suit outputs of `dims` for each sample, and return the type to store them in."""
        return "f32"


class CrossEntropy(Loss):
    """The cross-entropy of logits, which have their classes on dim 1, against integer labels."""

    def forward(self, output: Value, target: Value) -> Value:
        logs = graph.log_softmax(output, 1)
        labels = target[:, None]
        chosen = taken_along(logs, labels, 1)
        return -chosen.mean(keepdims=True)

    def check(self, targets: np.ndarray, dims: tuple[int, ...]) -> str:
        if not dims or targets.dtype.kind not in "iu" or targets.shape[1:] != dims[1:]:
            raise InvalidArgument(
                f"targets are {targets.dtype} of shape {targets.shape}; "
                f"for logits of {dims}, each sample needs integer labels of shape {dims[1:]}"
            )
        if not 0 <= targets.min() <= targets.max() < dims[0]:
            raise InvalidArgument(
                f"labels run from {targets.min()} to {targets.max()}; they must be 0 to {dims[0] - 1}"
            )
        return "s32"


class SquaredError(Loss):
    """The mean of the squared differences, over all elements."""

    def forward(self, output: Value, target: Value) -> Value:
        return ((output - target) ** 2).mean()

    def check(self, targets: np.ndarray, dims: tuple[int, ...]) -> str:
        if targets.shape[1:] != dims:
            raise InvalidArgument(f"targets have shape {targets.shape}; each sample needs the output's {dims}")
        return "f32"
