"""Batch, layer, RMS and group normalization: dst = scale * (src - mean) / sqrt(variance + epsilon) + shift.

They differ only in which elements share a mean and a variance, and in the axis that scale and shift run along.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from primlib.errors import InvalidArgument, check_float, check_int
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.parameters import check_flag, without

STATISTICS = ("mean", "variance")
_FLAGS = ("global_stats", "training", "relu", "rms")

_FORWARD_ARGUMENTS = (
    Input("src", like=("dst",)),
    Input("scale", optional=True),
    Input("shift", optional=True),
    Output("dst", optional=True, like=("src",), in_place="src"),
)
_GIVEN_STATISTICS = (Input("mean", optional=True), Input("variance", optional=True))
_COMPUTED_STATISTICS = (Output("mean", optional=True), Output("variance", optional=True))


@dataclass(frozen=True)
class Norm(Op):
    """What all the norms share. With `global_stats` the mean and the (biased) variance are inputs."""

    src: MemoryDesc
    _: KW_ONLY
    epsilon: float = 1e-5
    global_stats: bool = False

    family = "norm"
    ranks: ClassVar[tuple[int, int]] = 2, 5  # the lowest and the highest that src may have

    @property
    def channel_axis(self) -> int:
        """The axis that scale and shift run along."""
        return 1

    @property
    def statistics_axes(self) -> dict[int, int]:
        """The axes of src that the statistics have, with their sizes there. Neighbouring elements share a value."""
        raise NotImplementedError

    @property
    def rows(self) -> tuple[int, ...]:
        """The dims of the statistics, at the rank of src."""
        return tuple(self.statistics_axes.get(axis, 1) for axis in range(self.src.ndim))

    @property
    def extents(self) -> tuple[int, ...]:
        """The dims of a row: the elements that share statistics."""
        return tuple(size // count if count else 1 for size, count in zip(self.src.dims, self.rows))

    @property
    def is_centred(self) -> bool:
        """Whether the mean is subtracted."""
        return True

    @property
    def is_rectified(self) -> bool:
        """Whether a ReLU follows."""
        return False

    def _checked_parameters(self) -> dict[str, Any]:
        self.check_rank("src", *self.ranks)
        epsilon = check_float("epsilon", self.epsilon)
        if epsilon < 0:
            raise InvalidArgument(f"epsilon is {epsilon}; it must be at least 0")
        flags = {name: check_flag(name, value) for name, value in self.parameters.items() if name in _FLAGS}
        self._check_optional_tensors()
        return {"epsilon": epsilon, **flags}

    def _check_optional_tensors(self) -> None:
        for name in self.descs:
            if name in ("scale", "shift", "diff_scale", "diff_shift"):
                self.infer(name, [self.src.dims[self.channel_axis]], "f32")
            elif name in ("src_1", "diff_src_1"):
                if not self.is_rectified:
                    raise InvalidArgument(f"{name} is given; a residual needs relu=True, or can be a binary post-op")
                self.infer(name, self.src.dims, self.src.dtype)

    def _infer_statistics(self) -> None:
        if not self.is_centred and "mean" in self.descs:
            raise InvalidArgument(f"mean is {self.descs['mean']}; with rms=True there is none")
        names = STATISTICS if self.is_centred else ("variance",)
        dims = list(self.statistics_axes.values()) or [1]
        for name in names:
            self.infer(name, dims, "f64" if self.src.dtype == "f64" else "f32")
            dtype = self.descs[name].dtype
            if dtype not in ("f32", "f64"):
                raise InvalidArgument(f"{name} is {dtype}; statistics must be f32 or f64")


@dataclass(frozen=True)
class NormForward(Norm):
    """A forward norm. `mean` and `variance` are inputs with `global_stats`, outputs with `training`, or absent."""

    dst: MemoryDesc = INFERRED
    scale: MemoryDesc | None = None
    shift: MemoryDesc | None = None
    mean: MemoryDesc | None = None
    variance: MemoryDesc | None = None
    _: KW_ONLY
    training: bool = False

    takes_post_ops = True
    own_arguments: ClassVar[tuple[Input, ...]] = ()  # those that only this kind of norm has
    backward_op: ClassVar[type[NormBackward]]

    @property
    def arguments(self) -> tuple[Input, ...]:  # type: ignore[override]
        statistics = _GIVEN_STATISTICS if self.global_stats is True else _COMPUTED_STATISTICS
        return (*_FORWARD_ARGUMENTS, *statistics, *self.own_arguments)

    def validate(self) -> Changes:
        parameters = self._checked_parameters()
        self.infer_product(self.src.dims)
        given = [name for name in STATISTICS if name in self.descs]
        if self.training or self.global_stats:
            self._infer_statistics()
        elif given:
            raise InvalidArgument(f"{given[0]} is given; it needs global_stats=True to read it, or training=True")
        if self.training and self.is_rectified:
            self.infer("workspace", self.src.dims, "u8")
        return parameters

    def backward(self, kind: str) -> Op:
        """Return the backward op. The gradient of the "weights" comes with that of the data, whose sums it shares."""
        if not self.training and (self.is_rectified or not self.global_stats):
            needed = "workspace" if self.global_stats else "statistics"
            raise InvalidArgument(f"the forward op has training=False; its backward needs the {needed} that it saves")
        weights = [name for name in ("scale", "shift") if name in self.descs] if kind == "weights" else []
        if kind != "data" and not weights:
            raise InvalidArgument(f'kind is {kind!r}; it must be "data", or "weights" if there is a scale or a shift')
        descs = self.descs
        tensors: dict[str, Any] = {name: descs[name] for name in ("src", "scale", *STATISTICS) if name in descs}
        tensors |= {f"diff_{name}": descs[name].dense() for name in ("src", "src_1", *weights) if name in descs}
        return self.backward_op(diff_dst=self.dst, **tensors, **without(self.parameters, "training"))


@dataclass(frozen=True)
class NormBackward(Norm):
    """The gradient of a norm's src. Given `diff_scale` or `diff_shift`, it computes those gradients too."""

    diff_dst: MemoryDesc = INFERRED
    diff_src: MemoryDesc = INFERRED
    scale: MemoryDesc | None = None
    mean: MemoryDesc | None = None
    variance: MemoryDesc | None = None
    diff_scale: MemoryDesc | None = None
    diff_shift: MemoryDesc | None = None

    arguments: ClassVar[tuple[Input, ...]] = (
        Input("src", like=("diff_dst", "diff_src")),
        Input("diff_dst", optional=True, like=("src",)),
        Input("scale", optional=True),
        *_GIVEN_STATISTICS,
        Output("diff_src", optional=True, like=("diff_dst",), in_place="diff_dst"),
        Output("diff_scale", optional=True),
        Output("diff_shift", optional=True),
    )

    def validate(self) -> Changes:
        parameters = self._checked_parameters()
        self.check_floats()
        if self.diff_scale and not self.scale:
            raise InvalidArgument("diff_scale is given, but scale is missing")
        if self.scale and self.diff_shift:
            self.infer("diff_scale", self.scale.dims, self.scale.dtype)
        self.infer("diff_dst", self.src.dims, self.src.dtype)
        self.infer("diff_src", self.src.dims, self.src.dtype)
        self._infer_statistics()
        if self.is_rectified:
            self.infer("workspace", self.src.dims, "u8")
        return parameters


