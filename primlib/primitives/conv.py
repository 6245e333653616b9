"""Convolution: dst[n, oc, o] = sum over ic and taps of src[n, ic, o * stride + tap * dilation - before] * weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from primlib.errors import InvalidArgument, Unimplemented, check_choice, check_int, check_type
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Input, Op, Output
from primlib.primitives.window import Axis, Padding, PerAxis, window_axes, window_fields
from primlib.semiring import check_semiring


@dataclass(frozen=True)
class Conv(Op):
    """What the three directions share. Weights are (OC, IC / groups, ...), or (G, OC / G, IC / G, ...)."""

    _: KW_ONLY
    strides: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    algorithm: str = "auto"
    axes: tuple[Axis, ...] = field(init=False, repr=False, compare=False)
    roles: ClassVar[tuple[str, str, str]]  # the arguments with the shapes of src, weights and dst
    own_choices = ("algorithm",)

    @property
    def batch(self) -> int:
        return self._dims(0)[0]

    @property
    def group_inputs(self) -> int:
        """Input channels in one group."""
        return self._dims(0)[1] // self.groups

    @property
    def group_outputs(self) -> int:
        """Output channels in one group."""
        return self._dims(1)[1] if self.has_group_dim else self._dims(1)[0] // self.groups

    @property
    def has_group_dim(self) -> bool:
        return len(self._dims(1)) > len(self._dims(0))

    def weights_coordinates(self, group: Any, output: Any, input: Any, taps: Sequence[Any]) -> list[Any]:
        """Coordinates in either form of the weights, from channels counted within the group."""
        return [*([group, output] if self.has_group_dim else [group * self.group_outputs + output]), input, *taps]

    def after_sum(self, name: str, dims: tuple[int, ...]) -> tuple[int, ...] | None:
        output = self.outputs[0].name
        channels = self.descs[output].dims[1]
        if output == self.roles[2]:
            leading = self._dims(1)[: 1 + self.has_group_dim]
        else:
            leading = (self.groups, 1, self.group_inputs) if self.has_group_dim else (1, channels)
        if name == self.roles[1] and dims == (*leading, *[1] * (len(dims) - len(leading))):
            return (1, channels, *[1] * len(self.axes))
        return super().after_sum(name, dims)

    def _dims(self, role: int) -> tuple[int, ...]:
        return getattr(self, self.roles[role]).dims

    def _output_dims(self, bias: str | None = None) -> tuple[int, ...]:
        """Validate the geometry, and return the dims of dst."""
        src_name, weights_name, _ = self.roles
        src, weights = self._dims(0), self._dims(1)
        check_choice("algorithm", self.algorithm, ("auto", "direct", "winograd"))
        self.check_rank(src_name, 3, 5)
        self.check_rank(weights_name, len(src), len(src) + 1)
        if 0 in weights:
            raise InvalidArgument(f"{weights_name} has dims {weights}; it must not be empty")
        groups = check_int("groups", self.groups, 1)
        if self.has_group_dim:
            if groups not in (1, weights[0]):
                raise InvalidArgument(f"groups is {groups}; {weights_name} {weights} has {weights[0]} groups")
            groups, weights = weights[0], (weights[0] * weights[1], *weights[2:])
        outputs, inputs, *kernel = weights
        if outputs % groups:
            raise InvalidArgument(f"groups is {groups}; it must divide the {outputs} output channels of {weights_name}")
        if inputs * groups != src[1]:
            raise InvalidArgument(
                f"{src_name} {src} has {src[1]} channels; "
                f"{weights_name} {self._dims(1)} with groups={groups} needs {inputs * groups}"
            )
        if bias in self.descs:
            self.infer(bias, (outputs,), "f32")
        axes = window_axes(src[2:], kernel, self.strides, self.dilation, self.padding)
        vars(self).update(window_fields(axes), groups=groups)
        return (src[0], outputs, *(axis.output for axis in axes))


@dataclass(frozen=True)
class ConvForward(Conv):
    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    training: bool = False
    semiring: Any = None  # a name or a Semiring; once validated, a Semiring, or None for the ordinary one

    arguments = (
        Input("src", like=("dst",)),
        Input("weights"),
        Input("bias", optional=True),
        Output("dst", optional=True, like=("src",)),
    )
    roles = ("src", "weights", "dst")
    takes_post_ops = True
    scaled = shifted = roles

    def validate(self) -> None:
        check_type("training", self.training, bool)
        vars(self)["semiring"] = check_semiring(self.semiring)
        self.infer_product(self._output_dims("bias"))

    def backward(self, kind: str) -> Op:
        if self.semiring:
            raise Unimplemented(f"semiring is {self.semiring}; gradients need the ordinary sum of products")
        parameters = {name: value for name, value in self.parameters.items() if name not in ("training", "semiring")}
        if kind == "data":
            weights = self.weights.with_layout("any") if self.weights.packing else self.weights
            return ConvBackwardData(self.src.like(self.src), weights, self.dst, **parameters)
        diff_bias = self.bias and self.bias.like(self.bias)
        return ConvBackwardWeights(self.src, self.weights.like(self.weights), self.dst, diff_bias, **parameters)


@dataclass(frozen=True)
class ConvBackwardData(Conv):
    diff_src: MemoryDesc
    weights: MemoryDesc
    diff_dst: MemoryDesc

    arguments = (Output("diff_src", like=("diff_dst",)), Input("weights"), Input("diff_dst", like=("diff_src",)))
    roles = ("diff_src", "weights", "diff_dst")

    def validate(self) -> None:
        self.infer("diff_dst", self._output_dims(), self.diff_src.dtype)


@dataclass(frozen=True)
class ConvBackwardWeights(Conv):
    src: MemoryDesc
    diff_weights: MemoryDesc
    diff_dst: MemoryDesc
    diff_bias: MemoryDesc | None = None

    arguments = (
        Input("src", like=("diff_dst",)),
        Output("diff_weights"),
        Input("diff_dst", like=("src",)),
        Output("diff_bias", optional=True),
    )
    roles = ("src", "diff_weights", "diff_dst")

    def validate(self) -> None:
        self.check_floats()
        self.infer("diff_dst", self._output_dims("diff_bias"), self.src.dtype)
