"""PReLU's gradients in one pass. That of the weights is a sum over rows."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.rows.problem import Fold, Rows
from primlib.op import Descs
from primlib.primitives.prelu import PreluBackward


def backward(op: PreluBackward, attr: Attr, descs: Descs) -> list[Rows]:
    total = Fold("total", "sum", op.term)
    return [
        Rows.of(
            descs, op.weights.dims, [total], per_row={"diff_weights": total.value}, per_element={"diff_src": op.formula}
        )
    ]
