"""Embeddings and dropout."""

from __future__ import annotations

from typing import Any

import primlib.graph as g
from primlib.dims import Size
from primlib.graph import Value
from primlib.interop.torch.aten.products import need_one_float_type
from primlib.interop.torch.aten.table import Call, need, rule

# Embeddings


@rule("embedding")
def embedding(call: Call, table: Value, indices: Value, *_: Any) -> Value:
    need(indices.dtype in ("s32", "s64"), "its indices are neither int32 nor int64")
    is_outside = g.elementwise(lambda index, rows: (index < 0) | (index >= rows), indices, table.dims[0], dtype="u8")
    call.check(is_outside, IndexError("index out of range in self"))
    return g.gather(table, indices)


@rule("embedding_dense_backward")
def embedding_backward(
    call: Call, dy: Value, indices: Value, rows: Size, padding_idx: int, scale_grad_by_freq: bool
) -> Value:
    need_one_float_type(dy)
    sums = g.embedding_backward(dy, indices, rows, padding_index=padding_idx if padding_idx >= 0 else None)
    if not scale_grad_by_freq:
        return sums
    counts = g.embedding_backward(g.fill(call.graph, [*indices.dims, 1], 1), indices, rows)
    return sums / g.maximum(counts, 1)


# Dropout


@rule("native_dropout")
def dropout(call: Call, x: Value, p: float, train: bool | None) -> list[Value]:
    need_one_float_type(x)
    if train is False:
        return [g.copy(x), g.fill(call.graph, x.dims, 1, "u8")]
    is_kept = g.dropout_mask(call.graph, x.dims, p, call.random_state())
    return [dropout_backward(call, x, is_kept, 0 if p == 1 else 1 / (1 - p)), is_kept]


@rule("native_dropout_backward")
def dropout_backward(call: Call, dy: Value, is_kept: Value, scale: float) -> Value:
    return g.elementwise(lambda dy, is_kept: dy * is_kept * scale, dy, is_kept, dtype=dy.dtype)
