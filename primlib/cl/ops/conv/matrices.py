"""For kernels that have no size in their source: channels-last images as matrices, and a window as launch arguments."""

from __future__ import annotations

import math

from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc
from primlib.planning.require import require
from primlib.primitives.conv import ConvForward


def pixels_of(image: MemoryDesc) -> int:
    """The pixels of all images."""
    batch, _, *sizes = image.dims
    return batch * math.prod(sizes)


def has_layout(desc: MemoryDesc, tag: str) -> bool:
    return desc.fixed() == MemoryDesc(desc.dims, desc.dtype, tag)


def as_matrix(tensor: Tensor, dst: MemoryDesc) -> Tensor:
    """dst, or a tensor that broadcasts to it, as a matrix of pixels by channels whose sizes are launch arguments."""
    desc, channels = tensor.desc, dst.dims[1]
    require(desc.dtype == "f32" and not tensor.groups, f"{tensor.name} is {desc}; needs f32")
    if desc.size == 1:
        return Tensor(tensor.name, MemoryDesc((1, 1)), tensor.writes)
    if not tensor.writes and desc.size == desc.span == desc.dims[1]:
        return Tensor(tensor.name, MemoryDesc((1, channels)).with_varying([1]))
    is_like_dst = desc.dims == dst.dims and has_layout(desc, "axb")
    require(is_like_dst, f"{tensor.name} is {desc}; needs one value, one for each channel, or dst's dims and layout")
    return Tensor(tensor.name, MemoryDesc((pixels_of(dst), channels)).with_varying([0, 1]), tensor.writes)


def window_scalars(op: ConvForward, letters: str) -> dict[str, int]:
    """The sizes along the axes that have these letters, named as in benchdnn: `ih`, `oh`, `kh`, `sh`, `dh` and `ph`."""
    scalars: dict[str, int] = {}
    for letter, axis in zip(letters, op.axes):
        sizes = {"i": axis.input, "o": axis.output, "k": axis.kernel, "s": axis.stride, "d": axis.dilation}
        scalars |= {f"{prefix}{letter}": size for prefix, size in sizes.items()}
        scalars[f"p{letter}"] = axis.before
    return scalars
