"""Convolution: dst[n, oc, o] = sum over ic and taps of src[n, ic, o * stride + tap * dilation - before] * weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from primlib.errors import InvalidArgument, Unimplemented, check_choice, check_int
from primlib.op import Op
from primlib.primitives.parameters import check_flag
from primlib.primitives.weighted import BackwardData, BackwardWeights, Forward, Weighted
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

    def _output_dims(self) -> tuple[int, ...]:
        src_name, weights_name, _ = self.roles
        src, weights = self._dims(0), self._dims(1)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        self.check_rank(src_name, 3, 5)
        self.check_rank(weights_name, len(src), len(src) + 1)
        if 0 in weights:
            raise InvalidArgument(f"{weights_name} has dims {weights}; it must not be empty")
        groups = check_int("groups", self.groups, 1)
        if self.has_group_dim:
            if groups not in (1, weights[0]):
                raise InvalidArgument(f"groups is {groups}; {weights_name} {weights} has {weights[0]} groups")
            groups, weights = int(weights[0]), (weights[0] * weights[1], *weights[2:])
        outputs, inputs, *kernel = weights
        if outputs % groups:
            raise InvalidArgument(f"groups is {groups}; it must divide the {outputs} output channels of {weights_name}")
        if inputs * groups != src[1]:
            raise InvalidArgument(
                f"{src_name} {src} has {src[1]} channels; {weights_name} {self._dims(1)} with groups={groups} "
                f"needs {inputs * groups}, as its dims are (OC, IC / groups, ...)"
            )
        axes, image = self._slide(window_axes(src[2:], kernel, self.strides, self.dilation, self.padding))
        vars(self).update(window_fields(axes), groups=groups)
        return (src[0], outputs, *image)

    def _slide(self, over_src: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], list[int]]:
        """The op's `axes` and the spatial dims of its dst, from the window's axes with the sizes of src."""
        raise NotImplementedError


@dataclass(frozen=True)
class ConvOp(Sliding):
    """What the three directions share."""

    family = "conv"

    def weights_coordinates(self, group: Any, output: Any, input: Any, taps: Sequence[Any]) -> list[Any]:
        """Coordinates in either form of the weights, from channels counted within the group."""
        return [*([group, output] if self.has_group_dim else [group * self.group_outputs + output]), input, *taps]

    def output_scale_dims(self, name: str, dims: tuple[int, ...]) -> tuple[int, ...] | None:
        output = self.outputs[0].name
        channels = self.descs[output].dims[1]
        if output == self.roles[2]:
            leading = self._dims(1)[: 1 + self.has_group_dim]
        else:
            leading = (self.groups, 1, self.group_inputs) if self.has_group_dim else (1, channels)
        if name == self.roles[1] and dims == (*leading, *[1] * (len(dims) - len(leading))):
            return (1, channels, *[1] * len(self.axes))
        return super().output_scale_dims(name, dims)

    def _slide(self, over_src: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], list[int]]:
        check_windows_fit(over_src, self.descs.get(self.roles[2]))
        return over_src, [axis.output for axis in over_src]


@dataclass(frozen=True)
class ConvBackwardData(ConvOp, BackwardData):
    takes_integers = True  # an integer deconvolution runs as this


@dataclass(frozen=True)
class ConvBackwardWeights(ConvOp, BackwardWeights):
    pass


@dataclass(frozen=True)
class ConvForward(ConvOp, Forward):
    _: KW_ONLY
    training: bool = False
    semiring: Any = None  # a name or a Semiring; once validated, a Semiring, or None for the ordinary one

    reverse = ConvBackwardData, ConvBackwardWeights

    def validate(self) -> None:
        vars(self).update(training=check_flag("training", self.training), semiring=check_semiring(self.semiring))
        super().validate()

    def backward(self, kind: str) -> Op:
        if self.semiring:
            raise Unimplemented(f"semiring is {self.semiring}; gradients need the ordinary sum of products")
        return super().backward(kind)
