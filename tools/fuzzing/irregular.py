"""Random products whose structure is data. Their bench drivers draw the entries and the groups' sizes."""

from __future__ import annotations

import primlib as pl
from primlib.dtypes import INT4
from primlib.op import Op
from tools.fuzzing.draws import FLOATS, TYPES, Draw, is_float


def sparse_matmul(draw: Draw) -> Op:
    """The members of a series differ in the number of entries."""
    m, k, n = draw.sizes(3, draw.budget(400_000))
    entries = draw.batch(draw.budget(4000))
    encoding = draw.pick(["csr", "coo"])
    sparse = draw.pick(["src", "src", "weights"])
    values = draw.tensor([entries], FLOATS)
    if sparse == "src":
        height, src, weights = m, values, draw.tensor((k, n), FLOATS, batched=False)
    else:
        height, src, weights = k, draw.tensor((m, k), FLOATS, batched=False), values
    rows = draw.tensor([height + 1 if encoding == "csr" else entries], ["s32"])
    columns = draw.tensor([entries], ["s32"])
    dst = draw.tensor((m, n), FLOATS, batched=False)
    return pl.SparseMatmul(src, weights, rows, columns, dst, encoding=encoding, sparse=sparse)


def grouped_matmul(draw: Draw) -> Op:
    """The members of a series differ in the dim that the groups divide."""
    groups = draw.size(9, 1)
    total = draw.batch(300)
    other, n = draw.sizes(2, draw.budget(40_000))
    divides_rows = draw.chance(0.75)
    src = draw.source((total, other) if divides_rows else (other, total))
    weights_types = INT4 if draw.chance(0.15) else TYPES if is_float(src) else ("s8", "u8")
    weights = draw.weights((groups, other, n) if divides_rows else (total, n), weights_types)
    dst = draw.tensor((total, n) if divides_rows else (groups, other, n), FLOATS if is_float(src) else TYPES)
    has_bias = divides_rows and draw.chance(0.5)
    bias = draw.tensor(draw.broadcast((groups, n)), ["f32", "bf16"], batched=False) if has_bias else None
    return pl.GroupedMatmul(src, weights, draw.tensor([groups], ["s32"]), bias, dst)
