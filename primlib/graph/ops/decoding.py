"""What a language model needs to generate: attention over a cache, and the choice of the likeliest tokens."""

from __future__ import annotations

from typing import Any

from primlib.graph.ir import Value
from primlib.graph.ops.elementwise import Operand
from primlib.graph.ops.layers import apply_kind
from primlib.primitives.cached_attention import CachedAttention
from primlib.primitives.top_k import TopK


def cached_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    key_cache: Operand,
    value_cache: Operand,
    lengths: Operand,
    *,
    cos: Operand | None = None,
    sin: Operand | None = None,
    mask: Operand | None = None,
    sinks: Operand | None = None,
    **options: Any,
) -> tuple[Value, Value, Value]:
    """The result of `CachedAttention`, and the next caches. Assign those to the state, and they change in place."""
    tensors = {"query": query, "key": key, "value": value, "key_cache": key_cache, "value_cache": value_cache}
    outputs = apply_kind(CachedAttention, options, **tensors, lengths=lengths, cos=cos, sin=sin, mask=mask, sinks=sinks)
    return outputs["dst"], outputs["next_key_cache"], outputs["next_value_cache"]


def top_k(x: Value, k: int | None, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The k largest elements along an axis, in falling order, and their indices. None takes them all."""
    outputs = apply_kind(TopK, {"k": k, "axis": axis, "largest": largest}, src=x)
    return outputs["dst"], outputs["indices"]
