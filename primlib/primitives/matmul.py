"""Matrix multiplication."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.errors import InvalidArgument
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.op import INFERRED, Input, Op, Output, check_broadcast


@dataclass(frozen=True)
class Matmul(Op):
    """dst[..., m, n] = sum over k of src[..., m, k] * weights[..., k, n], plus bias.

    All tensors have one rank. Batch dims of 1 broadcast, and so does any dim of the bias. A transpose is a layout.
    """

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED

    arguments = (Input("src"), Input("weights"), Input("bias", optional=True), Output("dst", optional=True))
    takes_post_ops = True

    def validate(self) -> None:
        self.check_rank("src", 2, MAX_RANK)
        self.check_rank("weights", self.src.ndim, self.src.ndim)
        *src_batch, m, k = self.src.dims
        *weights_batch, rows, n = self.weights.dims
        if rows != k:
            raise InvalidArgument(
                f"weights {self.weights.dims} has {rows} rows; it needs {k}, one per column of src {self.src.dims}"
            )
        if any(a != b and 1 not in (a, b) for a, b in zip(src_batch, weights_batch)):
            raise InvalidArgument(
                f"src has batch dims {tuple(src_batch)} and weights {tuple(weights_batch)}; each must be equal or 1"
            )
        dims = (*(b if a == 1 else a for a, b in zip(src_batch, weights_batch)), m, n)
        if self.bias is not None:
            check_broadcast("bias", self.bias, dims)
        self.infer_product(dims)
