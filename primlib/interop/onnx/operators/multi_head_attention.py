"""ONNX Runtime's MultiHeadAttention.

Its past either grows, as that of ONNX's Attention does, or is a *buffer* of a fixed length. Then past_sequence_length
says how many rows are filled. That number is data, so one program serves every token.
"""

from __future__ import annotations

import math

import primlib.graph as g
from primlib.dims import Size
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented
from primlib.graph import Value
from primlib.graph.ops.movement import taken_along
from primlib.graph.ops.shapes import swap_axes
from primlib.interop.onnx.operators.attention import after_past, as_mask, attend, heads_first, join_heads
from primlib.interop.onnx.operators.indexing import tensor_scatter
from primlib.interop.onnx.operators.table import Context, layer

PACKED_RANK = 5  # (batch, tokens, heads, 2 or 3, size)


@layer("com.microsoft.MultiHeadAttention", outputs=4)
def multi_head_attention(
    context: Context, query: Value, key: Value | None = None, value: Value | None = None, bias: Value | None = None,
    key_padding: Value | None = None, mask: Value | None = None, past_key: Value | None = None,
    past_value: Value | None = None, past_length: Value | None = None, beams: Value | None = None, *, num_heads: int,
    scale: float = 0, unidirectional: int = 0, mask_filter_value: float = -10000.0,
) -> list[Value]:  # fmt: skip
    """`bias` holds those of query, key and value. A key and a value of 4 dims have had theirs added already.

    `beams` is cache_indirection: for each sequence and past position, the beam whose row it reads.
    """
    query, key, value = _unpacked(context, query, key, value, num_heads)
    if bias is not None:
        width = context.assume.fixed(query.dims[-1])
        query = query + bias[:width]
        if key.ndim == 3:
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    query, key, value = (x if x.ndim == 4 else heads_first(context, x, num_heads) for x in (query, key, value))
    batch, _, queries, size = query.dims
    scale = scale or context.assume.fixed(size) ** -0.5

    first_query: Size | Value  # its position among the keys
    if past_length is None or past_key is None or past_value is None:
        key, value, first_query = after_past(context, key, value, past_key, past_value)
        presents, total = [key, value], key.dims[2]
        mask = _with_padding(context, mask, key_padding, query, total, mask_filter_value)
        result = attend(context, query, key, value, mask, first_query if unidirectional else None, scale)
    else:
        total = _known_total(context, past_length, key.dims[2], [mask, key_padding])
        context.assume.equal(past_length.size, 1)
        context.limit_indices(past_length, past_key.dims[2] - key.dims[2] + 1)
        first_query = past_length.reshape([1])
        starts = g.broadcast(first_query, [batch])
        presents = [tensor_scatter(context, past, new, starts) for past, new in ((past_key, key), (past_value, value))]
        positions = context.positions(past_key.dims[2])
        is_seen = positions < first_query + g.fill(context.graph, [1], key.dims[2], "s32")
        # The rows that are not filled may hold NaN.
        key, value = (g.where(is_seen[:, None], _of_beams(context, x, beams, first_query), 0) for x in presents)
        scores = [*query.dims[:3], key.dims[2]]
        mask = _with_padding(
            context, mask, key_padding, query, key.dims[2] if total is None else total, mask_filter_value
        )
        mask = None if mask is None else as_mask(context, mask, scores)
        if unidirectional:
            is_seen = is_seen & (positions <= first_query + context.positions(queries)[:, None])
        visible = g.where(is_seen, 0.0 if mask is None else mask, -math.inf).astype(query.dtype)
        result = attend(context, query, key, value, visible, None, scale)
    if context.outputs <= 3:
        return [join_heads(result), *presents]

    if total is None:
        rule = "its length is then known only from a constant, an attention_bias or a key_padding_mask with keys"
        raise Unimplemented(f"qk is an output, and past_sequence_length is computed at run time; {rule}")
    products = (query @ swap_axes(key, 2, 3) * scale + (0 if mask is None else mask))[..., :total]
    if unidirectional:
        positions, steps = context.positions(total), context.positions(queries)[:, None]
        first = first_query if isinstance(first_query, Value) else g.fill(context.graph, [1], first_query, "s32")
        products = g.where(positions <= first + steps, products, DTYPES[products.dtype].lowest)
    return [join_heads(result), *presents, products]


def _unpacked(
    context: Context, query: Value, key: Value | None, value: Value | None, heads: int
) -> tuple[Value, Value, Value]:
    """The three inputs apart. query may hold them all, or key may hold the values too."""
    if key is not None and value is not None:
        return query, key, value
    name, packed, count = ("query", query, 3) if key is None else ("key", key, 2)
    if value is not None or packed.ndim != PACKED_RANK:
        rule = f"without {'key' if key is None else 'value'} it must be (batch, tokens, {heads}, {count}, size)"
        raise InvalidArgument(f"{name} has dims {packed.dims}; {rule}, and value must be left out")
    batch, tokens, _, _, size = packed.dims
    context.assume.match(packed.dims[2:4], [heads, count])
    parts = [packed[:, :, :, number].reshape([batch, tokens, heads * size]) for number in range(count)]
    query, key, value = parts if key is None else [query, *parts]
    return query, key, value


def _known_total(context: Context, past_length: Value, new: Size, masks: list[Value | None]) -> Size | None:
    """How many rows of a buffer are filled after the run, if a mask or a constant tells that."""
    for mask in masks:
        if mask is not None and mask.ndim > 1:
            return mask.dims[-1]
    constant = context.graph.constants.get(past_length)
    return None if constant is None else constant.item() + new


def _of_beams(context: Context, cache: Value, beams: Value | None, filled: Value) -> Value:
    """The cache with each past row taken from the beam that wrote it. A batch has the beams of one prompt together."""
    if beams is None:
        return cache
    prompts, width, capacity = beams.dims
    context.assume.match([cache.dims[0], cache.dims[2]], [prompts * width, capacity])
    is_past = context.positions(capacity) < filled
    sources = g.where(is_past, beams, context.positions(width, "s32")[:, None])
    by_prompt = cache.reshape([prompts, width, *cache.dims[1:]])
    return taken_along(by_prompt, sources[:, :, None, :, None], 1).reshape(cache.dims)


def _with_padding(
    context: Context, mask: Value | None, padding: Value | None, query: Value, keys: Size, filter_value: float
) -> Value | None:
    """The mask, with `filter_value` added for each key that is padding."""
    if padding is None:
        return mask
    hidden = g.where(_unpadded_keys(context, padding, query.dims[0], keys), 0.0, filter_value).astype(query.dtype)
    if mask is None:
        return hidden
    context.broadcast(hidden, mask)
    return mask + hidden


def _unpadded_keys(context: Context, padding: Value, batch: Size, keys: Size) -> Value:
    """Which keys count, in 4 dims. `padding` has a 0 for each key that does not, or a length for each sequence.

    The lengths may be followed by the sequences' starts among all queries and all keys, which tell nothing more.
    """
    if padding.ndim > 1:
        return (padding[:, None, None] if padding.ndim == 2 else padding[:, None]) > 0
    if not context.assume.equal(padding.size, batch) and not context.assume.equal(padding.size, 3 * batch + 2):
        raise InvalidArgument(f"key_padding_mask has dims {padding.dims}; it needs {batch} or {3 * batch + 2} numbers")
    return context.positions(keys) < padding[:batch, None, None, None]
