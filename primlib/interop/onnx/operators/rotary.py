"""The rotary position embedding, as ONNX and ONNX Runtime each define it."""

from __future__ import annotations

import primlib.graph as g
from primlib.dims import Size
from primlib.errors import InvalidArgument, check_int
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, layer
from primlib.primitives.rotary import Rotary


@layer("RotaryEmbedding")
def rotary_embedding(
    context: Context, x: Value, cos: Value, sin: Value, positions: Value | None = None, *, interleaved: int = 0,
    num_heads: int = 0, rotary_embedding_dim: int = 0,
) -> Value:  # fmt: skip
    """x is (batch, heads, tokens, size), or (batch, tokens, heads * size)."""
    heads, heads_axis = (x, 1) if x.ndim == 4 else (split_heads(context, x, num_heads), 2)
    pairs = (rotary_embedding_dim or context.assume.fixed(heads.dims[-1])) // 2
    if not context.assume.equal(cos.dims[-1], pairs):
        raise InvalidArgument(f"cos_cache has dims {cos.dims}; its last must be the {pairs} pairs that are turned")
    return turned(context, heads, cos, sin, positions, heads_axis, bool(interleaved)).reshape(x.dims)


@layer("com.microsoft.RotaryEmbedding", is_packed_batching=[0], scale=[1])
def runtime_rotary_embedding(
    context: Context, x: Value, positions: Value, cos: Value, sin: Value, *, interleaved: int = 0, num_heads: int = 0,
    rotary_embedding_dim: int = 0, is_packed_batching: int = 0, scale: float = 1.0,
) -> Value:  # fmt: skip
    """A single position is that of the first token."""
    pairs = rotary_embedding_dim // 2 or context.assume.fixed(cos.dims[-1])
    heads = num_heads or context.assume.fixed(x.dims[-1]) // (2 * pairs)
    if positions.ndim < 2:
        positions = counted_from(context, positions, x.dims[-2])
    options = {"interleaved": interleaved, "num_heads": heads, "rotary_embedding_dim": 2 * pairs}
    return rotary_embedding(context, x, cos[:, :pairs], sin[:, :pairs], positions, **options)


def counted_from(context: Context, first: Value, tokens: Size) -> Value:
    """The positions (1, tokens) that start at the one element of `first`."""
    return first.reshape([1, 1]) + context.positions(tokens)[None]


def split_heads(context: Context, x: Value, heads: int) -> Value:
    """(batch, tokens, heads * size) as (batch, tokens, heads, size)."""
    if x.ndim != 3 or context.assume.fixed(x.dims[-1]) % check_int("a number of heads", heads, 1):
        raise InvalidArgument(f"an input has dims {x.dims}; it needs three, the last a multiple of the {heads} heads")
    return x.reshape([*x.dims[:2], heads, x.dims[-1] // heads])


def turned(
    context: Context, x: Value, cos: Value, sin: Value, positions: Value | None, heads_axis: int, interleaved: bool
) -> Value:
    """x, of 4 dims, turned by the tables' rows at `positions`. Without those, they have a row for each token."""
    for_all_heads = (slice(None),) * heads_axis + (None,)
    if positions is None:
        inputs = {"cos": cos[for_all_heads], "sin": sin[for_all_heads]}
    else:
        context.limit_indices(positions, cos.dims[0])
        inputs = {"cos": cos, "sin": sin, "positions": positions.astype("s32")[for_all_heads]}
    context.assume.match(cos.dims, sin.dims)
    context.assume.broadcast(x.dims[:3], inputs.get("positions", inputs["cos"]).dims[:3])
    op = Rotary(x.desc, **{name: value.desc for name, value in inputs.items()}, interleaved=interleaved)
    return g.apply(op, attr=None, src=x, **inputs)["dst"]
