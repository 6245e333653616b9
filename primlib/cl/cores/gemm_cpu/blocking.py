"""The sizes of a product's loops, from the registers outwards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from primlib.cl.codegen.printer import vector
from primlib.cl.device import Device
from primlib.cl.index import ceil_div

LINE = 16  # floats in a cache line
SQUARE = 8  # the side of the pieces in which a matrix is copied or transposed
MAX_TILE_ROWS = 10  # each takes a general register for its pointer
FEW_ROWS = 128  # from here on the tile is the same for any number of rows
FETCHING_ROWS = 256  # with fewer, the tile itself prefetches the right factor
# OpenCL reports only the last cache level. These sizes, in floats, suit a second level of 512 KB or more.
RIGHT_BLOCK = 36 * 1024  # of the right factor, which every tile of a work-item reads
PARTIAL_SUMS = 48 * 1024  # that a work-item keeps between chunks of the depth
BLOCK_COLUMNS = 128  # the fewest worth fetching a tile's rows for
MAX_DEPTH = 1024  # of a chunk, so that a tile's rows stay in the first level
LAUNCH = 4000  # the time of one more launch, in steps of a tile


@dataclass(frozen=True)
class MicroTile:
    """`rows` by `vectors` accumulators. The columns that it spans are one panel."""

    rows: int
    vectors: int
    lanes: int

    @staticmethod
    def of(device: Device, rows: int, columns: int, spare: int = 0, repeats: bool = False, most: int = 0) -> MicroTile:
        """The width depends on the columns alone, so that packed weights serve any number of rows.

        A step needs `spare` registers of its own. With `repeats`, the tile also serves any multiple of `rows`.
        `most` replaces the usual limit on its vectors.
        """
        lanes = min(device.lanes, 1 << (columns - 1).bit_length())
        needed, most = ceil_div(columns, lanes), most or device.vector_registers // 8
        vectors = ceil_div(needed, ceil_div(needed, most))
        # One register holds the broadcast element, and one for each vector holds the right factor.
        tallest = min(MAX_TILE_ROWS, (device.vector_registers - 1 - spare - vectors) // vectors)
        if rows >= FEW_ROWS:
            return MicroTile(tallest, vectors, lanes)
        # A tile is computed whole, and costs about a third of a row besides. Under 9 sums, latency limits it.
        heights = range(max(1, tallest - 1) if repeats else 1, tallest + 1)
        height = min(heights, key=lambda height: ceil_div(rows, height) * (max(height * vectors, 9) + 0.3 * vectors))
        return MicroTile(height, vectors, lanes)

    def within(self, line: int, device: Device) -> MicroTile:
        """With one vector, a tile whose rows divide a `line` of pixels, if there is one. It needs one pointer."""
        heights = [height for height in range(7, min(16, device.vector_registers - 4) + 1) if line % height == 0]
        return MicroTile(max(heights), 1, self.lanes) if heights and self.vectors == 1 else self

    @property
    def type(self) -> str:
        return vector("float", self.lanes)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def size(self) -> int:
        return self.rows * self.vectors


@dataclass(frozen=True)
class CacheBlock:
    """What a work-item holds in cache: `panels` of the right factor, over a chunk of at most `depth` terms.

    The terms are a nest of loops. A chunk is some steps of the one at `level`, each with all the loops inside it.
    """

    depth: int
    level: int
    unit: int  # the terms in one such step
    period: int  # the terms in that whole loop, which no chunk leaves; 0 for the outermost
    panels: int
    tiles: int  # the most down the rows whose partial sums fit; 0 if the depth is one chunk, which needs none

    @staticmethod
    def of(
        tile: MicroTile, columns: int, nest: Sequence[int], limit: int, room: int, is_open: bool = False
    ) -> CacheBlock:
        """At most `limit` terms by `room` elements of the right factor. With `is_open`, the last loop has any size."""
        level = max(level for level in range(len(nest)) if math.prod(nest[:level]) <= limit)
        unit, is_outermost = math.prod(nest[:level]), level == len(nest) - 1
        if is_open and is_outermost:
            steps = limit // unit
        else:
            steps = even_part(nest[level], limit // unit)
            steps = min(nest[level], ceil_div(steps, LINE) * LINE, limit) if unit == 1 else steps
        panels = even_part(ceil_div(columns, tile.width), max(1, room // (steps * unit * tile.width)))
        is_whole = steps * unit == math.prod(nest) and not is_open
        tiles = 0 if is_whole else max(1, PARTIAL_SUMS // (panels * tile.width * tile.rows))
        return CacheBlock(steps * unit, level, unit, 0 if is_outermost else unit * nest[level], panels, tiles)

    @property
    def granule(self) -> int:
        """Work-items that share a sum divide it at multiples of this."""
        return self.unit if self.unit > 1 else LINE


def share_out(
    device: Device, block: CacheBlock, batches: int, tiles: int, panels: int, depth: int, may_slice: bool
) -> tuple[int, int, int]:
    """The work-items across the columns, down the rows and along the depth that finish soonest."""
    units = device.compute_units
    across, down = ceil_div(panels, block.panels), ceil_div(tiles, block.tiles or tiles)

    def time(grid: tuple[int, int, int]) -> float:
        x, y, slices = grid
        # Fetching the right factor costs about as much as two more tiles, and the left as half a panel.
        each = (ceil_div(panels, x) + 0.5) * (ceil_div(tiles, y) + 2)
        terms = min(depth, ceil_div(ceil_div(depth, block.granule), slices) * block.granule) + LINE
        combining = LAUNCH + 16 * slices * batches * tiles * panels / units if slices > 1 else 0
        return ceil_div(x * y * slices * batches, units) * each * terms + combining

    most = min(units, ceil_div(depth, block.granule)) if may_slice else 1
    grids = (
        (x, y, slices)
        for slices in {ceil_div(most, parts) for parts in range(1, most + 1)}
        for x in range(across, min(panels, across + units // slices) + 1)
        for y in range(down, min(tiles, down + ceil_div(units, slices * (x - across + 1))) + 1)
    )
    return min(grids, key=time)


def even_part(size: int, limit: int) -> int:
    """The size of the fewest equal parts that stay within `limit`."""
    return ceil_div(size, ceil_div(size, limit))
