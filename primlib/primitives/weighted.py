"""The three directions of an op with weights and a bias: convolution, deconvolution and inner product."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.parameters import without


class Geometry(NamedTuple):
    """What a family works out from the dims of src and of the weights."""

    dst_dims: tuple[int, ...]
    parameters: Changes  # in their stored form


@dataclass(frozen=True)
class Weighted(Op):
    """The base of such ops. Each derives from its family, which checks the geometry, and from one of the directions."""

    roles: ClassVar[tuple[str, str, str]]  # the arguments that have the shapes of src, weights and dst

    @property
    def src_dims(self) -> tuple[int, ...]:
        """The dims of src, or of diff_src."""
        return getattr(self, self.roles[0]).sizes

    @property
    def weights_dims(self) -> tuple[int, ...]:
        """The dims of the weights, or of diff_weights."""
        return getattr(self, self.roles[1]).sizes

    def _check_geometry(self) -> Geometry:
        raise NotImplementedError


@dataclass(frozen=True)
class BackwardData(Weighted):
    """The direction that computes diff_src."""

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

    def validate(self) -> Changes:
        if not self.takes_integers:
            self.check_floats()
        geometry = self._check_geometry()
        self.infer("diff_dst", geometry.dst_dims, self.diff_src.dtype)
        return geometry.parameters


@dataclass(frozen=True)
class BackwardWeights(Weighted):
    """The direction that computes diff_weights, and diff_bias if it is given."""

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

    def validate(self) -> Changes:
        self.check_floats()
        geometry = self._check_geometry()
        self.infer("diff_dst", geometry.dst_dims, self.src.dtype)
        if self.diff_bias is not None:
            self.infer("diff_bias", [self.diff_dst.dims[1]], "f32")
        return geometry.parameters


@dataclass(frozen=True)
class Forward(Weighted):
    """The direction that computes dst."""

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
    takes_scales = roles
    takes_zero_points = roles
    backward_data_op: ClassVar[type[BackwardData]]
    backward_weights_op: ClassVar[type[BackwardWeights]]

    def validate(self) -> Changes:
        geometry = self._check_geometry()
        self.infer_product(geometry.dst_dims)
        if self.bias is not None:
            self.infer("bias", [self.dst.dims[1]], "f32")
        return geometry.parameters

    def backward(self, kind: str) -> Op:
        parameters = without(self.parameters, "training", "semiring")
        if kind == "data":
            weights = self.weights.with_layout("any") if self.weights.packing else self.weights
            return self.backward_data_op(self.src.dense(), weights, self.dst, **parameters)
        if kind == "weights":
            diff_bias = None if self.bias is None else self.bias.dense()
            return self.backward_weights_op(self.src, self.weights.dense(), self.dst, diff_bias, **parameters)
        return super().backward(kind)
