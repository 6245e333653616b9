"""The three directions of an op with weights and a bias: convolution, deconvolution and inner product."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Input, Op, Output
from primlib.primitives.parameters import without


@dataclass(frozen=True)
class Weighted(Op):
    """A family derives from this and gives its geometry. Each of its ops derives from the family and a direction."""

    roles: ClassVar[tuple[str, str, str]]  # the arguments with the shapes of src, weights and dst

    @property
    def runtime(self) -> dict[str, frozenset[int]]:  # SHIM: use varying. Its readers can keep out only the batch.
        images = [name for name in self.roles[::2] if 0 in self.descs[name].varying]
        return dict.fromkeys(images, frozenset([0]))

    def _dims(self, role: int) -> tuple[int, ...]:
        return getattr(self, self.roles[role]).sizes

    def _output_dims(self) -> tuple[int, ...]:
        """Validate the geometry, and return the dims of dst."""
        raise NotImplementedError


@dataclass(frozen=True)
class BackwardData(Weighted):
    diff_src: MemoryDesc
    weights: MemoryDesc
    diff_dst: MemoryDesc

    arguments: ClassVar[tuple[Input, ...]] = (
        Output("diff_src", like=("diff_dst",)),
        Input("weights"),
        Input("diff_dst", like=("diff_src",)),
    )
    roles = ("diff_src", "weights", "diff_dst")
    takes_integers: ClassVar[bool] = False

    def validate(self) -> None:
        if not self.takes_integers:
            self.check_floats()
        self.infer("diff_dst", self._output_dims(), self.diff_src.dtype)


@dataclass(frozen=True)
class BackwardWeights(Weighted):
    src: MemoryDesc
    diff_weights: MemoryDesc
    diff_dst: MemoryDesc
    diff_bias: MemoryDesc | None = None

    arguments: ClassVar[tuple[Input, ...]] = (
        Input("src", like=("diff_dst",)),
        Output("diff_weights"),
        Input("diff_dst", like=("src",)),
        Output("diff_bias", optional=True),
    )
    roles = ("src", "diff_weights", "diff_dst")

    def validate(self) -> None:
        self.check_floats()
        self.infer("diff_dst", self._output_dims(), self.src.dtype)
        if self.diff_bias:
            self.infer("diff_bias", self.diff_dst.dims[1:2], "f32")


@dataclass(frozen=True)
class Forward(Weighted):
    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED

    arguments: ClassVar[tuple[Input, ...]] = (
        Input("src", like=("dst",)),
        Input("weights"),
        Input("bias", optional=True),
        Output("dst", optional=True, like=("src",)),
    )
    roles = ("src", "weights", "dst")
    takes_post_ops = True
    takes_scales = takes_zero_points = roles
    reverse: ClassVar[tuple[type[BackwardData], type[BackwardWeights]]]

    def validate(self) -> None:
        self.infer_product(self._output_dims())
        if self.bias:
            self.infer("bias", self.dst.dims[1:2], "f32")

    def backward(self, kind: str) -> Op:
        (of_data, of_weights), parameters = self.reverse, without(self.parameters, "training", "semiring")
        if kind == "data":
            weights = self.weights.with_layout("any") if self.weights.packing else self.weights
            return of_data(self.src.like(self.src), weights, self.dst, **parameters)
        if kind == "weights":
            diff_bias = self.bias and self.bias.like(self.bias)
            return of_weights(self.src, self.weights.like(self.weights), self.dst, diff_bias, **parameters)
        return super().backward(kind)
