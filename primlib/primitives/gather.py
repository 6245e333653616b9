"""Elements chosen by indices along an axis: reading them, the gradient of that, and writing them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.attr import Attr
from primlib.dtypes import FLOATS, FOUR_BITS
from primlib.errors import InvalidArgument, check_choice
from primlib.expr import Expr, maximum, minimum, variable
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output, check_broadcast
from primlib.primitives.axis import check_axis, infer_copy, with_size

_MERGED_TYPES = ("f32", "f64", "s64")  # others would be rounded after each update
_OLD = variable("dst")
_NEW = variable("updates")
# What a scatter stores, by its algorithm.
MERGES = {
    "replace": _NEW,
    "sum": _OLD + _NEW,
    "mul": _OLD * _NEW,
    "max": maximum(_OLD, _NEW),
    "min": minimum(_OLD, _NEW),
}


@dataclass(frozen=True)
class Indexed(Op):
    """What a gather, its gradient and a scatter share."""

    _: KW_ONLY
    axis: int = 0

    family = "gather"
    takes_s64 = True

    def _gathered_dims(self, data: MemoryDesc, axis: int) -> tuple[int, ...]:
        """Check the indices, and return the dims of what they gather from `data`."""
        indices = self.descs["indices"]
        self.check_rank("indices", data.ndim, data.ndim)
        self.check_dtype("indices", "s32", "s64")
        dims = with_size(data.dims, axis, indices.dims[axis])
        check_broadcast("indices", indices, dims)
        return dims


@dataclass(frozen=True)
class Gathering(Indexed):
    """A gather in either direction."""


@dataclass(frozen=True)
class Gather(Gathering):
    """dst[i, j, k] = src[i, indices[i, j, k], k] for axis 1, or 0 if that index is negative or too large.

    `indices` has the rank of src, and broadcasts along the other axes. A src of 4 or 8 bits may be quantized:
    it may have scales and zero points, and a dst of floats. With 4 bits, dst is f32 unless it is given.
    """

    src: MemoryDesc
    indices: MemoryDesc
    dst: MemoryDesc = INFERRED

    arguments = (Input("src", like=("dst",)), Input("indices"), Output("dst", optional=True, like=("src",)))
    takes_int4 = ("src",)
    takes_fp4 = ("src",)
    takes_scales = ("src",)
    takes_zero_points = ("src",)

    def validate(self) -> Changes:
        axis = check_axis(self.axis, self.src)
        dims = self._gathered_dims(self.src, axis)
        is_widened = self.src.dtype in ("s8", "u8") and self.dst is not None and self.dst.dtype in FLOATS
        if is_widened or self.src.dtype in FOUR_BITS:
            self.infer("dst", dims, "f32")
            self.check_floats("dst")
        else:
            infer_copy(self, "dst", dims, "src")
        return {"axis": axis}

    def check_attr(self, attr: Attr) -> None:
        super().check_attr(attr)
        if attr.quants and self.src.dtype == self.dst.dtype:
            raise InvalidArgument(
                f"src and dst are both {self.src.dtype}; scales and zero points need 4 or 8 bits, and a dst of floats"
            )

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        return GatherBackward(self.src.dense(), self.indices, self.dst, axis=self.axis)


@dataclass(frozen=True)
class GatherBackward(Gathering):
    """Each element of diff_src is the sum of the diff_dst that it was gathered into, in the order of the indices."""

    diff_src: MemoryDesc
    indices: MemoryDesc
    diff_dst: MemoryDesc = INFERRED

    arguments = (
        Output("diff_src", like=("diff_dst",)),
        Input("indices"),
        Input("diff_dst", optional=True, like=("diff_src",)),
    )

    def validate(self) -> Changes:
        axis = check_axis(self.axis, self.diff_src)
        self.infer("diff_dst", self._gathered_dims(self.diff_src, axis), self.diff_src.dtype)
        self.check_floats("diff_src", "diff_dst")
        return {"axis": axis}


@dataclass(frozen=True)
class Scatter(Indexed):
    """dst is src, after dst[i, indices[i, j, k], k] = updates[i, j, k] for axis 1, in the order of j.

    `updates` has the dims that a gather would give. An index that is negative or too large is skipped. An `algorithm`
    other than "replace" merges each update with what is there.
    """

    src: MemoryDesc
    indices: MemoryDesc
    updates: MemoryDesc = INFERRED
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    algorithm: str = "replace"

    arguments = (
        Input("src", like=("dst",)),
        Input("indices"),
        Input("updates", optional=True, like=("src",)),
        Output("dst", optional=True, like=("src",), in_place="src"),
    )

    def validate(self) -> Changes:
        axis = check_axis(self.axis, self.src)
        infer_copy(self, "updates", self._gathered_dims(self.src, axis), "src")
        infer_copy(self, "dst", self.src.sizes, "src")
        if check_choice("algorithm", self.algorithm, MERGES) != "replace" and self.src.dtype not in _MERGED_TYPES:
            raise InvalidArgument(f"src is {self.src.dtype}; a scatter with {self.algorithm} needs f32, f64 or s64")
        return {"axis": axis}

    @property
    def merge(self) -> Expr:
        """The formula of what is stored, over the variables `dst` and `updates`."""
        return MERGES[self.algorithm]
