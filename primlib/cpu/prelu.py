"""PReLU's gradients."""

from __future__ import annotations

from primlib.cpu.elementwise import Arrays, evaluate
from primlib.primitives.prelu import PreluBackward


def backward(op: PreluBackward, arrays: Arrays) -> Arrays:
    axes = tuple(dim for dim, size in enumerate(op.weights.dims) if size == 1)
    diff_weights = evaluate(op.term, arrays).sum(axes, keepdims=True)
    return {"diff_src": evaluate(op.formula, arrays), "diff_weights": diff_weights}
