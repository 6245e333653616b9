"""Scaled dot-product attention: dst = softmax(scale * query @ key^T + mask) @ value, and its gradient."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from primlib.attr import ADDED_LATER
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_choice, check_float, check_int
from primlib.expr import Expr, variable, where
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.noise import check_probability
from primlib.op import INFERRED, Changes, Input, Op, Output, check_broadcast
from primlib.primitives.random import check_state

CAUSAL = ("top_left", "bottom_right")
# For each type of the values, the fpmath modes that allow the softmax's weights to be rounded to that type.
_ROUNDING_MODES = {"f16": ("tf32", "f16", "bf16", "any"), "bf16": ("bf16", "any")}


@dataclass(frozen=True)
class AttentionOp(Op):
    """What both directions share."""

    query: MemoryDesc
    key: MemoryDesc
    value: MemoryDesc
    _: KW_ONLY
    scale: float | None = None  # 1 / sqrt(D) by default
    causal: bool | str = False
    dropout: float = field(default=0.0, metadata=ADDED_LATER)  # the probability that a weight is dropped
    sequence: int = field(default=0, metadata=ADDED_LATER)  # of the random numbers, as in `Random`

    family = "attention"
    takes_s64 = True  # for the state

    def _check_forward(self) -> Changes:
        """Check the tensors of the forward pass, and return the parameters in their stored form."""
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
        if "mask" in self.descs:
            if self.descs["mask"].dtype == "s64":
                raise InvalidArgument(
                    "mask is s64; attention needs a mask of floats, or of integers of at most 32 bits"
                )
            check_broadcast("mask", self.descs["mask"], self.score_dims, "the scores")
        self.infer("dst", (*batch, queries, self.value.dims[-1]), self.query.dtype)
        self.check_floats("query", "key", "value", "dst")
        return {"causal": self._checked_causal(), "scale": self._checked_scale(), **self._checked_dropout()}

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

    def _checked_dropout(self) -> Changes:
        dropout = check_float("dropout", check_probability("dropout", self.dropout))
        state = self.descs.get("state")
        if dropout and state is None:
            raise InvalidArgument(f"dropout is {self.dropout}; it needs a state for its random numbers")
        if state is not None:
            check_state(state)
        return {"dropout": dropout, "sequence": check_int("sequence", self.sequence, 0, 2**32 - 1)}

    @property
    def score_dims(self) -> tuple[int, ...]:
        return (*self.query.dims[:-1], self.key.dims[-2])

    @property
    def kept_factor(self) -> float:
        """What dropout multiplies the weights by that it keeps."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0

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
        mask = self.descs.get("mask")
        if mask is None:
            return scaled
        if DTYPES[mask.dtype].is_float:
            return scaled + variable("mask")
        return where(variable("mask"), scaled, -math.inf)


@dataclass(frozen=True)
class Attention(AttentionOp):
    """Attention of L queries over S keys, in H heads of which G neighbours share their keys and values.

    query is (..., H, L, D), key (..., H / G, S, D), value (..., H / G, S, E), and dst (..., H, L, E).
    `mask` broadcasts to (..., H, L, S). A float one is added to the scores, and an integer one keeps those where it is
    not 0. `causal` hides later keys: "top_left" (or True) lines up the first query and key, "bottom_right" the last.

    `dropout` keeps the softmax's weights where `Random` of (..., H, L, S) in f32, from `state` and `sequence`, is at
    least that probability. It divides them by 1 - dropout.
    """

    mask: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED
    state: MemoryDesc | None = field(default=None, metadata=ADDED_LATER)

    arguments = (
        Input("query"),
        Input("key"),
        Input("value"),
        Input("mask", optional=True),
        Input("state", optional=True),
        Output("dst", optional=True, like=("query",)),
    )

    def validate(self) -> Changes:
        return self._check_forward()

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        tensors = self.query, self.key, self.value, self.dst, self.dst, self.mask, self.state
        return AttentionBackward(*tensors, **self.parameters)


@dataclass(frozen=True)
class AttentionBackward(AttentionOp):
    """The gradients of attention's query, key and value. It takes the forward op's inputs and dst, and no workspace.

    `diff_mask` is written only if it is given. It has the dims of the scores, (..., H, L, S), so the gradient of a mask
    that broadcasts is a sum of it.
    """

    dst: MemoryDesc = INFERRED
    diff_dst: MemoryDesc = INFERRED
    mask: MemoryDesc | None = None
    state: MemoryDesc | None = None
    diff_query: MemoryDesc = INFERRED
    diff_key: MemoryDesc = INFERRED
    diff_value: MemoryDesc = INFERRED
    diff_mask: MemoryDesc | None = None

    arguments = (
        Input("query"),
        Input("key"),
        Input("value"),
        Input("dst", optional=True, like=("query",)),
        Input("diff_dst", optional=True, like=("dst",)),
        Input("mask", optional=True),
        Input("state", optional=True),
        Output("diff_query", optional=True, like=("query",)),
        Output("diff_key", optional=True, like=("key",)),
        Output("diff_value", optional=True, like=("value",)),
        Output("diff_mask", optional=True),
    )

    def validate(self) -> Changes:
        parameters = self._check_forward()
        for name in "dst", "query", "key", "value":
            self.infer(f"diff_{name}", self.descs[name].dims, self.descs[name].dtype)
        if self.diff_mask is not None:
            self.infer("diff_mask", self.score_dims, self.diff_mask.dtype)
        self.check_floats("diff_dst", *(output.name for output in self.outputs))
        return parameters
