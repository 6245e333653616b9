"""The two operators with which a model from `torch.onnx.export` keeps its cache. kept_caches.py puts them in.

Such a model joins each past to the new tokens' keys or values, and takes the lengths from their dims. So that these
dims need not change with every token, the mask may end in zeros. The model is then shown that *room* in front of its
tokens, where it looks like the padding of a batch.
"""

from __future__ import annotations

from collections.abc import Sequence

import primlib.graph as g
from primlib import expr as e
from primlib.errors import InvalidArgument
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, own_operator


@own_operator("RoomInFront", outputs=2)
def room_in_front(context: Context, mask: Value, tokens: Value, *, capacity: int, may_have_room: int) -> list[Value]:
    """The mask with its room moved to the front, and the length of the room. `tokens` are the new ones."""
    if mask.ndim != 2:
        raise InvalidArgument(f"attention_mask has dims {mask.dims}; a kept cache needs (batch, tokens)")
    total, new = mask.dims[1], tokens.dims[1]
    if not context.assume.at_most(total, capacity):
        raise InvalidArgument(f"there are {total} tokens in all; the cache has room for {capacity}")
    if not context.assume.at_most(new, total):
        raise InvalidArgument(f"attention_mask has {total} columns; it must have one for each of the {new} new tokens")
    if not may_have_room:
        return [mask, g.fill(context.graph, [1], 0, "s32")]
    columns = context.positions(total, "s32")
    ends = g.elementwise(lambda flag, column: e.where(e.equal(flag, 0), 0, column + 1), mask, columns, dtype="s32")
    room = g.elementwise(
        lambda end, total, new: total - e.maximum(end, new), ends.max().reshape([1]), total, new, dtype="s32"
    )
    return [g.gather(mask, columns - room, 1), room]


@own_operator("KeptPast")
def kept_past(context: Context, mask: Value, tokens: Value, *, name: str, dims: Sequence[int], storage: str) -> Value:
    """A new state of these `dims` after the batch. The result has the dims of the past, which is all that it is for."""
    state = context.graph.state(name, [context.assume.fixed(tokens.dims[0]), *dims], storage)
    return state[:, :, : mask.dims[1] - tokens.dims[1]]


@own_operator("KeptPresents", outputs=2)
def kept_presents(
    context: Context, key: Value, value: Value, mask: Value, room: Value, *, names: Sequence[str]
) -> list[Value]:
    """Append the new keys and values to their states, and give all of them, with zeros for the room."""
    key_cache, value_cache = (context.graph.states[name] for name in names)
    batch, total, new = key_cache.dims[0], mask.dims[1], key.dims[2]
    for x, cache in (key, key_cache), (value, value_cache):
        context.assume.match(x.dims, [*cache.dims[:2], new, cache.dims[3]])
    if ("filled", room) not in context.shared:  # all the layers have the same
        filled = g.elementwise(lambda room, past: past - room, room, total - new, dtype="s32")
        context.shared["filled", room] = g.broadcast(filled, [batch]), context.positions(total, "s32") - room
    filled, rows = context.shared["filled", room]

    # Attention is what writes a cache in place. With a window of one token, that is all that it costs.
    key, value = (x.transpose([0, 2, 1, 3]) for x in (key, value))
    _, *caches = g.cached_attention(key, key, value, key_cache, value_cache, filled, window=1)
    for name, cache in zip(names, caches):
        context.graph.assign(name, cache)
    return [g.gather(cache, rows, 2) for cache in caches]
