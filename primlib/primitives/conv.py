"""Convolution: dst[n, oc, o] = sum over ic and taps of src[n, ic, o * stride + tap * dilation - before] * weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from primlib.errors import InvalidArgument, Unimplemented, check_choice, check_int
from primlib.op import Changes, Op
from primlib.primitives.parameters import check_flag
from primlib.primitives.weighted import BackwardData, BackwardWeights, Forward, Geometry, Weighted
from primlib.primitives.window import Axis, Padding, PerAxis, check_windows_fit, window_axes, window_fields
from primlib.semiring import check_semiring

ALGORITHMS = ("auto", "direct", "winograd")


@dataclass(frozen=True)
class Sliding(Weighted):
    """What convolution and deconvolution share. Weights are (OC, IC / groups, ...), or (G, OC / G, IC / G, ...)."""

    _: KW_ONLY
    strides: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    algorithm: str = "auto"
    axes: tuple[Axis, ...] = field(init=False, repr=False, compare=False)

    may_differ_from_hint = ("algorithm",)

    @property
    def batch(self) -> int:
        return self.src_dims[0]

    @property
    def group_inputs(self) -> int:
        """The number of input channels in one group."""
        return self.src_dims[1] // self.groups

    @property
    def group_outputs(self) -> int:
        """The number of output channels in one group."""
        return self.weights_dims[1] if self.has_group_dim else self.weights_dims[0] // self.groups

    @property
    def has_group_dim(self) -> bool:
        """Whether the weights have the form (G, OC / G, IC / G, ...)."""
        return len(self.weights_dims) > len(self.src_dims)

    def _check_geometry(self) -> Geometry:
        src_name, weights_name, _ = self.roles
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        self.check_rank(src_name, 3, 5)
        batch, channels, *image = self.src_dims
        self.check_rank(weights_name, len(self.src_dims), len(self.src_dims) + 1)
        if 0 in self.weights_dims:
            raise InvalidArgument(f"{weights_name} has dims {self.weights_dims}; it must not be empty")
        groups = self._checked_groups()
        if self.has_group_dim:
            _, group_outputs, group_inputs, *kernel = self.weights_dims
            outputs = groups * group_outputs
        else:
            outputs, group_inputs, *kernel = self.weights_dims
        if outputs % groups != 0:
            raise InvalidArgument(f"groups is {groups}; it must divide the {outputs} output channels of {weights_name}")
        if group_inputs * groups != channels:
            raise InvalidArgument(
                f"{src_name} {self.src_dims} has {channels} channels; {weights_name} {self.weights_dims} with "
                f"groups={groups} needs {group_inputs * groups}, as its dims are (OC, IC / groups, ...)"
            )
        axes, dst_image = self._slide(window_axes(image, kernel, self.strides, self.dilation, self.padding))
        return Geometry((batch, outputs, *dst_image), window_fields(axes) | {"groups": groups})

    def _checked_groups(self) -> int:
        groups = check_int("groups", self.groups, 1)
        if not self.has_group_dim:
            return groups
        in_weights = int(self.weights_dims[0])
        if groups not in (1, in_weights):
            raise InvalidArgument(f"groups is {groups}; {self.roles[1]} {self.weights_dims} has {in_weights} groups")
        return in_weights

    def _slide(self, over_src: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], list[int]]:
        """Return the op's `axes` and the spatial dims of its dst, from the window's axes with the sizes of src."""
        raise NotImplementedError


@dataclass(frozen=True)
class ConvOp(Sliding):
    """What the three directions of a convolution share."""

    family = "conv"

    def weights_coordinates(self, group: Any, output: Any, input: Any, taps: Sequence[Any]) -> list[Any]:
        """Return the coordinates of a weight in either form of the weights. Channels count within their group."""
        if self.has_group_dim:
            return [group, output, input, *taps]
        return [group * self.group_outputs + output, input, *taps]

    def output_scale_dims(self, name: str, dims: tuple[int, ...]) -> tuple[int, ...] | None:
        """The weights' scales may also multiply the output if there is one for each of the output's channels."""
        _, weights_name, dst_name = self.roles
        output = self.outputs[0].name
        channels = self.descs[output].dims[1]
        per_channel: tuple[int, ...]
        if output == dst_name:
            per_channel = (self.groups, self.group_outputs) if self.has_group_dim else (channels,)
        else:
            per_channel = (self.groups, 1, self.group_inputs) if self.has_group_dim else (1, channels)
        ones = (1,) * (len(dims) - len(per_channel))
        if name == weights_name and dims == per_channel + ones:
            return (1, channels) + (1,) * len(self.axes)
        return super().output_scale_dims(name, dims)

    def _slide(self, over_src: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], list[int]]:
        check_windows_fit(over_src, self.descs.get(self.roles[2]))
        return over_src, [axis.output for axis in over_src]


@dataclass(frozen=True)
class ConvBackwardData(ConvOp, BackwardData):
    """The gradient of a convolution's src."""

    takes_integers = True  # an integer deconvolution runs as this


@dataclass(frozen=True)
class ConvBackwardWeights(ConvOp, BackwardWeights):
    """The gradients of a convolution's weights and bias."""


@dataclass(frozen=True)
class ConvForward(ConvOp, Forward):
    """The convolution of src (N, IC, ...) with weights (OC, IC / groups, ...), plus a bias for each output channel."""

    _: KW_ONLY
    training: bool = False
    semiring: Any = None  # a name or a Semiring; once validated, a Semiring, or None for the ordinary one

    takes_fp4 = ("src", "weights", "dst")
    backward_data_op = ConvBackwardData
    backward_weights_op = ConvBackwardWeights

    def validate(self) -> Changes:
        own = {"training": check_flag("training", self.training), "semiring": check_semiring(self.semiring)}
        return {**own, **super().validate()}

    def backward(self, kind: str) -> Op:
        if self.semiring:
            raise Unimplemented(f"semiring is {self.semiring}; gradients need the ordinary sum of products")
        return super().backward(kind)
