"""Softmax and log-softmax, as row problems. A row runs along the op's axis."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.cores.rows.exponentials import Exponentials
from primlib.cl.cores.rows.planner import implementations
from primlib.cl.cores.rows.problem import Fold, RowProblem, with_epilogue
from primlib.expr import exp, log, variable
from primlib.op import Descs
from primlib.primitives.axis import with_size
from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward


def softmax_forward(op: SoftmaxForward, attr: Attr, descs: Descs) -> list[RowProblem]:
    src = variable("src")
    maximum, shift, exp_sum = Exponentials.of(src)
    log_sum = log(exp_sum.result)
    inverse_sum = 1 / exp_sum.result
    result = src - shift - log_sum if op.is_log else exp_sum.term * inverse_sum
    dst, operands = with_epilogue(op, attr, descs, result)
    counts = with_size(op.src.dims, op.axis, 1)
    labels = {"shift": shift, "log_sum": log_sum, "inverse_sum": inverse_sum}
    return [RowProblem.of(descs, counts, [maximum, exp_sum], per_element={"dst": dst}, views=operands, labels=labels)]


def softmax_backward(op: SoftmaxBackward, attr: Attr, descs: Descs) -> list[RowProblem]:
    dst = variable("dst")
    diff_dst = variable("diff_dst")
    if op.is_log:
        total = Fold("total", "sum", diff_dst)
        diff_src = diff_dst - exp(dst) * total.result
    else:
        total = Fold("total", "sum", diff_dst * dst)
        diff_src = dst * (diff_dst - total.result)
    counts = with_size(op.dst.dims, op.axis, 1)
    return [RowProblem.of(descs, counts, [total], per_element={"diff_src": diff_src})]


IMPLEMENTATIONS = {
    SoftmaxForward: implementations("softmax", softmax_forward),
    SoftmaxBackward: implementations("softmax", softmax_backward),
}
