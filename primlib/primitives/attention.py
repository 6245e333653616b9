"""Scaled dot-product attention: dst = softmax(scale * query @ key^T + mask) @ value."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_choice, check_float
from primlib.expr import Expr, variable, where
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output, check_broadcast

CAUSAL = ("top_left", "bottom_right")
# For each type of the values, the fpmath modes that allow the softmax's weights to be rounded to that type.
_ROUNDING_MODES = {"f16": ("tf32", "f16", "bf16", "any"), "bf16": ("bf16", "any")}


@dataclass(frozen=True)
class Attention(Op):
    """Attention of L queries over S keys, in H heads of which G neighbours share their keys and values.

    query is (..., H, L, D), key (..., H / G, S, D), value (..., H / G, S, E), and dst (..., H, L, E).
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
        Input("query"),
        Input("key"),
        Input("value"),
        Input("mask", optional=True),
        Output("dst", optional=True, like=("query",)),
    )

    def validate(self) -> Changes:
        self.check_rank("query", 2, MAX_RANK)
        self.check_rank("key", self.query.ndim, self.query.ndim)
        self.check_rank("value", self.query.ndim, self.query.ndim)
        *batch, queries, depth = self.query.dims
        if self.key.dims[-1] != depth:
            raise InvalidArgument(
                f"key has dims {self.key.dims}; its last must be {depth}, as in query {self.query.dims}"
            )
        if self.value.dims[:-1] != self.key.dims[:-1]:
            raise InvalidArgument(f"value has dims {self.value.dims}; all but the last must be key's {self.key.dims}")
        self._check_batch_dims()
        if self.mask is not None:
            check_broadcast("mask", self.mask, (*batch, queries, self.key.dims[-2]), "the scores")
        self.infer("dst", (*batch, queries, self.value.dims[-1]), self.query.dtype)
        self.check_floats("query", "key", "value", "dst")
        return {"causal": self._checked_causal(), "scale": self._checked_scale()}

    def _check_batch_dims(self) -> None:
        """The keys broadcast along each batch dim. Along the last, the heads, they may also be shared in groups."""
        heads_dim = self.query.ndim - 3
        for dim, (size, key_size) in enumerate(zip(self.query.sizes[:-2], self.key.sizes)):
            if key_size in (1, size):
                continue
            if dim != heads_dim:
                raise InvalidArgument(f"key has {key_size} on dim {dim}; it must be 1 or equal query's {size}")
            if key_size == 0 or size % key_size != 0:
                raise InvalidArgument(f"key has {key_size} on dim {dim}; it must divide query's {size}")

    def _checked_causal(self) -> bool | str:
        if isinstance(self.causal, (bool, np.bool_)):
            return "top_left" if self.causal else False
        return check_choice("causal", self.causal, CAUSAL)

    def _checked_scale(self) -> float | None:
        if self.scale is not None:
            return check_float("scale", self.scale)
        depth = self.query.sizes[-1]
        if not isinstance(depth, int):
            return None  # a symbolic depth gets its scale at each size
        return check_float("scale", 1 / math.sqrt(max(1, depth)))

    def may_round_weights(self, fpmath: str) -> bool:
        """Whether a kernel may round the softmax's weights to the 16-bit type of the values, before it multiplies."""
        return fpmath in _ROUNDING_MODES.get(self.value.dtype, ())

    @property
    def sharing(self) -> list[int]:
        """For each batch dim, how many neighbours in query have the same keys."""
        return [max(1, size // max(1, key_size)) for size, key_size in zip(self.query.dims[:-2], self.key.dims)]

    @property
    def first_visible(self) -> int:
        """How many keys the first query sees under `causal`, before clamping. Each later query sees one more."""
        return 1 if self.causal == "top_left" else 1 + self.key.dims[-2] - self.query.dims[-2]

    @property
    def score(self) -> Expr:
        """The formula of a score, over the variables `product` (a query's dot product with a key) and `mask`."""
        assert self.scale is not None
        scaled = variable("product") * self.scale
        if self.mask is None:
            return scaled
        if DTYPES[self.mask.dtype].is_float:
            return scaled + variable("mask")
        return where(variable("mask"), scaled, -math.inf)
