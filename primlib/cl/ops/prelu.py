"""PReLU is a formula. Its gradients are a row problem, whose rows are the elements of src that share one weight."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.cores.elementwise.formula import describe_formula
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.cores.rows.planner import implementations
from primlib.cl.cores.rows.problem import Fold, RowProblem
from primlib.op import Descs
from primlib.primitives.prelu import PreluBackward, PreluForward


def prelu_backward(op: PreluBackward, attr: Attr, descs: Descs) -> list[RowProblem]:
    """One problem gives both gradients: the fold is that of the weight, and the map that of src."""
    total = Fold("total", "sum", op.term)
    per_row = {"diff_weights": total.result}
    per_element = {"diff_src": op.formula}
    return [RowProblem.of(descs, op.weights.dims, [total], per_row=per_row, per_element=per_element)]


IMPLEMENTATIONS = {
    PreluForward: vector_then_generic("prelu", describe_formula),
    PreluBackward: implementations("prelu", prelu_backward),
}
