"""Softmax and log-softmax along one axis."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import check_choice
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.axis import check_axis

ALGORITHMS = ("softmax", "log_softmax")


@dataclass(frozen=True)
class SoftmaxOp(Op):
    """What both directions share."""

    _: KW_ONLY
    axis: int = -1
    algorithm: str = "softmax"

    family = "softmax"

    @property
    def is_log(self) -> bool:
        return self.algorithm == "log_softmax"

    def _checked_parameters(self, data: MemoryDesc) -> Changes:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        return {"axis": check_axis(self.axis, data)}


@dataclass(frozen=True)
class SoftmaxForward(SoftmaxOp):
    """dst = exp(src) / the sum of exp(src) along `axis`, or the logarithm of that."""

    src: MemoryDesc
    dst: MemoryDesc = INFERRED

    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",), in_place="src"))
    takes_post_ops = True
    takes_scales = ("src", "dst")
    scales_result = True

    def validate(self) -> Changes:
        parameters = self._checked_parameters(self.src)
        self.infer_product(self.src.dims)
        return parameters

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        return SoftmaxBackward(self.dst, self.dst, self.src.dense(), **self.parameters)


@dataclass(frozen=True)
class SoftmaxBackward(SoftmaxOp):
    """The gradient of a softmax's src. It takes the forward op's dst, not its src."""

    dst: MemoryDesc
    diff_dst: MemoryDesc = INFERRED
    diff_src: MemoryDesc = INFERRED

    arguments = (
        Input("dst", like=("diff_dst", "diff_src")),
        Input("diff_dst", optional=True, like=("dst",)),
        Output("diff_src", optional=True, like=("diff_dst",), in_place="diff_dst"),
    )

    def validate(self) -> Changes:
        parameters = self._checked_parameters(self.dst)
        self.check_floats()
        self.infer("diff_dst", self.dst.dims, self.dst.dtype)
        self.infer("diff_src", self.dst.dims, self.dst.dtype)
        return parameters
