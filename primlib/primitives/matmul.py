"""Matrix multiplication."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from primlib.errors import InvalidArgument
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output, check_broadcast
from primlib.semiring import check_semiring


@dataclass(frozen=True)
class Matmul(Op):
    """dst[..., m, n] = sum over k of src[..., m, k] * weights[..., k, n], plus bias.

    All tensors have one rank. Batch dims of 1 broadcast, and so does any dim of the bias. A transpose is a layout.
    """

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    semiring: Any = None  # a name or a Semiring; once validated, a Semiring, or None for the ordinary one

    family = "matmul"
    arguments = (Input("src"), Input("weights"), Input("bias", optional=True), Output("dst", optional=True))
    takes_post_ops = True
    takes_prologue = True
    takes_scales = ("src", "weights", "dst")
    takes_zero_points = ("src", "weights", "dst")
    takes_int4 = ("weights",)
    takes_fp4 = ("src", "weights", "dst")
    takes_dynamic_dst = True
    takes_reductions = True

    def validate(self) -> Changes:
        semiring = check_semiring(self.semiring)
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
        batch = [b if a == 1 else a for a, b in zip(src_batch, weights_batch)]
        dims = (*batch, m, n)
        if self.bias is not None:
            check_broadcast("bias", self.bias, dims)
        self.infer_product(dims)
        return {"semiring": semiring}

    def output_scale_dims(self, name: str, dims: tuple[int, ...]) -> tuple[int, ...] | None:
        is_grouped = any(size not in (1, full) for size, full in zip(dims, self.descs[name].dims))
        along_k = dims[-1] if name == "src" else dims[-2]
        return None if is_grouped or along_k != 1 else dims
