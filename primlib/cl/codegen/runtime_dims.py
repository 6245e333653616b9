"""Helpers for planners that keep `varying` dims out of their source. `Tensor` turns those dims into scalars."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.index import Index, argument, as_index
from primlib.cl.plan import MAX_KNOWN_FACTOR, Tensor, scalars_in
from primlib.dims import Dim
from primlib.layout import MemoryDesc
from primlib.op import Op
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


def following(tensor: Tensor, model: MemoryDesc) -> Tensor:
    """A tensor that broadcasts to `model`, such as its scales, varying wherever it spans a varying dim of the model."""
    if tensor.groups:  # its dims count groups, so they are not the model's
        return tensor
    return replace(tensor, desc=varying_like(tensor.desc, model))


def with_varying_operands(epilogue: Epilogue) -> Epilogue:
    """The epilogue, with the bias, the scales and the post-ops' operands following the output's varying dims."""
    return replace(epilogue, operands=tuple(following(own, epilogue.output.desc) for own in epilogue.operands))


# SHIM: everything below. Mark descs with `with_varying_dims`, then use `Tensor.at`, `.size` and `Launch(indices=)`.
VECTOR = MAX_KNOWN_FACTOR
scalars = scalars_in


def known_factor(size: int) -> int:
    return VECTOR if size > LONG and size % VECTOR == 0 else 1


def sizes(name: str, dims: Sequence[int], runtime: Collection[int]) -> list[Index | int]:
    """`dims`, with a scalar of the launch for each that is in `runtime`."""
    return [argument(f"size{dim}_of_{name}", size) if dim in runtime else size for dim, size in enumerate(dims)]


@dataclass(frozen=True)
class OpenTensor(Tensor):
    """A tensor whose offsets do not show its run-time sizes."""

    strides: tuple[Index | int, ...] = ()  # of whole blocks

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        blocks = [self.desc.block_size(dim) for dim in range(self.desc.ndim)]
        indices = [as_index(index if stride else 0) for index, stride in zip(coordinates, self.strides)]
        within = MemoryDesc(blocks).like(self.desc).offset([index % block for index, block in zip(indices, blocks)])
        return sum((index // block * stride for index, block, stride in zip(indices, blocks, self.strides)), within)


def opened(tensor: Tensor, runtime: Collection[int], broadcast: Collection[int] = ()) -> Tensor:
    """A dim of size 1 in `runtime` keeps its stride, as at any other size, unless it is to `broadcast`."""
    tensor = replace(tensor, desc=tensor.desc.fixed())
    desc = tensor.desc
    if not runtime or tensor.groups:
        return tensor
    factors = [known_factor(size) if dim in runtime else size for dim, size in enumerate(desc.dims)]
    strides: list[Index | int] = []
    for dim, stride in enumerate(desc.block_strides):
        inside = desc.order[desc.order.index(dim) + 1 :]
        stride *= desc.dims[dim] > 1 or (dim in runtime and dim not in broadcast)
        if any(other in runtime for other in inside) and (stride or dim in runtime):
            unit = math.gcd(VECTOR, stride, math.prod(factors[other] for other in inside))
            strides.append(argument(f"stride{dim}_of_{tensor.name}", stride // unit) * unit)
        else:
            strides.append(stride)
    return OpenTensor(**vars(tensor), strides=tuple(strides))


def opened_epilogue(op: Op, epilogue: Epilogue) -> Epilogue:
    """An operand's dim is a run-time one where it spans one of the output's."""
    output, runtime = epilogue.output, op.runtime.get(epilogue.output.name, ())
    operands = tuple(opened(own, [dim for dim in runtime if own.desc.dims[dim] > 1]) for own in epilogue.operands)
    return replace(epilogue, output=opened(output, runtime), operands=operands)
