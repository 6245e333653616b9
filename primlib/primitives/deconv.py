"""Deconvolution: dst[n, oc, i * stride + tap * dilation - before] += src[n, ic, i] * weights[oc, ic, tap]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar

from primlib.errors import InvalidArgument, check_choice, check_int
from primlib.layout import MAX_ELEMENTS, MemoryDesc
from primlib.op import INFERRED, Op
from primlib.primitives.conv import Conv, ConvBackwardData, ConvBackwardWeights, ConvForward
from primlib.primitives.window import Axis, Padding, PerAxis, window_axes, window_fields
from primlib.restate import AS_POST_OP, Restatable, Restatement, along_channels
from primlib.views import View


@dataclass(frozen=True)
class Deconv(Restatable):
    """A convolution from dst to src, run the other way, with the two channel dims of the weights swapped.

    Weights are (OC, IC / groups, ...), or (G, OC / G, IC / G, ...). Padding crops dst, and `axes` slide over it.
    """

    _: KW_ONLY
    strides: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    algorithm: str = "auto"
    axes: tuple[Axis, ...] = field(init=False, repr=False, compare=False)
    family = "deconv"
    roles: ClassVar[tuple[str, str, str]]  # the arguments with the shapes of src, weights and dst
    conv: ClassVar[type[Conv]]
    own_choices = ("algorithm",)

    @property
    def has_group_dim(self) -> bool:
        return self.descs[self.roles[1]].ndim > self.descs[self.roles[0]].ndim

    def restatements(self) -> Sequence[Restatement]:
        src, weights, dst = self.roles
        taps = "dhw"[: len(self.axes)]
        image = View(f"nc{taps}", f"nc{taps}")
        if self.has_group_dim or self.groups == 1:
            group = "g" * self.has_group_dim
            swap = View(f"{group}oi{taps}", f"{group}io{taps}")
        else:
            sizes = {"g": self.groups, "o": self.descs[dst].dims[1] // self.groups}
            swap = View(("go", "i", *taps), f"gio{taps}", sizes)
        arguments = dict(zip((dst, weights, src), zip(self.conv.roles, (image, swap, image))))
        arguments["bias"] = AS_POST_OP, along_channels(2 + len(self.axes))
        training = {"training": True} if self.conv is ConvForward else {}
        return [Restatement(self.conv, arguments, self.parameters | training)]

    def _output_dims(self, bias: str | None = None) -> tuple[int, ...]:
        """Validate the geometry, and return the dims of dst."""
        src_name, weights_name, _ = self.roles
        src, weights = self.descs[src_name].dims, self.descs[weights_name].dims
        check_choice("algorithm", self.algorithm, ("auto", "direct", "winograd"))
        self.check_rank(src_name, 3, 5)
        self.check_rank(weights_name, len(src), len(src) + 1)
        asked = check_int("groups", self.groups, 1)
        groups, outputs = (weights[0], weights[0] * weights[1]) if self.has_group_dim else (asked, weights[0])
        inputs, *kernel = weights[1 + self.has_group_dim :]
        if 0 in weights or asked not in (1, groups) or outputs % groups or inputs * groups != src[1]:
            raise InvalidArgument(
                f"{weights_name} has dims {weights} and groups is {asked}; for {src_name} {src} it needs "
                f"(OC, {src[1]} / groups, ...) or (groups, OC / groups, {src[1]} / groups, ...), and no dim of 0"
            )
        if bias in self.descs:
            self.infer(bias, (outputs,), "f32")
        axes = tuple(
            replace(axis, input=(size - 1) * axis.stride + axis.extent - axis.before - axis.after)
            for size, axis in zip(
                src[2:], window_axes([MAX_ELEMENTS] * len(kernel), kernel, self.strides, self.dilation, self.padding)
            )
        )
        image = tuple(axis.input for axis in axes)
        if min(*image, *src[2:]) < 1:
            raise InvalidArgument(
                f"{src_name} {src} with padding {self.padding} gives an image of {image}; neither may be empty"
            )
        vars(self).update(window_fields(axes), groups=groups)
        return (src[0], outputs, *image)


@dataclass(frozen=True)
class DeconvForward(Deconv):
    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED

    arguments = ConvForward.arguments
    roles, conv = ConvForward.roles, ConvBackwardData
    takes_post_ops = True
    scaled = shifted = roles

    def validate(self) -> None:
        self.infer_product(self._output_dims("bias"))

    def backward(self, kind: str) -> Op:
        if kind == "data":
            return DeconvBackwardData(self.src.like(self.src), self.weights, self.dst, **self.parameters)
        diff_weights, diff_bias = self.weights.like(self.weights), self.bias and self.bias.like(self.bias)
        return DeconvBackwardWeights(self.src, diff_weights, self.dst, diff_bias, **self.parameters)


@dataclass(frozen=True)
class DeconvBackwardData(Deconv):
    diff_src: MemoryDesc
    weights: MemoryDesc
    diff_dst: MemoryDesc

    arguments = ConvBackwardData.arguments
    roles, conv = ConvBackwardData.roles, ConvForward

    def validate(self) -> None:
        self.check_floats()
        self.infer("diff_dst", self._output_dims(), self.diff_src.dtype)


@dataclass(frozen=True)
class DeconvBackwardWeights(Deconv):
    src: MemoryDesc
    diff_weights: MemoryDesc
    diff_dst: MemoryDesc
    diff_bias: MemoryDesc | None = None

    arguments = ConvBackwardWeights.arguments
    roles, conv = ConvBackwardWeights.roles, ConvBackwardWeights

    def validate(self) -> None:
        self.check_floats()
        self.infer("diff_dst", self._output_dims("diff_bias"), self.src.dtype)
