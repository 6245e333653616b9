"""Reduction, as a row problem. A row is the elements of src behind one element of dst."""

from __future__ import annotations

from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.elementwise.fold import describe_fold
from primlib.cl.cores.elementwise.generic import generic
from primlib.cl.cores.rows.planner import implementations
from primlib.cl.cores.rows.problem import ROW_LENGTH, Fold, RowProblem, with_epilogue
from primlib.dtypes import DTYPES
from primlib.expr import Expr, lift, maximum, variable
from primlib.formulas import power
from primlib.op import Descs
from primlib.primitives.reduction import NORMS, Reduction


def reduction(op: Reduction, attr: Attr, descs: Descs) -> list[RowProblem]:
    src = variable("src")
    if op.algorithm in NORMS:
        fold = Fold("total", "sum", lift(power(abs(src), op.p)))
        result = _norm(op, fold.result)
    elif op.algorithm == "mean":
        fold = Fold("total", "sum", src)
        result = fold.result / ROW_LENGTH
    else:
        fold = Fold("total", op.algorithm, src)
        result = fold.result
    dst, operands = with_epilogue(op, attr, descs, result)
    problem = RowProblem.of(descs, op.dst.dims, [fold], per_row={"dst": dst}, views=operands)
    return [replace(problem, work=replace(problem.work, wants_f64=_outgrows_f32(op)))]


def _norm(op: Reduction, sum_of_powers: Expr) -> Expr:
    bounded = maximum(sum_of_powers, op.epsilon) if op.algorithm.endswith("max") else sum_of_powers + op.epsilon
    return bounded if "power_p" in op.algorithm else lift(power(bounded, 1 / op.p))


def _outgrows_f32(op: Reduction) -> bool:
    """Whether integers can come to more than f32 holds exactly, and dst would show it."""
    if op.dst.dtype != "s32" or DTYPES[op.src.dtype].is_float:
        return False
    terms = op.count if op.algorithm in ("sum", "mean") else 1
    return op.algorithm == "mul" or terms * 2 ** DTYPES[op.src.dtype].bits > 2**24


_INTO_S64 = replace(generic("reduction", describe_fold), name="cl:reduction:s64", is_generic=False)

IMPLEMENTATIONS = {Reduction: [_INTO_S64, *implementations("reduction", reduction)]}
