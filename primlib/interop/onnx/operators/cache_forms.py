"""Two ways in which GroupQueryAttention makes its cache smaller: it quantizes it, or keeps only a window of tokens."""

from __future__ import annotations

from dataclasses import dataclass

import primlib.graph as g
from primlib import expr as e
from primlib.dims import Size
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument
from primlib.graph import Value
from primlib.graph.ops.movement import taken_along
from primlib.interop.onnx.operators.table import Context

QUANT_TYPES = ("NONE", "PER_TENSOR", "PER_CHANNEL")
PACKED = "u8"  # the type of a past or a present that has two levels in each byte
NIBBLE_BIAS = 8  # what is added to a level of 4 bits
CACHE_BITS = {"s8": 8, "f8_e4m3": 8, PACKED: 4}


@dataclass(frozen=True)
class CacheScale:
    """The scales of quantized keys or values. Attention runs on the *levels*, which are the elements over their scales.

    A key's scales go into the query, and a value's into the result. So the cache is read as it is stored.
    """

    scales: Value  # (heads of keys, size)
    stored: str  # the type of the past and the present

    @staticmethod
    def of(context: Context, name: str, scales: Value | None, kind: str, new: Value, stored: str) -> CacheScale:
        """`name` is "k" or "v", and `new` has the new tokens' keys or values."""
        if scales is None or kind == "NONE":
            raise InvalidArgument(f"the cache is quantized; it needs {name}_scale, and a {name}_quant_type")
        dims = [1, 1] if kind == "PER_TENSOR" else list(new.dims[2:])
        if not context.assume.equal(scales.size, dims[0] * dims[1]):
            raise InvalidArgument(f"{name}_scale has dims {scales.dims}; {kind} needs {dims[0] * dims[1]} elements")
        return CacheScale(g.broadcast(scales.astype("f32").reshape(dims), new.dims[2:]), stored)

    @property
    def dtype(self) -> str:
        """The type of the levels. One of 4 bits takes a byte."""
        return "s8" if self.stored == PACKED else self.stored

    def levels(self, new: Value) -> Value:
        """The levels of new tokens, which the cache then rounds."""
        limits = DTYPES["s4" if self.stored == PACKED else self.stored]
        return g.elementwise(
            lambda x, scale: e.clamp(x / scale, limits.lowest, limits.highest), new, self.scales, dtype="f32"
        )

    def times(self, x: Value) -> Value:
        """A query or a result, in f32, times the scales of the head of keys that each of its heads reads."""
        batch, tokens, heads, size = x.dims
        key_heads = self.scales.dims[0]
        grouped = x.astype("f32").reshape([batch, tokens, key_heads, heads // key_heads, size])
        return (grouped * self.scales[:, None]).reshape(x.dims)

    def from_past(self, past: Value) -> Value:
        if self.stored != PACKED:
            return past
        shifts = past.graph.constant([0, 4], "s32")
        pairs = g.elementwise(
            lambda byte, shift: e.bitwise_and(byte >> shift, 15) - NIBBLE_BIAS, past[..., None], shifts, dtype="s8"
        )
        return pairs.reshape([*past.dims[:3], 2 * past.dims[3]])

    def as_present(self, cache: Value) -> Value:
        if self.stored != PACKED:
            return cache
        pairs = cache.reshape([*cache.dims[:3], cache.dims[3] // 2, 2])
        return g.elementwise(
            lambda low, high: low + NIBBLE_BIAS + 16 * (high + NIBBLE_BIAS), pairs[..., 0], pairs[..., 1], dtype=PACKED
        )


def quantized_type(past_type: str | None, bits: int) -> str:
    """The type of a quantized past and present. Without a past, kv_cache_bit_width decides it."""
    stored = past_type or (PACKED if bits == 4 else "s8")
    if stored not in CACHE_BITS or bits not in (0, CACHE_BITS[stored]):
        rule = "a quantized cache has 8 bits in int8 or float8e4m3fn, or 4 bits in uint8"
        raise InvalidArgument(f"past_key is {stored} and kv_cache_bit_width is {bits}; {rule}")
    return stored


@dataclass(frozen=True)
class SlidingCache:
    """A cache that holds only the latest tokens, from its first row on. When it is full, it evicts all but a window.

    A run attends over a *staged* cache, which is the past with room for all the new tokens.
    """

    context: Context
    capacity: int
    evicted_before: Value  # for each sequence, the position of the past's first row
    evicted_after: Value  # and that of the present's

    @staticmethod
    def of(context: Context, past: Value | None, window: int, filled: Value, last_positions: Value) -> SlidingCache:
        capacity = 0 if past is None else context.assume.fixed(past.dims[2])
        if not 0 < window <= capacity:
            rule = f"sliding_window_cache needs one from 1 to the past's {capacity} rows"
            raise InvalidArgument(f"local_window_size is {window}; {rule}")
        step = capacity - window + 1  # tokens that are evicted at once

        def evicted(count: e.Expr) -> e.Expr:
            return (e.maximum(count - capacity, 0) + step - 1) // step * step

        before = g.elementwise(evicted, filled, dtype="s32")
        after = g.elementwise(lambda last: evicted(last + 1), last_positions.reshape(filled.dims), dtype="s32")
        return SlidingCache(context, capacity, before, after)

    def staged_bias(self, bias: Value, rows: Size) -> Value:
        """The bias, which has a column for each position, with one for each of the staged cache's rows."""
        columns = self.evicted_before[:, None, None, None] + self.context.positions(rows, "s32")
        return taken_along(g.broadcast(bias, [columns.dims[0], *bias.dims[1:]]), columns, 3)

    def as_present(self, staged: Value) -> Value:
        first_rows = self.evicted_after - self.evicted_before
        rows = first_rows[:, None, None, None] + self.context.positions(self.capacity, "s32")[:, None]
        return taken_along(staged, rows, 2)
