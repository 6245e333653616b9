"""Inner product: dst[n, oc] = sum over ic and space of src[n, ic, ...] * weights[oc, ic, ...], plus bias."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Input, Op, Output
from primlib.primitives.conv import Conv, ConvBackwardData, ConvBackwardWeights, ConvForward
from primlib.primitives.matmul import Matmul
from primlib.restate import Restatable, Restatement, along_channels
from primlib.views import View


@dataclass(frozen=True)
class InnerProduct(Restatable):
    """A matmul where the summed dims of src and weights merge into one, or else a convolution that covers the image."""

    family = "inner_product"
    conv: ClassVar[type[Conv]]  # it has the same arguments
    # For the arguments with the shapes of src, weights and dst: the name in the matmul, and the dims there.
    matmul: ClassVar[tuple[tuple[str, str], ...]]

    @property
    def roles(self) -> tuple[str, str, str]:
        return self.conv.roles

    def restatements(self) -> Sequence[Restatement]:
        src, weights = (self.descs[name] for name in self.roles[:2])
        summed = "cdhw"[: src.ndim - 1]
        shapes = ("n", *summed), ("o", *summed), ("n", "o")
        image = [""] * max(1, src.ndim - 2)
        to_conv = {
            name: (name, View(shape, [*shape, *image][: len(image) + 2])) for name, shape in zip(self.roles, shapes)
        }
        to_conv |= {name: (name, View("o", "o")) for name in ("bias", "diff_bias")}
        conv = Restatement(self.conv, to_conv, {"algorithm": "direct"})
        model = weights if src.is_any else src
        merged = "".join(sorted(summed, key=lambda dim: 0 if model.is_any else -model.strides[1 + summed.index(dim)]))
        to_matmul = {
            name: (own, View(shape, [dim.replace("k", merged) for dim in dims], dict(zip(summed, src.dims[1:]))))
            for name, shape, (own, dims) in zip(self.roles, shapes, self.matmul)
        }
        return [Restatement(Matmul, to_matmul | {"bias": ("bias", along_channels(2))}), conv]

    def _output_dims(self, bias: str | None = None) -> tuple[int, int]:
        src_name, weights_name, _ = self.roles
        src, weights = self.descs[src_name].dims, self.descs[weights_name].dims
        self.check_rank(src_name, 2, 5)
        if weights[1:] != src[1:] or 0 in weights:
            raise InvalidArgument(
                f"{weights_name} has dims {weights}; it needs the output channels, then the {src[1:]} of {src_name}, "
                "and must not be empty"
            )
        if bias in self.descs:
            self.infer(bias, weights[:1], "f32")
        return src[0], weights[0]


@dataclass(frozen=True)
class InnerProductForward(InnerProduct):
    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED

    arguments = (Input("src"), Input("weights"), Input("bias", optional=True), Output("dst", optional=True))
    takes_post_ops = True
    scaled = shifted = ("src", "weights", "dst")
    conv, matmul = ConvForward, (("src", "nk"), ("weights", "ko"), ("dst", "no"))

    def validate(self) -> None:
        self.infer_product(self._output_dims("bias"))

    def backward(self, kind: str) -> Op:
        if kind == "data":
            return InnerProductBackwardData(self.src.like(self.src), self.weights, self.dst)
        diff_bias = self.bias and self.bias.like(self.bias)
        return InnerProductBackwardWeights(self.src, self.weights.like(self.weights), self.dst, diff_bias)


@dataclass(frozen=True)
class InnerProductBackwardData(InnerProduct):
    diff_src: MemoryDesc
    weights: MemoryDesc
    diff_dst: MemoryDesc

    arguments = (Output("diff_src"), Input("weights"), Input("diff_dst"))
    conv, matmul = ConvBackwardData, (("dst", "nk"), ("weights", "ok"), ("src", "no"))

    def validate(self) -> None:
        self.check_floats()
        self.infer("diff_dst", self._output_dims(), self.diff_src.dtype)


@dataclass(frozen=True)
class InnerProductBackwardWeights(InnerProduct):
    src: MemoryDesc
    diff_weights: MemoryDesc
    diff_dst: MemoryDesc
    diff_bias: MemoryDesc | None = None

    arguments = (Input("src"), Output("diff_weights"), Input("diff_dst"), Output("diff_bias", optional=True))
    conv, matmul = ConvBackwardWeights, (("weights", "nk"), ("dst", "ok"), ("src", "on"))

    def validate(self) -> None:
        self.check_floats()
        self.infer("diff_dst", self._output_dims("diff_bias"), self.src.dtype)
