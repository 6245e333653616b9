"""Finds the nested loops that visit a tensor in memory order, with its varying sizes as launch arguments.

Without varying dims there is one loop for each digit of the layout. With them, the loops must be the same at every
size, so a varying dim has a loop even while its size is 1. A kernel finds its counters by dividing, which is slow
if the divisor is an argument. So neighbouring dims are merged where all the kernel's tensors allow it. For

    dst[batch, length, 384] = src[batch, length, 384] + bias[1, 1, 384]

the loops are batch * length and 384. A merged loop's counter becomes the coordinate of its innermost dim, and the other
coordinates stay 0: the element (0, b * length + l, c) has the same offset as (b, l, c).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlib.cl.index import Bound, Index, ceil_div, common_factor, product
from primlib.cl.plan import Tensor, known_factor
from primlib.layout import MemoryDesc

CanMerge = Callable[[int, int], bool]  # whether one loop may run over an outer dim and its inner neighbour


class LayoutLoop(NamedTuple):
    """One loop. Its counter runs up to `size`, and each step adds `unit` to the coordinate of `dim`."""

    dim: int
    unit: int
    size: Index | int  # an Index exactly if it varies


@dataclass(frozen=True)
class LoopNest:
    desc: MemoryDesc
    levels: tuple[LayoutLoop, ...]  # outermost first
    extents: Mapping[int, Index | int]  # for each dim that has loops, where its coordinate ends and any padding starts

    @staticmethod
    def over(tensor: Tensor, can_merge: CanMerge = lambda outer, inner: False) -> LoopNest:
        """The loops over a tensor's elements and padding. The tensor need not be one of the kernel's parameters."""
        desc = tensor.desc
        if not desc.varying:
            levels = tuple(LayoutLoop(digit.dim, digit.unit, digit.size) for digit in desc.digits)
            return LoopNest(desc, levels, dict(enumerate(desc.dims)))

        extents: dict[int, Index | int] = {}
        for group in _groups(desc, can_merge):
            sizes = {dim: size_with_factor(tensor, dim) for dim in group}
            if any(dim in desc.varying for dim in group):
                extents[group[-1]] = product(sizes.values())
            else:
                extents |= sizes
        loops = [loop for dim, extent in extents.items() for loop in _loops_over_blocks(desc, dim, extent)]
        loops += _loops_within_blocks(desc)
        return LoopNest(desc, tuple(loop for loop in loops if loop.size != 1), extents)

    @property
    def sizes(self) -> list[Index | int]:
        return [loop.size for loop in self.levels]

    @property
    def count(self) -> int:
        """The number of steps in all, in the launch that is being planned."""
        return math.prod(self.desc.padded_dims)

    def coordinates(self, counters: Sequence[Index]) -> tuple[Index, ...]:
        """The coordinates at which the loops' counters have these values."""
        coordinates = [Index()] * self.desc.ndim
        for loop, counter in zip(self.levels, counters):
            coordinates[loop.dim] += counter * loop.unit
        return tuple(coordinates)

    def outside_padding(self, coordinates: Sequence[Index]) -> tuple[Bound, ...]:
        """The bounds that hold where the coordinates name an element, and not the padding of a blocked layout."""
        padded = [dim for dim, extent in self.extents.items() if common_factor(extent) % self.desc.block_size(dim)]
        return tuple(Bound(coordinates[dim], self.extents[dim]) for dim in sorted(padded))


def size_with_factor(tensor: Tensor, dim: int) -> Index | int:
    """The size of a dim, written so that its `common_factor` shows what the dim's `multiple_of` promises."""
    size = tensor.size(dim)
    if isinstance(size, int):
        return size
    factor = math.gcd(known_factor(tensor.desc, dim), tensor.desc.dims[dim])
    return size // factor * factor


def is_broadcast(desc: MemoryDesc, dim: int) -> bool:
    """Whether the tensor has one element along the dim at every size, so that its offsets ignore the coordinate."""
    return desc.dims[dim] == 1 and dim not in desc.varying


def is_always_empty(desc: MemoryDesc) -> bool:
    """Whether the tensor has no elements at any size."""
    return any(size == 0 and dim not in desc.varying for dim, size in enumerate(desc.dims))


def are_one_run(tensor: Tensor, domain: MemoryDesc, outer: int, inner: int) -> bool:
    """Whether, in this tensor, a step along `outer` is the same as running off the end of the domain's dim `inner`."""
    desc = tensor.desc
    if is_broadcast(desc, outer) or is_broadcast(desc, inner):
        return is_broadcast(desc, outer) and is_broadcast(desc, inner)
    if tensor.groups or desc.block_size(outer) > 1 or desc.block_size(inner) > 1:
        return False
    holds_at_this_size = desc.block_strides[outer] == desc.block_strides[inner] * max(1, domain.dims[inner])
    # The other tests keep a coincidence of sizes from giving the kernel another source.
    order = [dim for dim in desc.order if not is_broadcast(desc, dim)]
    are_neighbours = order.index(inner) == order.index(outer) + 1
    symbols = {desc.varying.get(inner), domain.varying.get(inner)} - {None}
    return holds_at_this_size and are_neighbours and len(symbols) < 2


def _groups(desc: MemoryDesc, can_merge: CanMerge) -> list[list[int]]:
    """The dims in memory order, in groups that one loop can run over."""
    groups: list[list[int]] = []
    for dim in desc.order:
        is_plain = desc.block_size(dim) == 1
        if is_plain and is_broadcast(desc, dim):
            continue
        outer = groups[-1][-1] if groups else None
        if outer is not None and is_plain and desc.block_size(outer) == 1 and can_merge(outer, dim):
            groups[-1].append(dim)
        else:
            groups.append([dim])
    return groups


def _loops_over_blocks(desc: MemoryDesc, dim: int, extent: Index | int) -> list[LayoutLoop]:
    """The loops over a dim's whole blocks. The known factor of a varying size gets its own, so that vectors fit it."""
    block = desc.block_size(dim)
    blocks = ceil_div(extent, block)
    if isinstance(blocks, int):
        return [LayoutLoop(dim, block, blocks)]
    factor = common_factor(blocks) or 1
    return [LayoutLoop(dim, block * factor, blocks // factor), LayoutLoop(dim, block, factor)]


def _loops_within_blocks(desc: MemoryDesc) -> list[LayoutLoop]:
    loops: list[LayoutLoop] = []
    units = [1] * desc.ndim
    for dim, size in reversed(desc.blocks):
        loops.insert(0, LayoutLoop(dim, units[dim], size))
        units[dim] *= size
    return loops
