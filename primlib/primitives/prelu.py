"""ReLU with learned slopes."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.expr import Expr, variable, where
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Input, Op, Output, check_broadcast

_SRC = variable("src")
_WEIGHTS = variable("weights")
_DIFF_DST = variable("diff_dst")


@dataclass(frozen=True)
class Prelu(Op):
    """What both directions share. `weights` holds the slopes: it has the rank of src, and broadcasts to it."""

    src: MemoryDesc
    weights: MemoryDesc

    family = "prelu"


@dataclass(frozen=True)
class PreluForward(Prelu):
    """dst = src where that is positive, and else weights * src."""

    dst: MemoryDesc = INFERRED

    arguments = (
        Input("src", like=("dst",)),
        Input("weights", like=("src",)),
        Output("dst", optional=True, like=("src",), in_place="src"),
    )

    def validate(self) -> None:
        check_broadcast("weights", self.weights, self.src.dims, "src")
        self.infer("dst", self.src.dims, self.src.dtype)

    @property
    def formula(self) -> Expr:
        """The formula of dst, over variables named after the inputs."""
        return where(_SRC > 0, _SRC, _WEIGHTS * _SRC)

    def backward(self, kind: str) -> Op:
        return PreluBackward(self.src, self.weights, self.dst, self.src.dense(), self.weights.dense())


@dataclass(frozen=True)
class PreluBackward(Prelu):
    """The gradients of both src and the weights."""

    diff_dst: MemoryDesc = INFERRED
    diff_src: MemoryDesc = INFERRED
    diff_weights: MemoryDesc = INFERRED

    arguments = (
        Input("src", like=("diff_dst", "diff_src")),
        Input("weights", like=("diff_weights", "src")),
        Input("diff_dst", optional=True, like=("src",)),
        Output("diff_src", optional=True, like=("diff_dst",), in_place="diff_dst"),
        Output("diff_weights", optional=True, like=("weights",)),
    )

    def validate(self) -> None:
        check_broadcast("weights", self.weights, self.src.dims, "src")
        self.infer("diff_dst", self.src.dims, self.src.dtype)
        self.infer("diff_src", self.src.dims, self.src.dtype)
        self.infer("diff_weights", self.weights.dims, self.weights.dtype)
        self.check_floats()

    @property
    def formula(self) -> Expr:
        """The formula of diff_src."""
        return where(_SRC > 0, _DIFF_DST, _WEIGHTS * _DIFF_DST)

    @property
    def term(self) -> Expr:
        """The formula that diff_weights sums over the dims along which the weights broadcast."""
        return where(_SRC > 0, 0, _SRC * _DIFF_DST)
