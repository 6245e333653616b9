"""Deconvolution: dst[n, oc, i * stride + tap * dilation - before] += src[n, ic, i] * weights[oc, ic, tap]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from primlib.errors import InvalidArgument
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp, Sliding
from primlib.primitives.restate import AS_POST_OP, Restatable, Restatement, along_channels
from primlib.primitives.views import View
from primlib.primitives.weighted import BackwardData, BackwardWeights, Forward
from primlib.primitives.window import Axis, is_too_small


@dataclass(frozen=True)
class Deconv(Sliding, Restatable):
    """What the three directions of a deconvolution share.

    It is a convolution from dst to src, run the other way, with the two channel dims of the weights swapped. So the
    padding crops dst, and `axes` slide over dst.
    """

    family = "deconv"
    conv: ClassVar[type[ConvOp]]  # the direction of that convolution which this op runs as

    def restatements(self) -> Sequence[Restatement]:
        src, weights, dst = self.roles
        conv_src, conv_weights, conv_dst = self.conv.roles
        spatial = "dhw"[: len(self.axes)]
        unchanged = View(f"nc{spatial}", f"nc{spatial}")
        arguments = {
            dst: (conv_src, unchanged),
            weights: (conv_weights, self._swapped_channels(spatial)),
            src: (conv_dst, unchanged),
            "bias": (AS_POST_OP, along_channels(2 + len(self.axes))),
        }
        parameters = self.parameters
        if self.conv is ConvForward:
            parameters["training"] = True  # which keeps the weights from being packed
        return [Restatement(self.conv, arguments, parameters)]

    def _swapped_channels(self, taps: str) -> View:
        """Return the view of the weights with the output channels (o) and input channels (i) of each group swapped."""
        if self.has_group_dim:
            return View(f"goi{taps}", f"gio{taps}")
        if self.groups == 1:
            return View(f"oi{taps}", f"io{taps}")
        return View(("go", "i", *taps), f"gio{taps}", {"g": self.groups, "o": self.group_outputs})

    def _slide(self, over_src: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], list[int]]:
        src_name, _, dst_name = self.roles
        image = [(axis.input - 1) * axis.stride + axis.extent - axis.before - axis.after for axis in over_src]
        if any(is_too_small(size, axis, self.descs.get(dst_name)) for size, axis in zip(image, over_src)):
            raise InvalidArgument(
                f"{src_name} {self.src_dims} with padding {self.padding} gives an image of {tuple(image)}; "
                "the padding must leave some of it"
            )
        over_dst = tuple(replace(axis, input=size) for axis, size in zip(over_src, image))
        return over_dst, image


@dataclass(frozen=True)
class DeconvBackwardData(Deconv, BackwardData):
    """The gradient of a deconvolution's src."""

    conv = ConvForward


@dataclass(frozen=True)
class DeconvBackwardWeights(Deconv, BackwardWeights):
    """The gradients of a deconvolution's weights and bias."""

    conv = ConvBackwardWeights


@dataclass(frozen=True)
class DeconvForward(Deconv, Forward):
    """The transposed convolution of src (N, IC, ...) with weights (OC, IC / groups, ...), plus a bias."""

    conv = ConvBackwardData
    backward_data_op = DeconvBackwardData
    backward_weights_op = DeconvBackwardWeights
