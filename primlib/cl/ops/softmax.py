"""Softmax, as rows."""

from __future__ import annotations

import math

from primlib.attr import Attr
from primlib.cl.cores.rows.problem import Fold, Rows, finished, of_part
from primlib.expr import equal, exp, log, variable, where
from primlib.op import Descs
from primlib.primitives.axis import with_size
from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward

_SRC, _DST, _DIFF_DST = map(variable, ("src", "dst", "diff_dst"))


def softmax_forward(op: SoftmaxForward, attr: Attr, descs: Descs) -> list[Rows]:
    peak = Fold("peak", "peak", _SRC)
    level = where(equal(peak.value, -math.inf), 0, peak.value)  # a part that is all -inf adds 0, and not NaN
    regrouped = of_part(variable("total")) * exp(of_part(peak.value) - level)
    total = Fold("total", "sum", exp(_SRC - level), regrouped)
    result = _SRC - level - log(total.value) if op.is_log else total.term * (1 / total.value)
    dst, operands = finished(op, attr, descs, result)
    return [Rows.of(descs, with_size(op.src.dims, op.axis, 1), [peak, total], per_element=dst, views=operands)]


def softmax_backward(op: SoftmaxBackward, attr: Attr, descs: Descs) -> list[Rows]:
    total = Fold("total", "sum", _DIFF_DST if op.is_log else _DIFF_DST * _DST)
    result = _DIFF_DST - exp(_DST) * total.value if op.is_log else _DST * (_DIFF_DST - total.value)
    return [Rows.of(descs, with_size(op.dst.dims, op.axis, 1), [total], per_element={"diff_src": result})]
