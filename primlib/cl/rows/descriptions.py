"""Reduction, softmax and the norms, as rows."""

from __future__ import annotations

import math

from primlib.attr import Attr
from primlib.cl.epilogue import Epilogue
from primlib.cl.plan import Tensor
from primlib.cl.rows.problem import COUNT, Fold, Rows, View, of_part
from primlib.expr import Expr, equal, exp, lift, log, maximum, not_equal, sqrt, variable, where
from primlib.formulas import power
from primlib.op import Descs, Op
from primlib.primitives.axis import with_size
from primlib.primitives.norm import STATISTICS, Norm, NormBackward, NormForward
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
    dst, operands = _finished(op, attr, descs, result)
    return [Rows.of(descs, op.dst.dims, [fold], per_row=dst, views=operands)]


def softmax_forward(op: SoftmaxForward, attr: Attr, descs: Descs) -> list[Rows]:
    peak = Fold("peak", "peak", _SRC)
    level = where(equal(peak.value, -math.inf), 0, peak.value)  # a part that is all -inf adds 0, and not NaN
    regrouped = of_part(variable("total")) * exp(of_part(peak.value) - level)
    total = Fold("total", "sum", exp(_SRC - level), regrouped)
    result = _SRC - level - log(total.value) if op.is_log else total.term * (1 / total.value)
    dst, operands = _finished(op, attr, descs, result)
    return [Rows.of(descs, with_size(op.src.dims, op.axis, 1), [peak, total], per_element=dst, views=operands)]


def softmax_backward(op: SoftmaxBackward, attr: Attr, descs: Descs) -> list[Rows]:
    total = Fold("total", "sum", _DIFF_DST if op.is_log else _DIFF_DST * _DST)
    result = _DIFF_DST - exp(_DST) * total.value if op.is_log else _DST * (_DIFF_DST - total.value)
    return [Rows.of(descs, with_size(op.dst.dims, op.axis, 1), [total], per_element={"diff_src": result})]


def norm_forward(op: NormForward, attr: Attr, descs: Descs) -> list[Rows]:
    folds, statistics = ([], {name: variable(name) for name in STATISTICS}) if op.global_stats else _moments(op)
    result = _scaled(op, descs, _centred(op, statistics["mean"]), _inverse_deviation(op, statistics["variance"]))
    for name in ("shift", "src_1"):
        result = result + variable(name) if name in descs else result
    outputs, operands = _finished(op, attr, descs, where(result < 0, 0, result) if op.is_rectified else result)
    outputs |= {"workspace": where(result <= 0, 0, 1)} if "workspace" in descs else {}
    saved = {name: formula for name, formula in statistics.items() if name in descs and folds}
    return [Rows.of(descs, op.rows, folds, saved, outputs, [*_views(op, descs), *operands])]


def norm_backward(op: NormBackward, attr: Attr, descs: Descs) -> list[Rows]:
    """Batch norm's two gradients share their sums. The others sum the weights' first, since diff_src may be in place."""
    centred, inverse = _centred(op, variable("mean")), _inverse_deviation(op, variable("variance"))
    gradient = where(not_equal(variable("workspace"), 0), _DIFF_DST, 0) if op.is_rectified else _DIFF_DST
    channels = with_size([1] * op.src.ndim, op.channel_axis, op.src.dims[op.channel_axis])
    shares_sums = op.rows == channels
    inner = gradient * variable("scale") if "scale" in descs and not shares_sums else gradient
    total, moment = Fold("total", "sum", inner), Fold("moment", "sum", inner * centred)
    folds = [] if op.global_stats else [total, moment] if op.is_centred else [moment]
    if total in folds:
        inner -= total.value / COUNT
    if moment in folds:
        inner -= centred * (moment.value / COUNT * inverse * inverse)
    outputs = {"diff_src": _scaled(op, descs, inner, inverse) if shares_sums else inner * inverse}
    outputs |= {"diff_src_1": gradient} if "diff_src_1" in descs else {}
    views, wanted = _views(op, descs), [name for name in ("diff_scale", "diff_shift") if name in descs]
    if shares_sums:
        weights = {"diff_scale": where(equal(COUNT, 0), 0, moment.value * inverse), "diff_shift": total.value}
        saved = {name: weights[name] for name in wanted}
        return [Rows.of(descs, op.rows, [total, moment] if wanted else folds, saved, outputs, views)]
    terms = {"diff_scale": gradient * centred * inverse, "diff_shift": gradient}
    sums = {name: Fold(f"sum_of_{name}", "sum", terms[name]) for name in wanted}
    first = Rows.of(descs, channels, [*sums.values()], {name: fold.value for name, fold in sums.items()}, views=views)
    return [*[first] * bool(wanted), Rows.of(descs, op.rows, folds, per_element=outputs, views=views)]


def _moments(op: Norm) -> tuple[list[Fold], dict[str, Expr]]:
    """The variance is taken around the mean. That of a split row adds the spread of its parts' means."""
    count = maximum(COUNT, 1)
    if not op.is_centred:
        squares = Fold("squares", "sum", _SRC * _SRC)
        return [squares], {"mean": lift(0), "variance": squares.value / count}
    total = Fold("total", "sum", _SRC)
    mean = total.value / count
    apart = of_part(total.value) / of_part(COUNT) - mean
    regrouped = of_part(variable("squares")) + of_part(COUNT) * apart * apart
    squares = Fold("squares", "sum", (_SRC - mean) * (_SRC - mean), regrouped)
    return [total, squares], {"mean": mean, "variance": squares.value / count}


def _centred(op: Norm, mean: Expr) -> Expr:
    return _SRC - mean if op.is_centred else _SRC


def _inverse_deviation(op: Norm, variance: Expr) -> Expr:
    return 1 / sqrt(variance + op.epsilon)


def _scaled(op: Norm, descs: Descs, value: Expr, factor: Expr) -> Expr:
    return value * (factor * variable("scale") if "scale" in descs else factor)


def _views(op: Norm, descs: Descs) -> list[View]:
    axes = list(op.statistics_axes) or [0]
    groups = tuple(max(1, op.src.dims[axis] // max(1, op.rows[axis])) for axis in axes)
    weights = [name for name in ("scale", "shift", "diff_scale", "diff_shift") if name in descs]
    statistics = [View(Tensor(name, descs[name], groups=groups), axes) for name in STATISTICS if name in descs]
    return [*statistics, *(View(Tensor(name, descs[name]), [op.channel_axis]) for name in weights)]


def _finished(op: Op, attr: Attr, descs: Descs, result: Expr) -> tuple[dict[str, Expr], list[View]]:
    """dst after scales and post-ops, and their operands."""
    epilogue = Epilogue.of(descs, attr, op=op)
    views = [View(tensor, range(tensor.desc.ndim)) for tensor in epilogue.operands]
    return {"dst": epilogue.formula.substitute(value=result)}, views
