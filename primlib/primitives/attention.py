"""Scaled dot-product attention: dst = softmax(scale * query @ key^T + mask) @ value."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_choice, check_float
from primlib.expr import Expr, variable, where
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.op import INFERRED, Input, Op, Output, check_broadcast

CAUSAL = ("top_left", "bottom_right")


@dataclass(frozen=True)
class Attention(Op):
    """query is (..., H, L, D), key (..., H / G, S, D) and value (..., H / G, S, E): G query heads share a key head.

    `mask` broadcasts to (..., H, L, S). A float one is added to the scores, and an integer one keeps those where it is
    not 0. `causal` hides later keys: "top_left" (or True) lines up the first query and key, "bottom_right" the last.
    """

    query: MemoryDesc
    key: MemoryDesc
    value: MemoryDesc
    mask: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    scale: float | None = None  # 1 / sqrt(D) by default
    causal: bool | str = False

    family = "attention"
    arguments = (
        *(Input(name) for name in ("query", "key", "value")),
        Input("mask", optional=True),
        Output("dst", optional=True, like=("query",)),
    )

    def validate(self) -> None:
        self.check_rank("query", 2, MAX_RANK)
        for name in "key", "value":
            self.check_rank(name, self.query.ndim, self.query.ndim)
        *batch, queries, depth = self.query.sizes
        *key_batch, keys, key_depth = self.key.sizes
        if key_depth != depth:
            raise InvalidArgument(
                f"key has dims {self.key.dims}; its last must be {depth}, as in query {self.query.dims}"
            )
        if self.value.dims[:-1] != self.key.dims[:-1]:
            raise InvalidArgument(f"value has dims {self.value.dims}; all but the last must be key's {self.key.dims}")
        for dim, (size, shared) in enumerate(zip(batch, key_batch)):
            is_heads = dim == len(batch) - 1
            if shared not in (1, size) and not (is_heads and shared and size % shared == 0):
                rule = "divide" if is_heads else "be 1 or equal"
                raise InvalidArgument(f"key has {shared} on dim {dim}; it must {rule} query's {size}")
        if self.mask is not None:
            check_broadcast("mask", self.mask, (*batch, queries, keys), "the scores")
        self.infer("dst", (*batch, queries, self.value.dims[-1]), self.query.dtype)
        self.check_floats("query", "key", "value", "dst")
        if isinstance(self.causal, (bool, np.bool_)):
            causal: bool | str = "top_left" if self.causal else False
        else:
            causal = check_choice("causal", self.causal, CAUSAL)
        scale = self.scale
        if scale is None and isinstance(depth, int):  # a symbolic depth gets its scale at each size
            scale = 1 / math.sqrt(depth or 1)
        if scale is not None:
            scale = check_float("scale", scale)
        vars(self).update(causal=causal, scale=scale)

    @property
    def sharing(self) -> list[int]:
        """For each batch dim, how many neighbours in query have the same keys."""
        return [max(1, size // max(1, shared)) for size, shared in zip(self.query.dims[:-2], self.key.dims)]

    @property
    def first_visible(self) -> int:
        """How many keys the first query sees under `causal`, before clamping. Each later query sees one more."""
        return 1 if self.causal == "top_left" else 1 + self.key.dims[-2] - self.query.dims[-2]

    @property
    def score(self) -> Expr:
        """Over `product`, a query's dot product with a key, and `mask`."""
        assert self.scale is not None
        scaled = variable("product") * self.scale
        if self.mask is None:
            return scaled
        return (
            scaled + variable("mask")
            if DTYPES[self.mask.dtype].is_float
            else where(variable("mask"), scaled, -math.inf)
        )
