"""Normalizations. Keyword arguments are those of the primitive's descriptor, and `attr`."""

from __future__ import annotations

import math
from typing import Any

from primlib.errors import check_type
from primlib.graph.ir import Value, operands
from primlib.graph.ops.elementwise import Operand, add, broadcast, mul
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.shapes import check_axis, reshape
from primlib.primitives.lrn import LrnForward
from primlib.primitives.norm import BatchNormForward, GroupNormForward, LayerNormForward


def lrn(x: Value, **options: Any) -> Value:
    """Local response normalization."""
    return apply_kind(LrnForward, options, src=x)["dst"]


def batch_norm(
    x: Value,
    mean: Operand,
    variance: Operand,
    scale: Operand | None = None,
    shift: Operand | None = None,
    **options: Any,
) -> Value:
    """Batch normalization with given statistics, as in inference."""
    options = options | {"global_stats": True}
    return apply_kind(BatchNormForward, options, src=x, mean=mean, variance=variance, scale=scale, shift=shift)["dst"]


def group_norm(
    x: Value, groups: int, scale: Operand | None = None, shift: Operand | None = None, **options: Any
) -> Value:
    """Normalize each of `groups` runs of channels in each sample. `scale` and `shift` have a value for each channel."""
    return apply_kind(GroupNormForward, options | {"groups": groups}, src=x, scale=scale, shift=shift)["dst"]


def layer_norm(
    x: Value, scale: Operand | None = None, shift: Operand | None = None, *, axis: int | None = None, **options: Any
) -> Value:
    """Normalize along the last dim, or along all the dims from `axis` on, to which the factors then broadcast."""
    if axis is None:
        return apply_kind(LayerNormForward, options, src=x, scale=scale, shift=shift)["dst"]
    return normalize_from(x, axis, scale, shift, **options)["dst"]


def rms_norm(x: Value, scale: Operand | None = None, **options: Any) -> Value:
    """Divide by the root of the mean square. The options are those of `layer_norm`."""
    return layer_norm(x, scale, rms=True, **options)


def normalize_from(
    x: Value, axis: int, scale: Operand | None, shift: Operand | None, **options: Any
) -> dict[str, Value]:
    """Layer normalization along the dims from `axis` on. It returns the primitive's outputs, "dst" in the dims of x."""
    axis = check_axis(axis, check_type("x", x, Value))
    row_dims = x.dims[axis:]
    rows = reshape(x, [*(x.dims[:axis] or [1]), math.prod(row_dims)])
    given = {name: factor for name, factor in {"scale": scale, "shift": shift}.items() if factor is not None}
    factors = dict(zip(given, operands(x, *given.values())[1:]))

    if all(factor.ndim <= len(row_dims) for factor in factors.values()):
        flat = {name: reshape(broadcast(factor, row_dims), [rows.dims[-1]]) for name, factor in factors.items()}
        outputs = apply_kind(LayerNormForward, options, src=rows, **flat)
        return outputs | {"dst": reshape(outputs["dst"], x.dims)}

    # The primitive takes no factor that differs from row to row.
    outputs = apply_kind(LayerNormForward, options, src=rows)
    result = reshape(outputs["dst"], x.dims)
    if "scale" in factors:
        result = mul(result, factors["scale"])
    if "shift" in factors:
        result = add(result, factors["shift"])
    return outputs | {"dst": result}
