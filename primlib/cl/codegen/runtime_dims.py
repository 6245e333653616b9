"""Helpers for planners that keep `varying` dims out of their source. `Tensor` turns those dims into scalars."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.plan import MAX_KNOWN_FACTOR, Tensor, known_factor
from primlib.dims import Dim
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import varying_like

LONG = 128  # only longer dims get a second source for multiples of MAX_KNOWN_FACTOR


def with_size_factors(desc: MemoryDesc) -> MemoryDesc:
    """The descriptor, with each long varying dim known to be a multiple of 8 if its present size is one.

    Such sizes then have a second source, which can use aligned vectors. That pays on a GPU.
    """
    varying = dict(desc.varying)
    for dim in varying:
        if desc.dims[dim] > LONG and desc.dims[dim] % MAX_KNOWN_FACTOR == 0:
            varying[dim] = Dim(f"size{dim}", multiple_of=MAX_KNOWN_FACTOR)
    return desc.with_varying(varying)


def known_of(tensor: Tensor) -> Hashable:
    """All that a source can know of a tensor. It is part of a `Launch.source_key`, so it leaves out what varies."""
    desc, varying = tensor.desc, tensor.desc.varying
    if not varying:
        return tensor.name, tensor.groups, desc
    sizes = tuple(-known_factor(desc, dim) if dim in varying else size for dim, size in enumerate(desc.dims))
    strides = tuple(str(tensor.stride(dim)) for dim in range(desc.ndim))
    return tensor.name, tensor.groups, desc.dtype, sizes, strides, desc.blocks


def with_marked_dims(
    descs: Descs, attr: Attr, names: Collection[str], dims: Collection[int], output: str
) -> dict[str, MemoryDesc]:
    """`descs`, with `dims` varying in the named tensors, and in the post-ops' operands that span them in `output`."""
    marked = {name: desc.with_varying(dims if name in names else ()) for name, desc in descs.items()}
    for name, operand in attr.operands.items():
        marked[name] = varying_like(descs[name].with_varying(operand.varying), marked[output])
    return marked


def following(tensor: Tensor, model: MemoryDesc) -> Tensor:
    """A tensor that broadcasts to `model`, such as its scales, varying wherever it spans a varying dim of the model."""
    if tensor.groups:  # its dims count groups, so they are not the model's
        return tensor
    return replace(tensor, desc=varying_like(tensor.desc, model))


def with_varying_operands(epilogue: Epilogue) -> Epilogue:
    """The epilogue, with the bias, the scales and the post-ops' operands following the output's varying dims."""
    return replace(epilogue, operands=tuple(following(own, epilogue.output.desc) for own in epilogue.operands))
