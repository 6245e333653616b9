"""PReLU's gradients, as a row problem. A row is the elements of src that share one weight."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.cores.rows.problem import Fold, RowProblem
from primlib.op import Descs
from primlib.primitives.prelu import PreluBackward


def prelu_backward(op: PreluBackward, attr: Attr, descs: Descs) -> list[RowProblem]:
    """One problem gives both gradients: the fold is that of the weight, and the map that of src."""
    total = Fold("total", "sum", op.term)
    per_row = {"diff_weights": total.result}
    per_element = {"diff_src": op.formula}
    return [RowProblem.of(descs, op.weights.dims, [total], per_row=per_row, per_element=per_element)]
