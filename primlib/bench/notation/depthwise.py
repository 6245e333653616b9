"""The post-op `dw:kKsSpP[:TYPE]`, which makes a convolution a `ConvDepthwise`.

In benchdnn, the type and the scale of "dst" are then those of the middle, and the tag of dst is that of the result.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.bench.notation import options as parse
from primlib.bench.notation.options import Values
from primlib.bench.notation.tensors import tensor
from primlib.errors import InvalidArgument, Unimplemented
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.conv import ConvForward
from primlib.primitives.conv_depthwise import FIRST_NAMES, SECOND_NAMES, ConvDepthwise

_OF_DEPTHWISE = "attr_post_op_dw_"  # starts the arguments of --attr-scales that belong to the second convolution


def parse_depthwise(given: list[str]) -> tuple[int, int, int, str]:
    """Read the kernel, the stride, the padding before an axis, and the result's type."""
    match = re.fullmatch(r"(?i)k([1-9][0-9]{0,3})s([1-9][0-9]{0,3})p([0-9]{1,4})(?::(\w+))?", ":".join(given))
    if not match:
        raise InvalidArgument(f"dw has {':'.join(given)!r:.40}; it needs kKsSpP[:TYPE], as in dw:k3s1p1")
    return int(match[1]), int(match[2]), int(match[3]), parse.dtype(match[4] or "f32")


def with_depthwise(conv: Op, values: Values) -> Op:
    """Return the convolution followed by its depthwise post-op, or as it is if there is none."""
    places = [place for place, link in enumerate(values["attr-post-ops"]) if link[0] == "dw"]
    if not places:
        return conv
    if len(places) > 1 or not isinstance(conv, ConvForward) or conv.semiring:
        raise InvalidArgument("a dw post-op needs an ordinary forward convolution, and no second dw post-op")
    _, kernel, stride, before, dtype = values["attr-post-ops"][places[0]]
    batch, channels, *image = conv.dst.dims
    outputs = [-(-size // stride) for size in image]
    padding = [(before, (output - 1) * stride + kernel - before - size) for size, output in zip(image, outputs)]
    has_scale = any(link.argument == "dst" for link in values["attr-scales"])
    return ConvDepthwise(
        conv.src,
        conv.weights,
        tensor((channels, 1, 1, *[kernel] * len(image)), conv.weights.dtype, "any"),
        conv.bias,
        conv.bias,
        tensor((batch, channels, *outputs), dtype, values["dtag"]),
        MemoryDesc((1,)) if has_scale else None,
        **{name: conv.parameters[name] for name in ("strides", "padding", "dilation", "groups")},
        depthwise_strides=stride,
        depthwise_padding=padding,
        middle_dtype=conv.dst.dtype,
        leading_post_ops=places[0],
    )


def split_options(values: Values) -> tuple[Values, Values]:
    """Return the options as each of the two convolutions would take them on its own."""
    post_ops = values["attr-post-ops"]
    place = [link[0] for link in post_ops].index("dw")
    scales, zero_points = values["attr-scales"], values["attr-zero-points"]
    if any(link.argument == "dst" and link.mask not in (0, "common", "host_scalar") for link in scales):
        raise Unimplemented("ahead of a dw post-op, only a single scale of dst is implemented")
    first = {
        "attr-post-ops": post_ops[:place],
        "attr-scales": [link for link in scales if not link.argument.startswith(_OF_DEPTHWISE)],
        "attr-zero-points": [link for link in zero_points if link.argument != "dst"],
    }
    of_depthwise = [link for link in scales if link.argument.startswith(_OF_DEPTHWISE)]
    second = {
        "attr-post-ops": post_ops[place + 1 :],
        "attr-scales": [link._replace(argument=link.argument.removeprefix(_OF_DEPTHWISE)) for link in of_depthwise],
        "attr-zero-points": [link for link in zero_points if link.argument == "dst"],
    }
    return {**values, **first}, {**values, **second}


def joined_attr(first: Attr, second: Attr) -> Attr:
    """Return the attributes of a `ConvDepthwise`, from those that `split_options` gives its convolutions."""
    scales = {name: quant for name, quant in first.scales.items() if name != "dst"}
    scales |= {SECOND_NAMES.get(name, name): quant for name, quant in second.scales.items()}
    zero_points = {**first.zero_points, **second.zero_points}
    return replace(second, post_ops=[*first.post_ops, *second.post_ops], scales=scales, zero_points=zero_points)


def joined_arguments(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Return values of the two convolutions under their names in a `ConvDepthwise`."""
    joined = {FIRST_NAMES.get(name, name): value for name, value in first.items() if name != "rounding_state"}
    return joined | {SECOND_NAMES.get(name, name): value for name, value in second.items()}


def spell_depthwise(op: ConvDepthwise, post_ops: list[str], scales: list[str]) -> tuple[list[str], list[str]]:
    """Return the links of --attr-post-ops and of --attr-scales for this op, given those of its attributes."""
    axis = op.second.axes[0]
    link = f"dw:k{axis.kernel}s{axis.stride}p{axis.before}:{op.dst.dtype}"
    spelled = {"depthwise_weights": f"{_OF_DEPTHWISE}wei", "dst": f"{_OF_DEPTHWISE}dst"}
    scales = [re.sub(r"^\w+", lambda name: spelled.get(name[0], name[0]), scale) for scale in scales]
    if op.middle_scales is not None:
        scales.append("dst:0:2")
    return [*post_ops[: op.leading_post_ops], link, *post_ops[op.leading_post_ops :]], scales
