"""Reorder between layouts that run different ways. A tile passes through local memory, so that both sides coalesce."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.walk import VECTOR_BYTES
from primlib.cl.device import BANKS, Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.ops.reorder.transposition import Transposition, is_copy, moved_epilogue
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.planning.require import require, require_elements, resolve_layouts
from primlib.primitives.reorder import Reorder
from primlib.runtime.backend import implementation

# A tile's elements, its preferred length along src, and the work-items that move it.
TILES = (
    (4096, 64, 256),
    (2048, 64, 128),
    (2048, 32, 256),
    (4096, 128, 256),
    (4096, 32, 256),
    (8192, 64, 256),
    (1024, 32, 64),
)


class Move(NamedTuple):
    """One vector of a work-item."""

    coordinates: list[Index]
    bounds: list[Bound]
    cells: list[Index]  # where its lanes lie in the tile


@dataclass(frozen=True)
class GpuTranspose:
    """Side 0 is the run of elements that lie together in src, and side 1 is that of dst."""

    runs: Transposition
    sides: tuple[int, int]  # the tile's length along each run
    widths: tuple[int, int]
    group: int
    epilogue: Epilogue
    is_copy: bool

    @property
    def pitch(self) -> int:
        """Odd, so that a column of the tile is spread over all the banks, as a row is."""
        return self.sides[0] | 1

    @property
    def counts(self) -> list[int]:
        """Tiles along each run."""
        return [ceil_div(length, side) for length, side in zip(self.runs.lengths, self.sides)]

    def moves(self, side: int) -> Iterator[Move]:
        """A warp takes BANKS elements from each of `width` lines; lane for lane, they lie in different banks."""
        width, length, lines = self.widths[side], self.sides[side], self.sides[1 - side]
        strip, stack = min(BANKS, length), min(width, lines)
        for start in range(0, length * lines // width, self.group):
            sizes = [lines // stack, length // strip, stack, strip // width]
            own, step = unravel(var("own", self.group), sizes), unravel(Index(start), sizes)
            high, far, low, near = map(operator.add, own, step)  # no digit carries: every size is a power of two
            along, line = far * strip + near * width, high * stack + low
            x, y = (along + lanes(width), line) if side == 0 else (line, along + lanes(width))
            positions = [var(f"tile{i}", self.counts[i]) * self.sides[i] + (x, y)[i] for i in (0, 1)]
            coordinates = self.runs.coordinates(*positions, var("outer"))
            bounds = [Bound(position.at(0), length) for position, length in zip(positions, self.runs.lengths)]
            bounds += self.runs.outside_padding(coordinates)
            yield Move(coordinates, bounds, [(y * self.pitch + x).at(lane) for lane in range(width)])


@implementation("cl:reorder:transpose_gpu")
def transpose_gpu(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_elements(op)
    descs, runs = resolve_layouts(op, attr), Transposition.between(op.src, op.dst)
    src, epilogue = Tensor("src", op.src), moved_epilogue(descs, attr)
    *lengths, matrices = runs.lengths
    widths = _width(op.src, lengths[0]), _width(op.dst, lengths[1])
    longest, labels = [1 << (length - 1).bit_length() for length in lengths], set()
    for area, preferred, most in TILES:
        lines = min(longest[1], area // min(longest[0], preferred))
        sides = min(longest[0], area // lines), lines
        group = min(most, 1 << device.max_group.bit_length() - 1, math.prod(sides) // max(widths))
        plan = GpuTranspose(runs, sides, widths, group, epilogue, is_copy(src, epilogue))
        label = f"{sides[0]}x{sides[1]}/{group}"
        if label not in labels and 4 * plan.pitch * lines <= device.local_memory:
            labels.add(label)
            tensors, grid = (src, *epilogue.tensors), math.prod(plan.counts) * matrices
            yield Plan(descs, (Launch("ops/reorder/transpose_gpu.cl.mako", plan, tensors, (grid,), (group,)),), label)
    require(labels, f"the device has {device.local_memory} bytes of local memory; needs room for a tile")


def _width(desc: MemoryDesc, length: int) -> int:
    return math.gcd(VECTOR_BYTES // DTYPES[desc.dtype].size, length)
