"""Random attributes that suit an op."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import primlib as pl
from primlib.attr import FPMATH_MODES, PostOp
from primlib.block_scales import DST_TYPES
from primlib.cl.cores.few_rows.weights import WORD_TYPES
from primlib.formulas import BINARY, ELTWISE
from primlib.op import Op
from primlib.primitives.weighted import Weighted
from tools.fuzzing.draws import TYPES, Draw, is_float
from tools.fuzzing.memory_bound import eltwise_arguments, formula

PRODUCTS = Weighted, pl.Matmul
OPERAND_TYPES = ("f32",) * 9 + tuple(name for name in TYPES if name != "f64")
SCALE_TYPES = ("f32", "f32", "bf16", "f16", "e8m0", "f8_e4m3")
ZERO_POINT_TYPES = ("s32", "s32", "s8", "u8", "u4", "s4")

# A comparison or a cancellation after a step that rounds can blow that rounding up to any size, in a right kernel too.
# So a chain has exact steps and then any one step, or after an op that rounds, a step that never grows an error.
_COMMON = ("sum", "sum", "relu", "relu", "linear", "abs", "clip", "round", "prelu", "select", "formula", "add", "add")
EXACT_STEPS = (*_COMMON, *(name for name in BINARY if name != "div"))
ROUNDING_STEPS = (*sorted(ELTWISE), "div")
STEPS_THAT_KEEP_ERRORS_SMALL = ("sum", "relu", "abs", "clip", "tanh", "logistic", "add", "sub", "min", "max", "select")


def attributes(draw: Draw, op: Op) -> pl.Attr:
    if isinstance(op, pl.Gather) and op.src.dtype == op.dst.dtype:
        return pl.Attr()
    if isinstance(op, pl.Reduction) and op.dst.dtype == "s64":  # it takes no post-ops
        return pl.Attr()
    if _suits_few_rows(op) and draw.chance(0.6):
        return _for_few_rows(draw, op)
    post_ops = [_post_op(draw, op, name) for name in _post_op_names(draw, op)]
    first_tensor = next(iter(op.descs.values()))
    is_quantized = draw.chance(0.2 if is_float(first_tensor) else 0.7)
    scales = {}
    zero_points = {}
    if is_quantized and not getattr(op, "semiring", None) and not is_winograd(op):
        scales = _quants(draw, op, op.takes_scales, SCALE_TYPES)
        if draw.chance(0.6):
            zero_points = _quants(draw, op, op.takes_zero_points, ZERO_POINT_TYPES)
    if _may_find_scales(op) and "dst" not in zero_points and draw.chance(0.6):
        scales["dst"] = _dynamic_quant(draw, op.descs["dst"].ndim)
    fpmath = draw.pick(FPMATH_MODES) if isinstance(op, PRODUCTS) and draw.chance(0.3) else "strict"
    attr = pl.Attr(post_ops, scales=scales, zero_points=zero_points, fpmath=fpmath)
    if op.takes_reductions and draw.chance(0.5):
        return _with_reductions(draw, op, attr)
    return _with_noise(draw, op, attr) if _is_exact(op) and draw.chance(0.1) else attr


def _with_noise(draw: Draw, op: Op, attr: pl.Attr) -> pl.Attr:
    """Add dropout or stochastic rounding, if the problem allows it."""
    if draw.chance(0.5):
        candidate = replace(attr, dropout=pl.FusedDropout(mask=draw.chance(0.5)))
    else:
        candidate = replace(attr, rounding="stochastic")
    try:
        op.check_attr(candidate)
    except pl.Error:
        return attr
    return candidate


def _may_find_scales(op: Op) -> bool:
    return (
        op.takes_dynamic_dst and op.descs["dst"].dtype in DST_TYPES and not op.features().keys() & {"f64", "semiring"}
    )


def _dynamic_quant(draw: Draw, rank: int) -> pl.Quant:
    groups = draw.pick([1, 1, 1, 2, 32]), draw.pick([1, 3, 16, 32])
    return pl.Quant(2**rank - 1, groups=groups[-rank:], dynamic=draw.pick(["mx", "fp"]))


def _with_reductions(draw: Draw, op: Op, attr: pl.Attr) -> pl.Attr:
    """Add precomputed reductions in a size of group that the problem allows, if it allows any."""
    for group in draw.shuffled([1, 2, 8, 16]):
        candidate = replace(attr, precomputed_reductions=group)
        with suppress(pl.InvalidArgument):
            op.check_attr(candidate)
            return candidate
    return attr


def _suits_few_rows(op: Op) -> bool:
    """Whether the op is a matmul that may have a prologue, and whose integer weights may be packed."""
    if not isinstance(op, pl.Matmul) or op.features().keys() - {"int4"} or op.weights.varying:
        return False
    return is_float(op.src) and op.dst.dtype == "f32" and op.weights.is_any and op.weights.dtype in WORD_TYPES


def _for_few_rows(draw: Draw, op: Op) -> pl.Attr:
    """Draw the attributes of a language model's products."""
    src = op.descs["src"]

    def grouped(types: Sequence[str]) -> dict[str, pl.Quant]:
        groups = draw.pick([8, 16, 24, 32, 128]), draw.pick([1, 1, 1, 4])
        return {"weights": pl.Quant(3 << (src.ndim - 2), dtype=draw.pick(types), groups=groups)}

    row = pl.MemoryDesc((*[1] * (src.ndim - 1), src.dims[-1]))
    gate = pl.Prologue.gate(src.with_layout(None))
    return pl.Attr(
        scales=grouped(SCALE_TYPES),
        zero_points=grouped(ZERO_POINT_TYPES) if draw.chance(0.5) else {},
        prologue=draw.pick([None, None, pl.Prologue.rms_norm(row), pl.Prologue.layer_norm(row, row), gate]),
        dynamic_scales=draw.pick([None, None, None, 5, 16, 32, 64, 1000]),
    )


