"""Inner product: dst[n, oc] = sum over ic and space of src[n, ic, ...] * weights[oc, ic, ...], plus bias."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from primlib.dims import estimate
from primlib.errors import InvalidArgument
from primlib.op import Input, Output
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.primitives.matmul import Matmul
from primlib.primitives.restate import Restatable, Restatement, along_channels
from primlib.primitives.views import View
from primlib.primitives.weighted import BackwardData, BackwardWeights, Forward, Weighted


@dataclass(frozen=True)
class InnerProduct(Weighted, Restatable):
    """A matmul where the summed dims of src and weights merge into one, or else a convolution that covers the image.

    src and dst may differ in rank, so each direction lists its arguments with no layout shared between them.
    """

    family = "inner_product"
    conv: ClassVar[type[ConvOp]]  # it has the same arguments
    # For the arguments with the shapes of src, weights and dst: the name in the matmul, and the dims there.
    matmul: ClassVar[tuple[tuple[str, str], ...]]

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
        strides = dict(zip(summed, map(estimate, model.strides[1:])))
        merged = "".join(sorted(summed, key=lambda dim: -strides.get(dim, 0)))
        to_matmul = {
            name: (own, View(shape, [dim.replace("k", merged) for dim in dims], dict(zip(summed, src.sizes[1:]))))
            for name, shape, (own, dims) in zip(self.roles, shapes, self.matmul)
        }
        return [Restatement(Matmul, to_matmul | {"bias": ("bias", along_channels(2))}), conv]

    def _output_dims(self) -> tuple[int, int]:
        src_name, weights_name, _ = self.roles
        src, weights = self._dims(0), self._dims(1)
        self.check_rank(src_name, 2, 5)
        if weights[1:] != src[1:] or 0 in weights:
            raise InvalidArgument(
                f"{weights_name} has dims {weights}; it needs the output channels, then the {src[1:]} of {src_name}, "
                "and must not be empty"
            )
        return src[0], weights[0]


@dataclass(frozen=True)
class InnerProductBackwardData(InnerProduct, BackwardData):
    arguments = (Output("diff_src"), Input("weights"), Input("diff_dst"))
    conv, matmul = ConvBackwardData, (("dst", "nk"), ("weights", "ok"), ("src", "no"))


@dataclass(frozen=True)
class InnerProductBackwardWeights(InnerProduct, BackwardWeights):
    arguments = (Input("src"), Output("diff_weights"), Input("diff_dst"), Output("diff_bias", optional=True))
    conv, matmul = ConvBackwardWeights, (("weights", "nk"), ("dst", "ok"), ("src", "on"))


@dataclass(frozen=True)
class InnerProductForward(InnerProduct, Forward):
    arguments = (Input("src"), Input("weights"), Input("bias", optional=True), Output("dst", optional=True))
    conv, matmul = ConvForward, (("src", "nk"), ("weights", "ko"), ("dst", "no"))
    reverse = InnerProductBackwardData, InnerProductBackwardWeights
