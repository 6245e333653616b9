"""PReLU's gradient, as rows."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.cores.rows.problem import Fold, Rows
from primlib.expr import variable
from primlib.op import Descs
from primlib.primitives.prelu import PreluBackward

_SRC, _DST, _DIFF_DST = map(variable, ("src", "dst", "diff_dst"))


def prelu_backward(op: PreluBackward, attr: Attr, descs: Descs) -> list[Rows]:
    """Both gradients in one pass. That of the weights is a sum over rows."""
    total = Fold("total", "sum", op.term)
    return [Rows.of(descs, op.weights.dims, [total], {"diff_weights": total.value}, {"diff_src": op.formula})]
