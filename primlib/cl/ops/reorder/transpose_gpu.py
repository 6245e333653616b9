"""Plans transposing reorders on a GPU. A tile passes through local memory, so that loads and stores both coalesce.

With a tile of 64 by 64 in f32 and a work-group of 256, each work-item reads 4 vectors of 4 along x, the run of src, and
puts their lanes in the tile. After a barrier it collects 4 vectors of 4 along y, the run of dst, and stores them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.cores.threads.walk import VECTOR_BYTES
from primlib.cl.device import BANKS, Device
from primlib.cl.index import (
    Bound,
    Index,
    ceil_div,
    common_factor,
    condition,
    counter,
    lanes,
    power_of_two_from,
    power_of_two_within,
    unravel,
    value_of,
    var,
)
from primlib.cl.ops.reorder.transposition import Transposition, assumed
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts, with_varying_dims
from primlib.primitives.reorder import Reorder

CELL_BYTES = 4  # an element in local memory is one bank wide, whatever its type


class TransposeChoice(NamedTuple):
    """A tile to try. It is reshaped and shrunk to fit short runs."""

    elements: int
    along_x: int
    work_items: int


CHOICES = (
    TransposeChoice(elements=4096, along_x=64, work_items=256),
    TransposeChoice(elements=2048, along_x=64, work_items=128),
    TransposeChoice(elements=2048, along_x=32, work_items=256),
    TransposeChoice(elements=4096, along_x=128, work_items=256),
    TransposeChoice(elements=4096, along_x=32, work_items=256),
    TransposeChoice(elements=8192, along_x=64, work_items=256),
    TransposeChoice(elements=1024, along_x=32, work_items=64),
)


class TileMove(NamedTuple):
    """One vector that a work-item moves between global memory and the tile."""

    coordinates: list[Index]
    bounds: list[Bound]
    cells: list[Index]  # where its lanes lie in the tile


@dataclass(frozen=True)
class GpuTranspose:
    transposition: Transposition
    tile_x: int  # the tile's sides, in elements
    tile_y: int
    read_width: int
    write_width: int
    group: int

    @property
    def pitch(self) -> int:
        """The cells between the tile's rows. It is odd, so that a column is spread over all the banks, as a row is."""
        return self.tile_x | 1

    @property
    def cells(self) -> int:
        return self.pitch * self.tile_y

    @property
    def cell_type(self) -> str:
        return "float" if self.transposition.src.desc.dtype == "f32" else "int"

    @property
    def tiles_across(self) -> Index | int:
        return ceil_div(self.transposition.x_length, self.tile_x)

    @property
    def tiles_down(self) -> Index | int:
        return ceil_div(self.transposition.y_length, self.tile_y)

    def reads(self) -> list[TileMove]:
        places = self._places(self.read_width, length=self.tile_x, lines=self.tile_y)
        return [self._move(along, line, self.read_width) for along, line in places]

    def writes(self) -> list[TileMove]:
        places = self._places(self.write_width, length=self.tile_y, lines=self.tile_x)
        moves = [self._move(line, along, self.write_width) for along, line in places]
        return [move for move in moves if condition(move.bounds) != "false"]

    def _places(self, width: int, length: int, lines: int) -> Iterator[tuple[Index, Index]]:
        """For each vector of the work-item `own`, where its lanes lie along a line of the tile, and that line's number.

        A warp takes a strip of BANKS elements from each of a stack of `width` lines. Lane for lane, its vectors then
        lie in different banks.
        """
        strip = min(BANKS, length)
        stack = min(width, lines)
        sizes = [lines // stack, length // strip, stack, strip // width]
        own = unravel(var("own", self.group), sizes)
        for first in range(0, length * lines // width, self.group):
            # This is the vector number `first + own`. No digit carries, because every size is a power of two.
            digits = [a + b for a, b in zip(own, unravel(Index(first), sizes))]
            which_stack, which_strip, line_in_stack, vector_in_strip = digits
            yield which_strip * strip + vector_in_strip * width + lanes(width), which_stack * stack + line_in_stack

    def _move(self, x_in_tile: Index, y_in_tile: Index, width: int) -> TileMove:
        transposition = self.transposition
        x = counter("across", self.tiles_across) * self.tile_x + x_in_tile
        y = counter("down", self.tiles_down) * self.tile_y + y_in_tile
        coordinates = transposition.coordinates(x, y)
        # A width divides its run's length, so the first lane is inside the run only if all are.
        bounds = [Bound(x.at(0), transposition.x_length), Bound(y.at(0), transposition.y_length)]
        cell = y_in_tile * self.pitch + x_in_tile
        cells = [cell.at(lane) for lane in range(width)]
        return TileMove(coordinates, bounds + transposition.outside_padding(coordinates), cells)


@implementation("cl:reorder:transpose_gpu")
def transpose_gpu(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    descs = with_varying_dims(op, attr, resolve_layouts(op, attr))
    transposition = Transposition.of(descs, attr)
    labels = set()
    for choice in CHOICES:
        plan = _fitted(choice, transposition, device)
        label = f"{plan.tile_x}x{plan.tile_y}/{plan.group}"
        if label in labels or CELL_BYTES * plan.cells > device.local_memory:
            continue
        labels.add(label)
        tiles = value_of(transposition.matrices) * value_of(plan.tiles_across) * value_of(plan.tiles_down)
        template = "ops/reorder/transpose_gpu.cl.mako"
        launch = Launch(template, plan, transposition.tensors, (tiles,), (plan.group,), transposition.arguments)
        if transposition.source_key:
            tile = plan.tile_x, plan.tile_y, plan.read_width, plan.write_width
            launch = replace(launch, source_key=(transposition.source_key, tile))
        yield Plan(descs, (launch,), label)
    require(labels, f"the device has {device.local_memory} bytes of local memory; needs room for a tile")


def _fitted(choice: TransposeChoice, transposition: Transposition, device: Device) -> GpuTranspose:
    """The choice with no side much longer than its run. Where one side shrinks, the other grows."""
    longest_x = power_of_two_from(assumed(transposition.x_length))
    longest_y = power_of_two_from(assumed(transposition.y_length))
    tile_y = min(longest_y, choice.elements // min(longest_x, choice.along_x))
    tile_x = min(longest_x, choice.elements // tile_y)

    read_width = _width(transposition.src, transposition.x_length)
    write_width = _width(transposition.dst, transposition.y_length)
    largest_group = power_of_two_within(device.max_group)
    group = min(choice.work_items, largest_group, tile_x * tile_y // max(read_width, write_width))
    return GpuTranspose(transposition, tile_x, tile_y, read_width, write_width, group)


def _width(tensor: Tensor, length: Index | int) -> int:
    """The widest vector that divides a run."""
    return math.gcd(VECTOR_BYTES // DTYPES[tensor.desc.dtype].size, common_factor(length))
