"""Attention of a language model's new tokens over a cache of the earlier tokens' keys and values."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_float, check_int
from primlib.expr import Expr, tanh, variable
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output, check_broadcast
from primlib.primitives.axis import infer_copy
from primlib.primitives.parameters import check_flag

MAX_CAPACITY = 2**31 - 1  # a position is an s32


@dataclass(frozen=True)
class CachedAttention(Op):
    """Appends the keys and values of L new tokens to a cache, and lets each token attend to itself and those before.

    query is (B, L, H, D), key (B, L, K, D), value (B, L, K, E) and dst (B, L, H, E), where K divides H. The caches are
    (B, K, C, D) and (B, K, C, E), with room for C tokens. `lengths` is (B,), and says how many tokens they hold, so new
    token i has the position lengths[b] + i. A token whose position is not in [0, C) is not stored, and gives zeros.

    The next caches are the caches with the new tokens in them. Give each the memory of its cache, and only the new
    rows are written. Keys and values are rounded to the caches' types before any token attends to them.
    A cache holds floats, or s8, to which they are rounded to nearest with saturation.

    With the tables `cos` and `sin`, which have a row for each position, queries and new keys are first turned as by
    `Rotary`. A score is scale * query . key, then soft_cap * tanh(score / soft_cap), and then plus `mask`, which
    broadcasts to (B, H, L, C). `sinks` is (H,): the score of one more key, whose value is 0. With a `window`, a token
    sees only that many tokens, which end with itself.
    """

    query: MemoryDesc
    key: MemoryDesc
    value: MemoryDesc
    key_cache: MemoryDesc
    value_cache: MemoryDesc
    lengths: MemoryDesc
    cos: MemoryDesc | None = None
    sin: MemoryDesc | None = None
    mask: MemoryDesc | None = None
    sinks: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED
    next_key_cache: MemoryDesc = INFERRED
    next_value_cache: MemoryDesc = INFERRED
    _: KW_ONLY
    scale: float | None = None  # 1 / sqrt(D) by default
    window: int | None = None
    soft_cap: float | None = None
    interleaved: bool = False

    family = "cached_attention"
    arguments = (
        Input("query"),
        Input("key"),
        Input("value"),
        Input("key_cache", like=("next_key_cache",)),
        Input("value_cache", like=("next_value_cache",)),
        Input("lengths"),
        Input("cos", optional=True),
        Input("sin", optional=True),
        Input("mask", optional=True),
        Input("sinks", optional=True),
        Output("dst", optional=True),
        Output("next_key_cache", optional=True, like=("key_cache",), in_place="key_cache"),
        Output("next_value_cache", optional=True, like=("value_cache",), in_place="value_cache"),
    )

    def validate(self) -> Changes:
        for name in ("query", "key", "value", "key_cache", "value_cache"):
            self.check_rank(name, 4, 4)
        batch, tokens, heads, depth = self.query.dims
        _, key_heads, capacity, columns = self.value_cache.dims
        self.infer("key", (batch, tokens, key_heads, depth), self.key.dtype)
        self.infer("value", (batch, tokens, key_heads, columns), self.value.dtype)
        self.infer("key_cache", (batch, key_heads, capacity, depth), self.key_cache.dtype)
        self.infer("value_cache", (batch, key_heads, capacity, columns), self.value_cache.dtype)
        self.infer("lengths", (batch,), "s32")
        self.infer("dst", (batch, tokens, heads, columns), self.query.dtype)
        infer_copy(self, "next_key_cache", self.key_cache.dims, "key_cache")
        infer_copy(self, "next_value_cache", self.value_cache.dims, "value_cache")
        if self.mask is not None:
            check_broadcast("mask", self.mask, (batch, heads, tokens, capacity), "the scores")
        if self.sinks is not None:
            self.infer("sinks", (heads,), self.sinks.dtype)
        of_bytes = [name for name, desc in self.descs.items() if name.endswith("cache") and desc.dtype == "s8"]
        self.check_floats(*(name for name in self.descs if name not in ("lengths", *of_bytes)))
        self.check_dtype("lengths", "s32")
        self._check_sizes()
        self._check_tables()
        return self._checked_parameters()

    def _check_sizes(self) -> None:
        heads, key_heads, capacity = self.query.dims[2], self.key.dims[2], self.key_cache.dims[2]
        is_known = isinstance(heads, int) and isinstance(key_heads, int)
        if is_known and heads and (key_heads == 0 or heads % key_heads):
            raise InvalidArgument(f"key has {key_heads} heads; they must divide query's {heads}")
        if isinstance(capacity, int) and capacity > MAX_CAPACITY:
            raise InvalidArgument(f"key_cache has room for {capacity} tokens; the limit is {MAX_CAPACITY}")

    def _check_tables(self) -> None:
        if self.cos is None and self.sin is None:
            return
        if self.cos is None or self.sin is None:
            raise InvalidArgument(f"cos is {self.cos} and sin is {self.sin}; give both or neither")
        self.check_rank("cos", 2, 2)
        self.infer("sin", self.cos.dims, self.sin.dtype)
        rows, pairs = self.cos.dims
        capacity, depth = self.key_cache.dims[2:]
        if isinstance(pairs, int) and isinstance(depth, int) and 2 * pairs > depth:
            raise InvalidArgument(f"cos has {pairs} pairs; query {self.query.dims} has room for {depth // 2}")
        if isinstance(rows, int) and isinstance(capacity, int) and rows < capacity:
            raise InvalidArgument(f"cos has {rows} rows; it needs one for each of the cache's {capacity} positions")

    def _checked_parameters(self) -> Changes:
        scale, depth = self.scale, self.query.dims[-1]
        if scale is None and isinstance(depth, int):  # a symbolic depth gets its scale at each size
            scale = 1 / math.sqrt(max(1, depth))
        soft_cap = None if self.soft_cap is None else check_float("soft_cap", self.soft_cap)
        if soft_cap is not None and not 0 < soft_cap < math.inf:
            raise InvalidArgument(f"soft_cap is {soft_cap}; it must be positive and finite, or None")
        return {
            "scale": None if scale is None else check_float("scale", scale),
            "window": None if self.window is None else check_int("window", self.window, 1, MAX_CAPACITY),
            "soft_cap": soft_cap,
            "interleaved": check_flag("interleaved", self.interleaved),
        }

    @property
    def sharing(self) -> int:
        """How many neighbouring heads of query have the same keys and values."""
        return self.query.dims[2] // max(1, self.key.dims[2])

    @property
    def pairs(self) -> int:
        """How many pairs of each query and key are turned."""
        return 0 if self.cos is None else self.cos.dims[1]

    @property
    def score(self) -> Expr:
        """The formula of a score, over the variables `product` (a query's dot product with a key) and `mask`."""
        assert self.scale is not None
        if self.soft_cap is None:
            score = variable("product") * self.scale
        else:
            score = tanh(variable("product") * (self.scale / self.soft_cap)) * self.soft_cap
        return score if self.mask is None else score + variable("mask")
