"""Several matrix products of different sizes, as in a mixture of experts."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Input, Op, Output, check_broadcast


@dataclass(frozen=True)
class GroupedMatmul(Op):
    """One product for each of G groups, whose `sizes` are data. src is M by K.

    With weights (G, K, N), the groups divide M: the first sizes[0] rows of dst (M, N) are those rows of src times
    weights[0], plus bias[0], and so on. With weights (K, N), the groups divide K, and dst (G, M, N) has the sum over
    each. That is the gradient of the first form's weights.

    A negative size counts as 0, a group ends at the end of the divided dim, and the last group takes all that is left.
    """

    src: MemoryDesc
    weights: MemoryDesc
    sizes: MemoryDesc
    bias: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED

    family = "grouped_matmul"
    arguments = (
        Input("src"),
        Input("weights"),
        Input("sizes"),
        Input("bias", optional=True),
        Output("dst", optional=True),
    )
    takes_post_ops = True
    takes_scales = ("src", "weights", "dst")
    takes_zero_points = ("src", "weights", "dst")
    takes_int4 = ("weights",)
    takes_fp4 = ("src", "weights", "dst")
    takes_dynamic_dst = True

    def validate(self) -> None:
        self.check_rank("src", 2, 2)
        self.check_rank("weights", 2, 3)
        self.check_rank("sizes", 1, 1)
        if self.sizes.dtype != "s32" or self.groups == 0:
            raise InvalidArgument(f"sizes is {self.sizes}; it must be s32, with at least one group")
        m, k = self.src.dims
        n = self.weights.dims[-1]
        if self.divides_rows:
            self.infer("weights", (self.groups, k, n), self.weights.dtype)
            self.infer_product((m, n))
        else:
            self.infer("weights", (k, n), self.weights.dtype)
            self.infer_product((self.groups, m, n))
        if self.bias is not None:
            if not self.divides_rows:
                raise InvalidArgument(f"bias is {self.bias}; groups that divide K, with weights of rank 2, take none")
            check_broadcast("bias", self.bias, (self.groups, n), "the groups by the columns")

    @property
    def groups(self) -> int:
        return self.sizes.dims[0]

    @property
    def divides_rows(self) -> bool:
        """Whether the groups divide M, and not K."""
        return self.weights.ndim == 3

    @property
    def dims_by_group(self) -> tuple[int, int] | None:
        return (self.groups, self.dst.dims[1]) if self.divides_rows else None

    def output_scale_dims(self, name: str, dims: tuple[int, ...]) -> tuple[int, ...] | None:
        """The scales of the weights are indexed as the bias is, by the group and the column."""
        is_grouped = any(size not in (1, full) for size, full in zip(dims, self.descs[name].dims))
        along_k = dims[-1] if name == "src" else dims[-2]
        if is_grouped or along_k != 1:
            return None
        return (dims[0], dims[-1]) if self.divides_rows else (1, *dims)
