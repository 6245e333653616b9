"""Pooling: the maximum or the average of each window."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from primlib.dims import upper_bound
from primlib.errors import InvalidArgument, check_choice
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.parameters import check_flag, without
from primlib.primitives.window import Axis, Padding, PerAxis, check_windows_fit, per_axis, window_axes, window_fields

ALGORITHMS = ("max", "avg_include_padding", "avg_exclude_padding")
MAX_TAPS = 2**31 - 1  # of a window; the workspace numbers them in s32


@dataclass(frozen=True)
class Pool(Op):
    """What both directions share. The workspace of max pooling holds each window's winning tap, in row-major order."""

    _: KW_ONLY
    algorithm: str
    kernel: PerAxis
    strides: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    axes: tuple[Axis, ...] = field(init=False, repr=False, compare=False)
    workspace: MemoryDesc | None = field(init=False, default=None)

    family = "pool"

    @property
    def taps(self) -> int:
        """The number of elements in a window, padding included."""
        return math.prod(axis.kernel for axis in self.axes)

    def _infer_output(self, src_name: str, dst_name: str, training: bool) -> dict[str, Any]:
        """Infer the tensor with the shape of dst and the workspace, and return the window's stored parameters."""
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        self.check_rank(src_name, 3, 5)
        src = self.descs[src_name]
        batch, channels, *image = src.sizes
        kernel = per_axis("kernel", self.kernel, len(image))
        axes = window_axes(image, kernel, self.strides, self.dilation, self.padding, slack=1)
        check_windows_fit(axes, self.descs.get(dst_name))
        taps = math.prod(kernel)
        if taps > MAX_TAPS:
            raise InvalidArgument(f"kernel is {kernel}; a window may have at most {MAX_TAPS} taps")
        dst_image = [axis.output for axis in axes]
        if self.algorithm == "avg_exclude_padding" and 0 not in dst_image:
            for axis in axes:
                _check_no_empty_window(axis)
        dims = (batch, channels, *dst_image)
        self.infer(dst_name, dims, src.dtype)
        if training and self.algorithm == "max":
            self.infer("workspace", dims, "u8" if taps <= 255 else "s32")
        return window_fields(axes) | {"kernel": kernel}


@dataclass(frozen=True)
class PoolForward(Pool):
    """The maximum or the average of each window of src (N, C, ...). With `training`, "max" also writes a workspace."""

    src: MemoryDesc
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    training: bool = False

    arguments = (
        Input("src", like=("dst",)),
        Output("dst", optional=True, like=("src",)),
        Output("workspace", optional=True, like=("dst",)),
    )
    takes_post_ops = True

    def validate(self) -> Changes:
        training = check_flag("training", self.training)
        return self._infer_output("src", "dst", training) | {"training": training}

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        if self.algorithm == "max" and not self.training:
            raise InvalidArgument("the forward op has training=False; max pooling's backward needs its workspace")
        return PoolBackward(self.src.dense(), self.dst, **without(self.parameters, "training"))


@dataclass(frozen=True)
class PoolBackward(Pool):
    """The gradient of a pooling's src. "max" reads the workspace that the forward op wrote."""

    diff_src: MemoryDesc
    diff_dst: MemoryDesc

    arguments = (
        Output("diff_src", like=("diff_dst",)),
        Input("diff_dst", like=("diff_src",)),
        Input("workspace", optional=True, like=("diff_dst",)),
    )

    def validate(self) -> Changes:
        self.check_floats()
        return self._infer_output("diff_src", "diff_dst", training=True)


def _check_no_empty_window(axis: Axis) -> None:
    fits_in_padding = max(axis.before, axis.after) >= axis.extent
    tap_spacing = axis.dilation if axis.kernel > 1 else 1
    steps_over_input = upper_bound(axis.input) < tap_spacing
    if fits_in_padding or steps_over_input:
        raise InvalidArgument(
            f"padding {(axis.before, axis.after)}, kernel {axis.kernel} and dilation {axis.dilation} on an axis of "
            f"{axis.input} can leave a window empty; avg_exclude_padding needs an element in every window"
        )
