"""The k largest or smallest elements along an axis, and where they lie."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.axis import check_axis, infer_copy, with_size
from primlib.primitives.parameters import check_flag

MAX_LENGTH = 2**31 - 1  # an index is an s32


@dataclass(frozen=True)
class TopK(Op):
    """dst has the `k` largest elements of src along `axis`, the largest first, and `indices` has their places.

    With `largest=False` they are the smallest, the smallest first. Of equal elements the earlier comes first. A NaN
    counts as larger than any number, as in PyTorch. With `k=None` the whole axis is sorted.
    """

    src: MemoryDesc
    dst: MemoryDesc = INFERRED
    indices: MemoryDesc = INFERRED
    _: KW_ONLY
    k: int | None = 1
    axis: int = -1
    largest: bool = True

    family = "top_k"
    arguments = (Input("src"), Output("dst", optional=True, like=("src",)), Output("indices", True, like=("dst",)))
    takes_s64 = True

    def validate(self) -> Changes:
        axis = check_axis(self.axis, self.src)
        k = None if self.k is None else check_int("k", self.k, 0, MAX_LENGTH)
        length = self.src.dims[axis]
        if isinstance(length, int) and not (k or 0) <= length <= MAX_LENGTH:
            raise InvalidArgument(
                f"src has {length} elements on axis {axis}; it needs from k = {k or 0} to {MAX_LENGTH}"
            )
        dims = self.src.dims if k is None else with_size(self.src.dims, axis, k)
        infer_copy(self, "dst", dims, "src")
        self.infer("indices", dims, "s32")
        self.check_dtype("indices", "s32")
        return {"k": k, "axis": axis, "largest": check_flag("largest", self.largest)}

    @property
    def taken(self) -> int:
        """How many elements of each row dst has."""
        return self.dst.dims[self.axis]
