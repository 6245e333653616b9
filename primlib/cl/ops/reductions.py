"""Reduction, softmax and PReLU's gradient, as rows."""

from __future__ import annotations

import math
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.rows.problem import COUNT, Fold, Rows, RowView, of_part
from primlib.dtypes import DTYPES
from primlib.expr import Expr, equal, exp, lift, log, maximum, variable, where
from primlib.formulas import power
from primlib.op import Descs, Op
from primlib.primitives.axis import with_size
from primlib.primitives.prelu import PreluBackward
from primlib.primitives.reduction import NORMS, Reduction
from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward

_SRC, _DST, _DIFF_DST = map(variable, ("src", "dst", "diff_dst"))


def reduction(op: Reduction, attr: Attr, descs: Descs) -> list[Rows]:
    term = lift(power(abs(_SRC), op.p)) if op.algorithm in NORMS else _SRC
    fold = Fold("total", op.algorithm if op.algorithm in ("max", "min", "mul") else "sum", term)
    result = fold.value / COUNT if op.algorithm == "mean" else fold.value
    if op.algorithm in NORMS:
        result = maximum(result, op.epsilon) if op.algorithm.endswith("max") else result + op.epsilon
        result = result if "power_p" in op.algorithm else lift(power(result, 1 / op.p))
    dst, operands = finished(op, attr, descs, result)
    rows = Rows.of(descs, op.dst.dims, [fold], per_row=dst, views=operands)
    return [replace(rows, work=replace(rows.work, wants_f64=_outgrows_f32(op)))]


def _outgrows_f32(op: Reduction) -> bool:
    """Whether integers can come to more than f32 holds exactly, and dst would show it."""
    if op.dst.dtype != "s32" or DTYPES[op.src.dtype].is_float:
        return False
    terms = op.count if op.algorithm in ("sum", "mean") else 1
    return op.algorithm == "mul" or terms << DTYPES[op.src.dtype].bits > 2**24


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


def prelu_backward(op: PreluBackward, attr: Attr, descs: Descs) -> list[Rows]:
    """Both gradients in one pass. That of the weights is a sum over rows."""
    total = Fold("total", "sum", op.term)
    return [Rows.of(descs, op.weights.dims, [total], {"diff_weights": total.value}, {"diff_src": op.formula})]


def finished(op: Op, attr: Attr, descs: Descs, result: Expr) -> tuple[dict[str, Expr], list[RowView]]:
    """dst after scales and post-ops, and their operands."""
    epilogue = Epilogue.of(descs, attr, op=op)
    views = [RowView(tensor, range(tensor.desc.ndim)) for tensor in epilogue.operands]
    return {"dst": epilogue.formula.substitute(value=result)}, views
