"""Random attributes that suit an op."""

from __future__ import annotations

from collections.abc import Sequence

import primlib as pl
from primlib.attr import FPMATH_MODES, PostOp
from primlib.formulas import BINARY, ELTWISE
from primlib.op import Op
from primlib.primitives.restate import Restatable
from primlib.primitives.weighted import Weighted
from tools.fuzzing.draws import TYPES, Draw, is_float
from tools.fuzzing.others import eltwise_arguments, formula

PRODUCTS = Weighted, pl.Matmul
OPERAND_TYPES = tuple(name for name in TYPES if name != "f64")

# A comparison or a cancellation after a step that rounds can blow that rounding up to any size, in a right kernel too.
# So a chain has exact steps and then any one step, or after an op that rounds, a step that never grows an error.
_COMMON = ("sum", "sum", "relu", "relu", "linear", "abs", "clip", "round", "prelu", "select", "formula", "add", "add")
EXACT = (*_COMMON, *(name for name in BINARY if name != "div"))
LAST = (*sorted(ELTWISE), "div")
TAME = ("sum", "relu", "abs", "clip", "tanh", "logistic", "add", "sub", "min", "max", "select")


def attributes(draw: Draw, op: Op) -> pl.Attr:
    post_ops = [_post_op(draw, op, name) for name in _chain(draw, op)]
    is_quantized = draw.chance(0.2 if is_float(next(iter(op.descs.values()))) else 0.7)
    is_quantized &= not getattr(op, "semiring", None) and not is_winograd(op)
    scales = _quants(draw, op, op.takes_scales * is_quantized, ["f32", "f32", "bf16", "f16"])
    zero_points = _quants(
        draw, op, op.takes_zero_points * (is_quantized and draw.chance(0.6)), ["s32", "s32", "s8", "u8", "u4"]
    )
    fpmath = draw.pick(FPMATH_MODES) if isinstance(op, PRODUCTS) and draw.chance(0.3) else "strict"
    return pl.Attr(post_ops, scales=scales, zero_points=zero_points, fpmath=fpmath)


def is_winograd(op: Op) -> bool:
    return op.parameters.get("algorithm") in ("winograd", "auto")


def _is_exact(op: Op) -> bool:
    """Whether its result on bench's inputs is the same in f32 and in f64."""
    if isinstance(op, (*PRODUCTS, pl.Reorder, pl.Map, pl.Binary)):
        return not is_winograd(op) and op.parameters.get("algorithm") != "div"
    return op.parameters.get("algorithm") in ("max", "min", "sum", "mul", "nearest")


def _chain(draw: Draw, op: Op) -> list[str]:
    if not op.takes_post_ops or draw.chance(0.45):
        return []
    if not _is_exact(op):
        return [draw.pick(TAME)]
    count = draw.pick([0, 1, 1, 1, 2, 3])
    return [draw.pick(EXACT) for _ in range(count)] + [draw.pick(LAST)] * (not count or draw.chance(0.2))


def _post_op(draw: Draw, op: Op, name: str) -> PostOp:
    dst = op.descs["dst"]

    def operand(types: Sequence[str] = ("f32",) * 9 + OPERAND_TYPES) -> pl.MemoryDesc:
        return draw.tensor(draw.broadcast(dst.dims), types)

    if name == "sum":
        dtype = draw.pick([None, "s8", "u8"]) if dst.dtype in ("s8", "u8") else None
        return pl.PostSum(draw.pick([1, 1, -0.5]), draw.pick([0, 0, 2]), None if dtype == dst.dtype else dtype)
    if name == "prelu":
        return pl.PostPrelu(operand())
    if name == "select":
        return pl.PostBinary(name, operand(), operand(["s8", "u8"]))
    if name == "formula":
        return pl.PostFormula(formula(draw, ["value", "x"]), x=operand())
    return pl.PostBinary(name, operand()) if name in BINARY else pl.PostEltwise(**eltwise_arguments(draw, name))


def _quants(draw: Draw, op: Op, names: Sequence[str], types: Sequence[str]) -> dict[str, pl.Quant]:
    """Mostly one value, or one for each channel. Some have any mask, and groups."""
    quants = {}
    for name in [name for name in names if draw.chance(0.6)]:
        rank = op.descs[name].ndim
        channels = 1 << rank - 1 if isinstance(op, pl.Matmul) else 2
        if name == "weights" and not isinstance(op, pl.Matmul):
            channels = 3 if getattr(op, "has_group_dim", False) else 1
        is_free = draw.chance(0.35) and not isinstance(op, Restatable)  # whose views need the usual masks
        mask = draw.pick([draw.integer(0, 2**rank - 1), 2**rank - 1] if is_free else [0, channels % 2**rank])
        groups = [draw.pick([1, 1, 1, 2, 3, 16, 32]) if mask >> dim & 1 else 1 for dim in range(rank)]
        quants[name] = pl.Quant(
            mask, dtype=draw.pick(types), groups=groups[-2:] if is_free and draw.chance(0.6) else ()
        )
    return quants
