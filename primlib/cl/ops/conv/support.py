"""What the direct convolutions of both kernel families need of a problem, and how they treat its batch."""

from __future__ import annotations

from collections.abc import Collection

from primlib.dtypes import FLOATS
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require, require_types
from primlib.primitives.conv import ConvOp


def require_direct(op: ConvOp, types: Collection[str] = FLOATS) -> None:
    """Decline unless a direct algorithm is allowed, and the two factors have one of `types`."""
    require(op.algorithm != "winograd", "algorithm is winograd; needs direct or auto")
    require_types(op, types, *factors(op))


def factors(op: ConvOp) -> dict[str, MemoryDesc]:
    """The two tensors that this direction multiplies."""
    return {name: op.descs[name] for name in op.roles if name != op.outputs[0].name}


def image_names(op: ConvOp) -> tuple[str, str]:
    """The two arguments that have a batch dim: src and dst, or their gradients."""
    src, _, dst = op.roles
    return src, dst


def channels_last_if_open(op: ConvOp) -> dict[str, str]:
    """The layouts that the fast kernels prefer for the images, if the choice is theirs."""
    src, dst = image_names(op)
    return {src: "axb", dst: "axb"} if op.descs[src].is_any else {}


def has_varying_batch(op: ConvOp) -> bool:
    return any(0 in op.descs[name].varying for name in image_names(op))


def with_varying_batch(op: ConvOp, descs: Descs) -> Descs:
    """`descs`, with the batch marked if the op's varies. No other size of a convolution is a launch argument."""
    varying = [0] if has_varying_batch(op) else []
    return {name: desc.with_varying(varying if name in image_names(op) else []) for name, desc in descs.items()}


def for_any_batch(image: MemoryDesc) -> MemoryDesc:
    """The image with a varying batch and constant strides, so that a CPU's kernel serves every batch, 1 included.

    That takes whole images one after another, in a layout without blocks. Any other image is returned as it is.
    """
    if image.is_blocked:
        return image
    batch_stride, *strides = image.strides
    if image.dims[0] == 1:
        batch_stride = image.span  # it means nothing for one image, so take the stride that more would have
    plain = MemoryDesc(image.dims, image.dtype, strides=(batch_stride, *strides))
    return plain.with_varying([0]) if plain.order[0] == 0 else image
