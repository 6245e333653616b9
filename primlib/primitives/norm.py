"""Batch, layer, RMS and group normalization: dst = scale * (src - mean) / sqrt(variance + epsilon) + shift.

They differ only in which elements share a mean and a variance, and in the axis that scale and shift run along.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from primlib.errors import InvalidArgument, check_float, check_int
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.op import INFERRED, Input, Op, Output
from primlib.primitives.parameters import check_flag, without

STATISTICS = ("mean", "variance")


@dataclass(frozen=True)
class Norm(Op):
    """With `global_stats`, the mean and the variance are given, and do not depend on src. The variance is biased."""

    src: MemoryDesc
    _: KW_ONLY
    epsilon: float = 1e-5
    global_stats: bool = False

    family = "norm"
    ranks: ClassVar[tuple[int, int]] = 2, 5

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
        return True

    @property
    def is_rectified(self) -> bool:
        return False

    def _check_parameters(self) -> None:
        self.check_rank("src", *self.ranks)
        vars(self)["epsilon"] = check_float("epsilon", self.epsilon)
        if self.epsilon < 0:
            raise InvalidArgument(f"epsilon is {self.epsilon}; it must be at least 0")
        flags = [name for name in self.parameters if name in ("global_stats", "training", "relu", "rms")]
        vars(self).update({name: check_flag(name, getattr(self, name)) for name in flags})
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
        for name in STATISTICS if self.is_centred else ("variance",):
            self.infer(name, [*self.statistics_axes.values()] or [1], "f64" if self.src.dtype == "f64" else "f32")
            if (dtype := self.descs[name].dtype) not in ("f32", "f64"):
                raise InvalidArgument(f"{name} is {dtype}; statistics must be f32 or f64")


@dataclass(frozen=True)
class NormForward(Norm):
    """`mean` and `variance` are inputs with `global_stats`, else outputs with `training`, and else absent."""

    dst: MemoryDesc = INFERRED
    scale: MemoryDesc | None = None
    shift: MemoryDesc | None = None
    mean: MemoryDesc | None = None
    variance: MemoryDesc | None = None
    _: KW_ONLY
    training: bool = False

    takes_post_ops = True
    own_arguments: ClassVar[tuple[Input, ...]] = ()
    reverse: ClassVar[type[NormBackward]]

    @property
    def arguments(self) -> tuple[Input, ...]:  # type: ignore[override]
        return (*_FORWARD, *_STATISTICS[self.global_stats is True], *self.own_arguments)

    def validate(self) -> None:
        self._check_parameters()
        self.infer_product(self.src.dims)
        if self.training or self.global_stats:
            self._infer_statistics()
        elif given := [name for name in STATISTICS if name in self.descs]:
            raise InvalidArgument(f"{given[0]} is given; it needs global_stats=True to read it, or training=True")
        if self.training and self.is_rectified:
            self.infer("workspace", self.src.dims, "u8")

    def backward(self, kind: str) -> Op:
        """The gradient of the "weights" comes with that of the data, since they share their sums."""
        if not self.training and (self.is_rectified or not self.global_stats):
            needed = "workspace" if self.global_stats else "statistics"
            raise InvalidArgument(f"the forward op has training=False; its backward needs the {needed} that it saves")
        weights = [name for name in ("scale", "shift") if name in self.descs] if kind == "weights" else []
        if kind != "data" and not weights:
            raise InvalidArgument(f'kind is {kind!r}; it must be "data", or "weights" if there is a scale or a shift')
        descs = self.descs
        fields: dict[str, Any] = {name: descs[name] for name in ("src", "scale", *STATISTICS) if name in descs}
        fields |= {
            f"diff_{name}": descs[name].like(descs[name]) for name in ("src", "src_1", *weights) if name in descs
        }
        return self.reverse(diff_dst=self.dst, **fields, **without(self.parameters, "training"))


@dataclass(frozen=True)
class NormBackward(Norm):
    """Given `diff_scale` or `diff_shift`, it computes the gradients of the weights too."""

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
        *(Input(name, optional=True) for name in ("scale", *STATISTICS)),
        Output("diff_src", optional=True, like=("diff_dst",), in_place="diff_dst"),
        *(Output(name, optional=True) for name in ("diff_scale", "diff_shift")),
    )

    def validate(self) -> None:
        self._check_parameters()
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


_FORWARD = (
    Input("src", like=("dst",)),
    *(Input(name, optional=True) for name in ("scale", "shift")),
    Output("dst", optional=True, like=("src",), in_place="src"),
)
_STATISTICS = {given: [(Input if given else Output)(name, True) for name in STATISTICS] for given in (False, True)}


@dataclass(frozen=True)
class BatchNormOp(Norm):
    """One mean and variance for each channel. `relu` rectifies the result; the workspace is 1 where that passed."""

    _: KW_ONLY
    relu: bool = False
    workspace: MemoryDesc | None = field(init=False, default=None)

    @property
    def statistics_axes(self) -> dict[int, int]:
        return {1: self.src.dims[1]}

    @property
    def is_rectified(self) -> bool:
        return self.relu


@dataclass(frozen=True)
class BatchNormBackward(BatchNormOp, NormBackward):
    diff_src_1: MemoryDesc | None = None

    arguments = (
        *NormBackward.arguments,
        Input("workspace", optional=True, like=("src",)),
        Output("diff_src_1", optional=True, like=("diff_dst",)),
    )


@dataclass(frozen=True)
class BatchNormForward(BatchNormOp, NormForward):
    """`src_1`, a residual, is added ahead of the ReLU."""

    src_1: MemoryDesc | None = None

    own_arguments = (Input("src_1", optional=True, like=("src",)), Output("workspace", optional=True, like=("src",)))
    reverse = BatchNormBackward


@dataclass(frozen=True)
class LayerNorm(Norm):
    """Over the last axis. With `rms` there is no mean, and the variance is the mean square."""

    _: KW_ONLY
    rms: bool = False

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
    pass


@dataclass(frozen=True)
class LayerNormForward(LayerNorm, NormForward):
    takes_scales, scales_result = ("src", "dst"), True
    reverse = LayerNormBackward


@dataclass(frozen=True)
class GroupNorm(Norm):
    """One mean and variance for each image and each of `groups` runs of channels."""

    _: KW_ONLY
    groups: int

    @property
    def statistics_axes(self) -> dict[int, int]:
        return {0: self.src.dims[0], 1: self.groups}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        vars(self)["groups"] = check_int("groups", self.groups, 1)
        channels = self.src.sizes[1]
        if (channels or 1) % self.groups:
            raise InvalidArgument(f"groups is {self.groups}; it must divide the {channels} channels of src, or be 1")


@dataclass(frozen=True)
class GroupNormBackward(GroupNorm, NormBackward):
    pass


@dataclass(frozen=True)
class GroupNormForward(GroupNorm, NormForward):
    takes_scales, scales_result = ("src", "dst"), True
    reverse = GroupNormBackward
