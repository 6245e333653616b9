"""Inner product: dst[n, oc] = sum over ic and space of src[n, ic, ...] * weights[oc, ic, ...], plus bias."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from primlib.dims import estimate
from primlib.dtypes import FOUR_BITS
from primlib.errors import InvalidArgument
from primlib.op import Input, Output
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.primitives.matmul import Matmul
from primlib.primitives.restate import Restatable, Restatement, along_channels
from primlib.primitives.views import View
from primlib.primitives.weighted import BackwardData, BackwardWeights, Forward, Geometry, Weighted


@dataclass(frozen=True)
class InnerProduct(Weighted, Restatable):
    """What the three directions of an inner product share.

    It runs as a matmul where the summed dims of src and weights merge into one, or else as a convolution whose window
    covers the image. src and dst may differ in rank, so neither takes its layout from the other.

    In the views, n is the batch, o the output channels, "cdhw" the summed dims, and k all of those merged.
    """

    family = "inner_product"
    conv: ClassVar[type[ConvOp]]  # the convolution of the same direction, which has the same arguments
    in_matmul: ClassVar[dict[str, tuple[str, str]]]  # for each of `roles`: its name in the matmul, and its dims there

    def restatements(self) -> Sequence[Restatement]:
        summed = "cdhw"[: len(self.src_dims) - 1]
        src, weights, dst = self.roles
        letters = {src: f"n{summed}", weights: f"o{summed}", dst: "no"}
        if any(desc.dtype in FOUR_BITS for desc in self.descs.values()):  # a convolution would copy such tensors
            return [self._as_matmul(letters, summed)]
        return [self._as_matmul(letters, summed), self._as_conv(letters)]

    def _as_matmul(self, letters: dict[str, str], summed: str) -> Restatement:
        merged = self._in_memory_order(summed)
        sizes = dict(zip(summed, self.src_dims[1:]))
        arguments = {}
        for name, (matmul_name, matmul_dims) in self.in_matmul.items():
            groups = [dim.replace("k", merged) for dim in matmul_dims]
            arguments[name] = matmul_name, View(letters[name], groups, sizes)
        arguments["bias"] = "bias", along_channels(2)
        return Restatement(Matmul, arguments)

    def _in_memory_order(self, summed: str) -> str:
        """Return the summed dims from outermost to innermost: the order in which they can merge without a copy."""
        src, weights = (self.descs[name] for name in self.roles[:2])
        model = weights if src.is_any else src
        if model.is_any:
            return summed
        strides = dict(zip(summed, model.strides[1:]))
        return "".join(sorted(summed, key=lambda dim: -estimate(strides[dim])))

    def _as_conv(self, letters: dict[str, str]) -> Restatement:
        rank = max(3, len(self.src_dims))
        arguments = {}
        for name, dims in letters.items():
            ones = [""] * (rank - len(dims))
            arguments[name] = name, View(dims, [*dims, *ones])
        for name in "bias", "diff_bias":
            arguments[name] = name, View("o", "o")
        return Restatement(self.conv, arguments, {"algorithm": "direct"})

    def _check_geometry(self) -> Geometry:
        src_name, weights_name, _ = self.roles
        self.check_rank(src_name, 2, 5)
        summed = self.src_dims[1:]
        if self.weights_dims[1:] != summed or 0 in self.weights_dims:
            raise InvalidArgument(
                f"{weights_name} has dims {self.weights_dims}; it needs the output channels, "
                f"then the {summed} of {src_name}, and must not be empty"
            )
        return Geometry((self.src_dims[0], self.weights_dims[0]), {})


@dataclass(frozen=True)
class InnerProductBackwardData(InnerProduct, BackwardData):
    """The gradient of an inner product's src: diff_dst @ weights."""

    arguments = (Output("diff_src"), Input("weights"), Input("diff_dst"))
    conv = ConvBackwardData
    in_matmul: ClassVar = {"diff_src": ("dst", "nk"), "weights": ("weights", "ok"), "diff_dst": ("src", "no")}


@dataclass(frozen=True)
class InnerProductBackwardWeights(InnerProduct, BackwardWeights):
    """The gradients of an inner product's weights, diff_dst^T @ src, and of its bias."""

    arguments = (Input("src"), Output("diff_weights"), Input("diff_dst"), Output("diff_bias", optional=True))
    conv = ConvBackwardWeights
    in_matmul: ClassVar = {"src": ("weights", "nk"), "diff_weights": ("dst", "ok"), "diff_dst": ("src", "on")}


@dataclass(frozen=True)
class InnerProductForward(InnerProduct, Forward):
    """A fully connected layer: src (N, IC, ...) times weights (OC, IC, ...), plus a bias, gives dst (N, OC)."""

    arguments = (Input("src"), Input("weights"), Input("bias", optional=True), Output("dst", optional=True))
    conv = ConvForward
    in_matmul: ClassVar = {"src": ("src", "nk"), "weights": ("weights", "ko"), "dst": ("dst", "no")}
    backward_data_op = InnerProductBackwardData
    backward_weights_op = InnerProductBackwardWeights
    takes_int4 = ("weights",)
    takes_fp4 = ("weights", "dst")
    takes_dynamic_dst = True

    @property
    def takes_prologue(self) -> bool:  # type: ignore[override]
        """Whether the rows of src lie along its last dim."""
        return self.src.ndim == 2