@dataclass(frozen=True)
class BatchNormOp(Norm):
    """Batch normalization has statistics for each channel. With `relu`, the workspace is 1 where the result passed."""

    _: KW_ONLY
    relu: bool = False
    workspace: MemoryDesc | None = field(init=False, default=None)

    short_name = "bnorm"

    @property
    def statistics_axes(self) -> dict[int, int]:
        return {1: self.src.dims[1]}

    @property
    def is_rectified(self) -> bool:
        return self.relu


@dataclass(frozen=True)
class BatchNormBackward(BatchNormOp, NormBackward):
    """The gradients of a batch normalization. `diff_src_1` is that of the residual."""

    diff_src_1: MemoryDesc | None = None

    arguments = (
        *NormBackward.arguments,
        Input("workspace", optional=True, like=("src",)),
        Output("diff_src_1", optional=True, like=("diff_dst",)),
    )


@dataclass(frozen=True)
class BatchNormForward(BatchNormOp, NormForward):
    """Batch normalization of src (N, C, ...). `relu` rectifies the result, after the residual `src_1` is added."""

    src_1: MemoryDesc | None = None

    own_arguments = (Input("src_1", optional=True, like=("src",)), Output("workspace", optional=True, like=("src",)))
    backward_op = BatchNormBackward


@dataclass(frozen=True)
class LayerNorm(Norm):
    """Layer normalization works along the last axis. With `rms` it has no mean, and its variance is the mean square."""

    _: KW_ONLY
    rms: bool = False

    short_name = "lnorm"
    ranks = 1, MAX_RANK

    @property
    def channel_axis(self) -> int:
        return self.src.ndim - 1

    @property
    def statistics_axes(self) -> dict[int, int]:
        return dict(enumerate(self.src.dims[:-1]))

    @property
    def is_centred(self) -> bool:
        return not self.rms


@dataclass(frozen=True)
class LayerNormBackward(LayerNorm, NormBackward):
    """The gradients of a layer or RMS normalization."""


@dataclass(frozen=True)
class LayerNormForward(LayerNorm, NormForward):
    """Layer normalization of src along its last axis, or RMS normalization with `rms`."""

    takes_scales = ("src", "dst")
    scales_result = True
    backward_op = LayerNormBackward


@dataclass(frozen=True)
class GroupNorm(Norm):
    """Group normalization has statistics for each image and each of `groups` runs of channels."""

    _: KW_ONLY
    groups: int

    short_name = "gnorm"

    @property
    def statistics_axes(self) -> dict[int, int]:
        return {0: self.src.dims[0], 1: self.groups}

    def _checked_parameters(self) -> dict[str, Any]:
        parameters = super()._checked_parameters()
        groups = check_int("groups", self.groups, 1)
        channels = self.src.sizes[1]
        if groups > 1 and (channels == 0 or channels % groups != 0):
            raise InvalidArgument(f"groups is {groups}; it must divide the {channels} channels of src, or be 1")
        return parameters | {"groups": groups}


@dataclass(frozen=True)
class GroupNormBackward(GroupNorm, NormBackward):
    """The gradients of a group normalization."""


@dataclass(frozen=True)
class GroupNormForward(GroupNorm, NormForward):
    """Group normalization of src (N, C, ...)."""

    takes_scales = ("src", "dst")
    scales_result = True
    backward_op = GroupNormBackward
