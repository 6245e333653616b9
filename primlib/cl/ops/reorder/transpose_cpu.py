"""Plans transposing reorders on a CPU: tiles turn in registers and leave as whole cache lines.

A tile is 4 elements along x, the run of src, by 16 along y, the run of dst. So it is read as 16 vectors of 4, and
written as 4 vectors of 16, which are a cache line each in f32. A thread's loops are:

    for row in its share:               # a block of neighbouring tiles along x, in one matrix
        for step in its share:          # 16 further along y each time
            for tile in the block:
                load, shuffle, store

The tiles at the end of a fixed length have their own code. Those at the end of a varying length go element by element.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.swizzle import interleaved
from primlib.cl.cores.threads.threads import LINE_BYTES, exceeds_cache, launch_threads, streaming, stretches
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, common_factor, lanes, power_of_two_from, value_of, var
from primlib.cl.ops.reorder.transposition import Transposition, assumed, fixed_stride
from primlib.cl.plan import Plan
from primlib.dtypes import DTYPES
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts, with_varying_dims
from primlib.primitives.reorder import Reorder

QUAD = 4  # a tile's length along x: shuffles are cheap within 4 floats, and loads do the rest of the turn
HEIGHT = 16  # a tile's length along y
SHORT_BLOCK = 64  # the two choices for the elements along x that a thread crosses before it steps along y
LONG_BLOCK = 1024
PAGE = 4096  # bytes; lines this far apart compete for one set of the first-level cache

Picks = list[tuple[str, int]]  # a vector's name and lane, for each lane of a shuffle's result


class TileVector(NamedTuple):
    """Where one vector of a tile is read or written."""

    coordinates: list[Index]
    bounds: list[Bound]


class TransposeTile(NamedTuple):
    """The code for the tiles where `test` holds: `length` by `height` elements from `x` and `y` on.

    The vector `in<i>` holds the tile's rows i, i + 4, i + 8... end to end. Two rounds of shuffles turn each square of 4
    by 4 lanes, which leaves column i in `out<i>`.
    """

    test: str
    x: Index
    y: Index
    length: int
    height: int

    @property
    def width(self) -> int:
        """The lanes of a vector along y: the height, rounded up to a power of two."""
        return max(QUAD, power_of_two_from(self.height))

    @property
    def first_round(self) -> dict[str, Picks]:
        """Pairs of rows, interleaved. `lower` has the columns 0 and 1, and `upper` has 2 and 3."""
        halves = {"lower": 0, "upper": 2} if self.length > 2 else {"lower": 0}
        shuffles = {}
        for name, column in halves.items():
            starts = range(column, self.width, QUAD)
            shuffles[f"{name}0"] = interleaved(("in0", "in1"), starts, 1)
            shuffles[f"{name}1"] = interleaved(("in2", "in3"), starts, 1)
        return shuffles

    def second_round(self, column: int) -> Picks:
        """One column, from the vectors of the first round."""
        pair = ("lower0", "lower1") if column < 2 else ("upper0", "upper1")
        return interleaved(pair, range(column % 2 * 2, self.width, QUAD), 2)


@dataclass(frozen=True)
class CpuTranspose:
    transposition: Transposition
    block: int  # the number of tiles along x in a row of the threads' items

    @property
    def tiles_across(self) -> Index | int:
        return ceil_div(self.transposition.x_length, QUAD)

    @property
    def blocks(self) -> Index | int:
        return ceil_div(self.tiles_across, self.block)

    @property
    def steps(self) -> Index | int:
        return ceil_div(self.transposition.y_length, HEIGHT)

    @property
    def block_length(self) -> int:
        """The elements along x in a block."""
        return min(self.block, assumed(self.tiles_across)) * QUAD

    @property
    def tiles_per_line(self) -> int:
        """The number of tiles along x that read the same cache lines."""
        return LINE_BYTES // (QUAD * DTYPES[self.transposition.src.desc.dtype].size)

    @property
    def ragged_test(self) -> str:
        """The C test that a varying length ends inside the current tile. It is empty if none can."""
        tests = []
        axes = ("tile", self.transposition.x_length, QUAD), ("step", self.transposition.y_length, HEIGHT)
        for counter, length, unit in axes:
            if isinstance(length, Index) and common_factor(length) % unit:
                tests.append(f"{counter} == {length // unit}")
        return " || ".join(tests)

    @property
    def element(self) -> TileVector:
        """The single element at the C variables `x` and `y`."""
        return self._vector(var("x"), var("y"), [], checks_padding=True)

    def tiles(self) -> Iterator[TransposeTile]:
        for down in stretches("step", self.transposition.y_length, HEIGHT):
            for across in stretches("tile", self.transposition.x_length, QUAD):
                yield TransposeTile(f"{down.test} && {across.test}", across.start, down.start, across.size, down.size)

    def rows(self, tile: TransposeTile, checks_padding: bool) -> list[TileVector]:
        """The tile's vectors along x. The last is repeated, so that there is one for each lane of a column."""
        inside = [Bound(lanes(QUAD), tile.length)]
        rows = [self._vector(tile.x + lanes(QUAD), tile.y + row, inside, checks_padding) for row in range(tile.height)]
        return rows + [rows[-1]] * (tile.width - tile.height)

    def columns(self, tile: TransposeTile, checks_padding: bool) -> list[TileVector]:
        """The tile's vectors along y."""
        inside = [Bound(lanes(tile.width), tile.height)]
        y = tile.y + lanes(tile.width)
        checks_padding = checks_padding and not self.transposition.dst.fills_padding  # the rows have zeros there
        return [self._vector(tile.x + column, y, inside, checks_padding) for column in range(tile.length)]

    def has_no_padding(self, tile: TransposeTile) -> list[Bound]:
        """The bounds that hold if no part of the tile lies in a layout's padding."""
        if not self.transposition.padded_extents:
            return []
        bounds: list[Bound] = []
        for row in range(tile.height):
            coordinates = self.transposition.coordinates(tile.x + lanes(QUAD), tile.y + row)
            for bound in self.transposition.outside_padding(coordinates):
                bounds += [bound.at(lane) for lane in range(tile.length)]
        return bounds

    def has_elements(self, tile: TransposeTile) -> list[Bound]:
        """The bounds that fail for a tile that lies wholly in a layout's padding, and so has nothing to write."""
        if self.transposition.dst.fills_padding:
            return []
        transposition = self.transposition
        # An inner loop of a run can start again inside a tile. Along its dim, elements may then follow the padding.
        restarting = {loop.dim for run in (transposition.src_run, transposition.dst_run) for loop in run[1:]}
        corner = transposition.coordinates(tile.x, tile.y)
        extents = transposition.padded_extents
        return [Bound(corner[dim], extent) for dim, extent in extents.items() if dim not in restarting]

    def src_lines_to_prefetch(self, tile: TransposeTile) -> list[Index]:
        """The offsets of the lines of src that are needed soon: further along a long block, or at the next step."""
        if _rows_share_a_cache_set(self.transposition):
            return []
        if self.block_length > 2 * SHORT_BLOCK:
            x, y = tile.x + SHORT_BLOCK, tile.y
        else:
            x, y = tile.x, tile.y + HEIGHT
        offsets = [self.transposition.src.at(self.transposition.coordinates(x, y + row)) for row in range(tile.height)]
        line = self.tiles_per_line * QUAD
        return list(dict.fromkeys(offset - offset.constant % line for offset in offsets))

    def dst_lines_to_prefetch(self, tile: TransposeTile) -> list[Index]:
        """The offsets of the next step's stores, if the runs of dst are long and go through the cache."""
        dst = self.transposition.dst
        if dst.streams or self.block_length > SHORT_BLOCK or assumed(self.steps) * HEIGHT <= SHORT_BLOCK:
            return []
        y = tile.y + HEIGHT
        return [dst.at(self.transposition.coordinates(tile.x + column, y)) for column in range(tile.length)]

    def _vector(self, x: Index, y: Index, bounds: list[Bound], checks_padding: bool) -> TileVector:
        coordinates = self.transposition.coordinates(x, y)
        if checks_padding:
            bounds = bounds + self.transposition.outside_padding(coordinates)
        return TileVector(coordinates, bounds)


