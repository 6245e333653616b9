"""Deconvolution: dst[n, oc, i * stride + tap * dilation - before] += src[n, ic, i] * weights[oc, ic, tap]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from primlib.dims import upper_bound
from primlib.errors import InvalidArgument
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp, Sliding
from primlib.primitives.restate import AS_POST_OP, Restatable, Restatement, along_channels
from primlib.primitives.views import View
from primlib.primitives.weighted import BackwardData, BackwardWeights, Forward
from primlib.primitives.window import Axis, is_empty


@dataclass(frozen=True)
class Deconv(Sliding, Restatable):
    """A convolution from dst to src, run the other way, with the two channel dims of the weights swapped.

    Padding crops dst, and `axes` slide over it.
    """

    family = "deconv"
    conv: ClassVar[type[ConvOp]]

    def restatements(self) -> Sequence[Restatement]:
        src, weights, dst = self.roles
        taps = "dhw"[: len(self.axes)]
        image = View(f"nc{taps}", f"nc{taps}")
        if self.has_group_dim or self.groups == 1:
            group = "g" * self.has_group_dim
            swap = View(f"{group}oi{taps}", f"{group}io{taps}")
        else:
            swap = View(("go", "i", *taps), f"gio{taps}", {"g": self.groups, "o": self.group_outputs})
        arguments = dict(zip((dst, weights, src), zip(self.conv.roles, (image, swap, image))))
        arguments["bias"] = AS_POST_OP, along_channels(2 + len(self.axes))
        training = {"training": True} if self.conv is ConvForward else {}
        return [Restatement(self.conv, arguments, self.parameters | training)]

    def _slide(self, over_src: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], list[int]]:
        image = [(axis.input - 1) * axis.stride + axis.extent - axis.before - axis.after for axis in over_src]
        may_be_empty = is_empty(self.descs.get(self.roles[2]))
        if any(
            upper_bound(size) < (0 if may_be_empty or axis.input == 0 else 1) for size, axis in zip(image, over_src)
        ):
            raise InvalidArgument(
                f"{self.roles[0]} {self._dims(0)} with padding {self.padding} gives an image of {tuple(image)}; "
                "the padding must leave some of it"
            )
        return tuple(replace(axis, input=size) for axis, size in zip(over_src, image)), image


@dataclass(frozen=True)
class DeconvBackwardData(Deconv, BackwardData):
    conv = ConvForward


@dataclass(frozen=True)
class DeconvBackwardWeights(Deconv, BackwardWeights):
    conv = ConvBackwardWeights


@dataclass(frozen=True)
class DeconvForward(Deconv, Forward):
    conv = ConvBackwardData
    reverse = DeconvBackwardData, DeconvBackwardWeights