def is_winograd(op: Op) -> bool:
    """Whether the op may run Winograd's algorithm."""
    return op.parameters.get("algorithm") in ("winograd", "auto")


def _is_exact(op: Op) -> bool:
    """Whether the op's result on bench's inputs is the same in f32 and in f64."""
    algorithm = op.parameters.get("algorithm")
    if isinstance(op, (*PRODUCTS, pl.GroupedMatmul, pl.SparseMatmul, pl.Reorder, pl.Map, pl.Binary)):
        return not is_winograd(op) and algorithm != "div"
    return algorithm in ("max", "min", "sum", "mul", "nearest")


def _post_op_names(draw: Draw, op: Op) -> list[str]:
    if not op.takes_post_ops or draw.chance(0.45):
        return []
    if not _is_exact(op):
        return [draw.pick(STEPS_THAT_KEEP_ERRORS_SMALL)]
    names = [draw.pick(EXACT_STEPS) for _ in range(draw.pick([0, 1, 1, 1, 2, 3]))]
    last = draw.pick(ROUNDING_STEPS)
    if not names or draw.chance(0.2):
        names.append(last)
    return names


def _post_op(draw: Draw, op: Op, name: str) -> PostOp:
    dst = op.descs["dst"]

    def operand(types: Sequence[str] = OPERAND_TYPES) -> pl.MemoryDesc:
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
    if name in BINARY and op.dims_by_group and draw.chance(0.4):
        return pl.PostBinaryByGroup(name, pl.MemoryDesc(draw.broadcast(op.dims_by_group)))
    if name in BINARY:
        return pl.PostBinary(name, operand())
    return pl.PostEltwise(**eltwise_arguments(draw, name))


def _quants(draw: Draw, op: Op, names: Sequence[str], types: Sequence[str]) -> dict[str, pl.Quant]:
    """Draw scales or zero points for some of the named arguments."""
    chosen = [name for name in names if draw.chance(0.6)]
    return {name: _quant(draw, op, name, types) for name in chosen}


def _quant(draw: Draw, op: Op, name: str, types: Sequence[str]) -> pl.Quant:
    """Mostly draw one value, or one for each channel. Sometimes draw any mask, and groups."""
    rank = op.descs[name].ndim
    every_dim = 2**rank - 1
    has_any_mask = draw.chance(0.35)
    if has_any_mask:
        mask = draw.pick([draw.integer(0, every_dim), every_dim])
    else:
        mask = draw.pick([0, _channel_mask(op, name) & every_dim])
    groups = [draw.pick([1, 1, 1, 2, 3, 16, 32]) if (mask >> dim) & 1 else 1 for dim in range(rank)]
    dtype = draw.pick(types)
    has_groups = has_any_mask and draw.chance(0.6)
    return pl.Quant(mask, dtype=dtype, groups=groups[-2:] if has_groups else ())


def _channel_mask(op: Op, name: str) -> int:
    """Return the mask that gives the argument one value for each channel."""
    if isinstance(op, pl.Matmul):
        return 1 << (op.descs[name].ndim - 1)
    if name == "weights":
        return 0b11 if getattr(op, "has_group_dim", False) else 0b1
    return 0b10
