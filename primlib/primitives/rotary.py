"""Rotary position embedding (RoPE), as in ONNX's RotaryEmbedding."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output, check_broadcast
from primlib.primitives.axis import infer_copy
from primlib.primitives.parameters import check_flag


@dataclass(frozen=True)
class Rotary(Op):
    """Rotates pairs of elements along the last dim of src: (a, b) becomes (a cos - b sin, b cos + a sin).

    The last dim of the tables `cos` and `sin` is P, the number of pairs. Pair i is the elements i and P + i, or 2 i and
    2 i + 1 if `interleaved`. Elements from 2 P on are copied.

    Without `positions`, the tables have the rank of src, and broadcast along its other dims. With it they are
    (rows, P), and `positions` names a row for each vector of src: for src (B, H, L, D) it may be (B, 1, L). A position
    that is negative or too large makes the pairs 0.
    """

    src: MemoryDesc
    cos: MemoryDesc
    sin: MemoryDesc
    positions: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    interleaved: bool = False

    family = "rotary"
    arguments = (
        Input("src", like=("dst",)),
        Input("cos"),
        Input("sin"),
        Input("positions", optional=True),
        Output("dst", optional=True, like=("src",)),
    )

    def validate(self) -> Changes:
        self.check_rank("src", 2, MAX_RANK - 1)  # the kernels see the last dim as two
        self.check_floats("src", "cos", "sin")
        *outer, depth = self.src.dims
        pairs = self.cos.dims[-1]
        if self.positions is None:
            check_broadcast("cos", self.cos, (*outer, pairs), "the pairs of src")
        else:
            self.check_rank("cos", 2, 2)
            check_broadcast("positions", self.positions, outer, "the vectors of src")
            self.check_dtype("positions", "s32")
        if self.sin.dims != self.cos.dims:
            raise InvalidArgument(f"sin has dims {self.sin.dims}; it needs those of cos, {self.cos.dims}")
        if isinstance(pairs, int) and isinstance(depth, int) and 2 * pairs > depth:
            raise InvalidArgument(f"cos has {pairs} pairs; src {self.src.dims} has room for {depth // 2}")
        infer_copy(self, "dst", self.src.dims, "src")
        return {"interleaved": check_flag("interleaved", self.interleaved)}

    @property
    def pairs(self) -> int:
        """How many pairs of each vector are rotated."""
        return self.cos.dims[-1]
