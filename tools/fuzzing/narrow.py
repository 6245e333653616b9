"""Generators for the microscaling types, and for the products that run between other launches."""

from __future__ import annotations

import primlib as pl
from primlib.block_scales import DST_TYPES
from primlib.op import Op
from tools.fuzzing.draws import Draw


def reorder(draw: Draw) -> Op:
    dims = draw.dims()
    sides = draw.tensor(dims, ["f32", "bf16", "f4_e2m1", "e8m0"]), draw.tensor(dims, [*DST_TYPES, "f32", "e8m0"])
    return pl.Reorder(*(desc.with_layout(None) if desc.is_any else desc for desc in sides))


def fp4_matmul(draw: Draw) -> Op:
    batch, m, (n, k) = draw.sizes(draw.integer(0, 1), 3), draw.batch(40), draw.sizes(2, 6000)
    src = draw.tensor((*batch, m, k), ["f4_e2m1", "f4_e2m1", "f8_e4m3", "bf16", "f32"])
    weights = draw.tensor((*batch, k, n), ["f4_e2m1"], batched=False)
    return pl.Matmul(src, weights, dst=draw.tensor((*batch, m, n), [*DST_TYPES, "f32", "f32"]))


def int8_matmul(draw: Draw) -> Op:
    """Draw a matmul that may get precomputed reductions. Half of them have packed sparse weights."""
    batch, m, n, k = draw.sizes(draw.integer(0, 1), 3), draw.batch(40), draw.size(70, 1), 8 * draw.size(12, 1)
    weights = draw.tensor((*batch, k, n), ["s8", "u8"], batched=False)
    if draw.chance(0.5):
        weights = pl.packed_sparse(weights, int(weights.size * draw.pick([0, 0.1, 0.5, 1])))
    bias = draw.tensor(draw.broadcast((*batch, m, n)), ["f32"]) if draw.chance(0.5) else None
    return pl.Matmul(draw.tensor((*batch, m, k), ["s8", "u8"]), weights, bias, draw.tensor((*batch, m, n), ["f32"]))
