"""A convolution that is followed by a depthwise one, which is what oneDNN calls the depthwise post-op."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from primlib.attr import Attr, PostSum, Quant
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_choice, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Output
from primlib.primitives.composed import Composed, Link
from primlib.primitives.conv import ConvForward
from primlib.primitives.window import Padding, PerAxis

# The outer name of each argument of the two convolutions that has another there.
FIRST_NAMES = {"dst": "middle", "dst_scales": "middle_scales"}
SECOND_NAMES = {
    "src": "middle",
    "src_scales": "middle_scales",
    "weights": "depthwise_weights",
    "weights_scales": "depthwise_weights_scales",
    "bias": "depthwise_bias",
}


@dataclass(frozen=True)
class ConvDepthwise(Composed):
    """dst is the depthwise convolution of the *middle*, which is the convolution of src with `weights`.

    `depthwise_weights` have dims (C, 1, ...) or (C, 1, 1, ...). The first `leading_post_ops` post-ops apply to the
    middle, and the others to dst. The middle is stored in `middle_dtype`, by default that of src, after a division by
    the one f32 in `middle_scales`.
    """

    src: MemoryDesc
    weights: MemoryDesc
    depthwise_weights: MemoryDesc
    bias: MemoryDesc | None = None
    depthwise_bias: MemoryDesc | None = None
    dst: MemoryDesc = INFERRED
    middle_scales: MemoryDesc | None = None
    _: KW_ONLY
    strides: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    depthwise_strides: PerAxis = 1
    depthwise_padding: Padding = 0
    middle_dtype: str = INFERRED
    leading_post_ops: int = 0

    family = "conv_depthwise"
    arguments = (
        Input("src", like=("dst",)),
        Input("weights"),
        Input("depthwise_weights"),
        Input("bias", optional=True),
        Input("depthwise_bias", optional=True),
        Output("dst", optional=True, like=("src",)),
        Input("middle_scales", optional=True),
    )
    takes_post_ops = True
    takes_scales = ("src", "weights", "depthwise_weights", "dst")
    takes_zero_points = ("src", "weights", "dst")

    def validate(self) -> Changes:
        middle_dtype = self.src.dtype if self.middle_dtype is None else self.middle_dtype
        self._set({"middle_dtype": check_choice("middle_dtype", middle_dtype, DTYPES)})
        if self.middle_scales is not None and (self.middle_scales.dims, self.middle_scales.dtype) != ((1,), "f32"):
            raise InvalidArgument(f"middle_scales is {self.middle_scales}; it must be one f32")
        first = self.first
        try:
            second = self._second(first.dst, None if self.dst is None else self.dst.dtype)
        except InvalidArgument as error:
            window = f"depthwise_strides is {self.depthwise_strides!r:.40}"
            window += f" and depthwise_padding is {self.depthwise_padding!r:.40}"
            raise InvalidArgument(f"in the convolution with depthwise_weights, where {window}, {error}") from None
        if second.group_outputs != 1:
            raise InvalidArgument(f"depthwise_weights is {self.depthwise_weights}; it needs one filter for a channel")
        self.infer("dst", second.dst.dims, second.dst.dtype)
        return {
            **{name: first.parameters[name] for name in ("strides", "padding", "dilation", "groups")},
            "depthwise_strides": second.strides,
            "depthwise_padding": second.padding,
            "leading_post_ops": check_int("leading_post_ops", self.leading_post_ops, 0),
        }

    @property
    def first(self) -> ConvForward:
        """The convolution whose dst is the middle."""
        window = {"strides": self.strides, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}
        return _convolution(self.src, self.weights, self.bias, self.middle_dtype, **window)

    @property
    def second(self) -> ConvForward:
        """The depthwise convolution."""
        return self._second(self.first.dst, self.dst.dtype).with_tensors({"dst": self.dst})

    def _second(self, middle: MemoryDesc, dtype: str | None) -> ConvForward:
        window = {"strides": self.depthwise_strides, "padding": self.depthwise_padding, "groups": middle.dims[1]}
        return _convolution(middle.with_layout("any"), self.depthwise_weights, self.depthwise_bias, dtype, **window)

    def check_attr(self, attr: Attr) -> None:
        if attr.dropout or any(isinstance(post_op, PostSum) for post_op in attr.post_ops[: self.leading_post_ops]):
            raise InvalidArgument("attr has dropout or a leading sum post-op; ConvDepthwise takes neither")
        super().check_attr(replace(attr, post_ops=()))
        for link in self.links(attr):
            link.op.check_attr(link.attr)

    def links(self, attr: Attr) -> list[Link]:
        count = self.leading_post_ops
        of_middle = {} if self.middle_scales is None else {"middle": Quant()}
        scales = {**attr.scales, **of_middle}
        first_attr = replace(
            attr,
            post_ops=attr.post_ops[:count],
            scales=_picked(scales, src="src", weights="weights", dst="middle"),
            zero_points=_picked(attr.zero_points, src="src", weights="weights"),
            rounding="nearest",
        )
        second_attr = replace(
            attr,
            post_ops=attr.post_ops[count:],
            scales=_picked(scales, src="middle", weights="depthwise_weights", dst="dst"),
            zero_points=_picked(attr.zero_points, dst="dst"),
        )
        later_operands = list(attr.post_op_operands)[len(first_attr.post_op_operands) :]
        second_names = SECOND_NAMES | dict(zip(second_attr.post_op_operands, later_operands))
        return [Link(self.first, first_attr, FIRST_NAMES), Link(self.second, second_attr, second_names)]


def _convolution(
    src: MemoryDesc, weights: MemoryDesc, bias: MemoryDesc | None, dtype: str | None, **window: Any
) -> ConvForward:
    """The direct convolution into a dst of this type, whose dims vary where those of src do."""
    dims = ConvForward(MemoryDesc(src.dims), weights, **window).dst.dims
    dst = None if dtype is None else MemoryDesc(dims, dtype, "any").with_varying(list(src.varying))
    return ConvForward(src, weights, bias, dst, algorithm="direct", **window)  # type: ignore[arg-type]


def _picked(quants: Mapping[str, Quant], **outer_names: str) -> dict[str, Quant]:
    """Those of the scales or zero points that belong to one convolution, under its names."""
    return {name: quants[outer] for name, outer in outer_names.items() if outer in quants}
