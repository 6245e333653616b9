"""The sizes of a product's loops, from the registers outwards."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.printer import vector

LINE = 16  # floats in a cache line
MAX_TILE_ROWS = 10  # each takes a general register for its pointer
FEW_ROWS = 128  # from here on the tile is the same for any number of rows
# OpenCL reports only the last cache level. These sizes, in floats, suit a second level of 512 KB or more.
RIGHT_BLOCK = 36 * 1024  # of the right factor, which every tile of a work-item reads
PARTIAL_SUMS = 48 * 1024  # that a work-item keeps between chunks of the depth
BLOCK_COLUMNS = 128  # the fewest worth fetching a tile's rows for


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` accumulators. The columns that it spans are one panel."""

    rows: int
    vectors: int
    lanes: int

    @staticmethod
    def of(device: Device, rows: int, columns: int) -> Tile:
        """The width depends on the columns alone, so that packed weights serve any number of rows."""
        lanes = min(device.lanes, 1 << (columns - 1).bit_length())
        needed, most = ceil_div(columns, lanes), device.vector_registers // 8
        vectors = ceil_div(needed, ceil_div(needed, most))
        # One register holds the broadcast element, and one for each vector holds the right factor.
        tallest = min(MAX_TILE_ROWS, (device.vector_registers - 1 - vectors) // vectors)
        if rows >= FEW_ROWS:
            return Tile(tallest, vectors, lanes)
        # A tile is computed whole, and costs about a third of a row besides. Under 4 rows, latency limits it.
        height = min(range(1, tallest + 1), key=lambda height: ceil_div(rows, height) * (max(height, 4) + 0.3))
        return Tile(height, vectors, lanes)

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
class Block:
    """What a work-item holds in cache: `panels` of the right factor, over a chunk of the depth.

    A chunk is `segments` whole segments, or `terms` of a single one.
    """

    segments: int
    terms: int
    panels: int
    tiles: int  # the most down the rows whose partial sums fit; 0 if the depth is one chunk, which needs none

    @staticmethod
    def of(tile: Tile, columns: int, segments: int, terms: int) -> Block:
        panels = ceil_div(columns, tile.width)
        depth = RIGHT_BLOCK // (min(panels, ceil_div(BLOCK_COLUMNS, tile.width)) * tile.width)
        chunk_terms = min(terms, ceil_div(_even_part(terms, depth), LINE) * LINE)
        chunk_segments = _even_part(segments, max(1, depth // terms))
        panels = _even_part(panels, max(1, RIGHT_BLOCK // (chunk_segments * chunk_terms * tile.width)))
        is_whole = (chunk_segments, chunk_terms) == (segments, terms)
        tiles = 0 if is_whole else max(1, PARTIAL_SUMS // (panels * tile.width * tile.rows))
        return Block(chunk_segments, chunk_terms, panels, tiles)

    @property
    def depth(self) -> int:
        return self.segments * self.terms

    @property
    def pitch(self) -> int:
        """The depth in whole cache lines."""
        return ceil_div(self.depth, LINE) * LINE


def share_out(device: Device, tile: Tile, block: Block, batches: int, rows: int, columns: int) -> tuple[int, int, int]:
    """The work-items across the columns, the rows and the batches that finish soonest."""
    tiles, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.width)
    across, down = ceil_div(panels, block.panels), ceil_div(tiles, block.tiles or tiles)

    def time(grid: tuple[int, int, int]) -> float:
        # Fetching the right factor costs about as much as two more tiles, and the left as half a panel.
        each = (ceil_div(panels, grid[0]) + 0.5) * (ceil_div(tiles, grid[1]) + 2)
        return ceil_div(grid[0] * grid[1] * batches, device.compute_units) * each

    units = device.compute_units
    grids = (
        (x, y, batches)
        for x in range(across, min(panels, across + units) + 1)
        for y in range(down, min(tiles, down + ceil_div(units, x - across + 1)) + 1)
    )
    return min(grids, key=time)


def _even_part(size: int, limit: int) -> int:
    """The size of the fewest equal parts that stay within `limit`."""
    return ceil_div(size, ceil_div(size, limit))
