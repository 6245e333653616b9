"""Run-time dims in kernels: their sizes, and the strides that depend on them, are scalars of the launch."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.index import Index, argument, as_index
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc
from primlib.op import Op

VECTOR = 8  # elements; the most that a source may assume of a size's factors
LONG = 128  # only longer dims get a second source for multiples of VECTOR


def known_factor(size: int) -> int:
    """What a source may assume a run-time size to be a multiple of."""
    return VECTOR if size > LONG and size % VECTOR == 0 else 1


def sizes(name: str, dims: Sequence[int], runtime: Collection[int]) -> list[Index | int]:
    """`dims`, with a scalar of the launch for each that is in `runtime`."""
    return [argument(f"size{dim}_of_{name}", size) if dim in runtime else size for dim, size in enumerate(dims)]


def scalars(*indices: Index | int) -> dict[str, int]:
    """The scalars that a launch needs for these."""
    return dict(sorted(item for index in indices for item in as_index(index).arguments.items()))


@dataclass(frozen=True)
class OpenTensor(Tensor):
    """A tensor whose offsets do not show its run-time sizes."""

    strides: tuple[Index | int, ...] = ()  # of whole blocks

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        blocks = [self.desc._block(dim) for dim in range(self.desc.ndim)]
        indices = [as_index(index if stride else 0) for index, stride in zip(coordinates, self.strides)]
        within = MemoryDesc(blocks).like(self.desc).offset([index % block for index, block in zip(indices, blocks)])
        return sum((index // block * stride for index, block, stride in zip(indices, blocks, self.strides)), within)


def opened(tensor: Tensor, runtime: Collection[int], broadcast: Collection[int] = ()) -> Tensor:
    """A dim of size 1 in `runtime` keeps its stride, as at any other size, unless it is to `broadcast`."""
    desc = tensor.desc
    if not runtime or tensor.groups:
        return tensor
    factors = [known_factor(size) if dim in runtime else size for dim, size in enumerate(desc.dims)]
    strides: list[Index | int] = []
    for dim, stride in enumerate(desc.block_strides):
        inside = desc._order[desc._order.index(dim) + 1 :]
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
