"""Reduction, as rows."""

from __future__ import annotations

from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.rows.problem import COUNT, Fold, Rows, finished
from primlib.dtypes import DTYPES
from primlib.expr import lift, maximum, variable
from primlib.formulas import power
from primlib.op import Descs
from primlib.primitives.reduction import NORMS, Reduction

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
