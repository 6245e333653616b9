"""PReLU and its gradients."""

from __future__ import annotations

from primlib.cpu.arrays import Arrays, by_formula, evaluate
from primlib.primitives.prelu import PreluBackward, PreluForward


def backward(op: PreluBackward, arrays: Arrays) -> Arrays:
    broadcast_axes = tuple(dim for dim, size in enumerate(op.weights.dims) if size == 1)
    diff_weights = evaluate(op.term, arrays).sum(broadcast_axes, keepdims=True)
    return {"diff_src": evaluate(op.formula, arrays), "diff_weights": diff_weights}


REFERENCES = {PreluForward: by_formula, PreluBackward: backward}