@implementation("cl:reorder:transpose_cpu", takes=("f64",))
def transpose_cpu(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    descs = with_varying_dims(op, attr, resolve_layouts(op, attr))
    transposition = Transposition.of(descs, attr)

    if _can_fill_padding(transposition):
        output = replace(transposition.dst, fills_padding=True)
        transposition = replace(transposition, epilogue=replace(transposition.epilogue, output=output))

    # Stores that are scattered over many lines suffer from a full cache sooner than a few streams do.
    is_scattered = min(assumed(transposition.x_length), assumed(transposition.y_length)) > HEIGHT
    is_large = exceeds_cache(transposition.tensors, device, share=0.5 if is_scattered else 1)
    if is_large and _stores_whole_lines(transposition):
        transposition = replace(transposition, epilogue=streaming(transposition.epilogue))

    if ceil_div(assumed(transposition.x_length), QUAD) * QUAD <= SHORT_BLOCK:
        block_lengths = [SHORT_BLOCK]
    elif is_large or _rows_share_a_cache_set(transposition):
        block_lengths = [LONG_BLOCK, SHORT_BLOCK]
    else:
        block_lengths = [SHORT_BLOCK, LONG_BLOCK]

    for block_length in block_lengths:
        plan = CpuTranspose(transposition, _even_block(assumed(transposition.x_length), block_length))
        items = value_of(transposition.matrices) * value_of(plan.blocks) * value_of(plan.steps)
        template = "ops/reorder/transpose_cpu.cl.mako"
        launches = launch_threads(template, plan, transposition.tensors, items, device, transposition.arguments)
        if transposition.source_key:
            *others, kernel = launches
            launches = (*others, replace(kernel, source_key=(transposition.source_key, plan.block)))
        yield Plan(descs, launches, f"{plan.block * QUAD}x{HEIGHT}")


def _can_fill_padding(transposition: Transposition) -> bool:
    """Whether the tiles of a plain copy cover dst's padding, and no more."""
    src, dst = transposition.src.desc, transposition.dst.desc
    is_padded_block = len(dst.blocks) == 1 and list(transposition.padded_extents) == [dst.blocks[0][0]]
    if not transposition.is_copy or not is_padded_block or src.is_blocked or dst.varying or src.varying:
        return False
    # A kernel that fills padding stores every lane. A last tile that is lower than its vectors would write past dst.
    last_height = assumed(transposition.y_length) % HEIGHT
    return last_height in (0, QUAD, 2 * QUAD)


def _even_block(x_length: int, block_length: int) -> int:
    """The tiles in a block of at most `block_length` elements, such that all blocks are about equal."""
    tiles = ceil_div(x_length, QUAD)
    blocks = ceil_div(tiles, block_length // QUAD)
    return ceil_div(ceil_div(tiles, blocks), QUAD) * QUAD


def _stores_whole_lines(transposition: Transposition) -> bool:
    """Whether each store fills a cache line, or two that follow each other do."""
    length = transposition.y_length
    column_bytes = HEIGHT * DTYPES[transposition.dst.desc.dtype].size
    return length == HEIGHT // 2 or (common_factor(length) % HEIGHT == 0 and column_bytes >= LINE_BYTES)


def _rows_share_a_cache_set(transposition: Transposition) -> bool:
    """Whether the rows of a tile compete for one set of the cache, where a prefetch would evict the lines in use."""
    src = transposition.src
    stride = fixed_stride(src, transposition.dst_run[-1])
    return stride is not None and stride * DTYPES[src.desc.dtype].size % PAGE == 0
