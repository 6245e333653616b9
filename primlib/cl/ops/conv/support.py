"""What the direct convolutions of both kernel families need of a problem, and how they treat its sizes."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar

from primlib.attr import Attr
from primlib.cl.codegen.runtime_dims import with_marked_dims
from primlib.cl.cores.threads.walk import inner_dim
from primlib.dtypes import FLOATS
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require, require_types
from primlib.primitives.conv import ConvBackwardWeights, ConvOp

AnyConv = TypeVar("AnyConv", bound=ConvOp)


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


def has_varying_image(op: ConvOp) -> bool:
    """Whether kernels take the size of the image as arguments."""
    return any(dim > 1 for dim in varying_dims(op))


def varying_dims(op: ConvOp) -> set[int]:
    """The dims of both images that are launch arguments. The channels never are, nor backward weights' pixels."""
    dims = {dim for name in image_names(op) for dim in op.descs[name].varying}
    return dims & {0} if isinstance(op, ConvBackwardWeights) else dims - {1}


def with_varying_sizes(op: ConvOp, descs: Descs, attr: Attr) -> Descs:
    """`descs`, with the `varying_dims` marked in the images and in the post-ops' operands."""
    return with_marked_dims(descs, attr, image_names(op), varying_dims(op), op.outputs[0].name)


def has_channels_last(image: MemoryDesc) -> bool:
    """Whether a pixel's channels lie side by side. If the image's size varies, the answer is the same at size 1."""
    if any(dim > 1 for dim in image.varying) and not image.blocks:
        return image.dims[1] > 1 and image.order[-1] == 1
    return inner_dim(image) == 1


def with_varying_batch(op: AnyConv, descs: Descs) -> AnyConv:
    """The op in its layouts, with a fixed image. Its batch is varying if that leaves the strides constant."""
    images = {name: for_any_batch(descs[name]) for name in image_names(op)}
    op = op.with_descs(descs).fixed()
    return op.with_tensors(images) if all(image.varying for image in images.values()) else op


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
