"""The tiles that are worth trying on a GPU, best first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from primlib.cl.cores.stencil.tile import StencilTile
from primlib.cl.cores.threads.walk import VECTOR_BYTES, inner_dim
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.planning.require import require
from primlib.primitives.window import Axis

MAX_TERMS = 1100  # a tile with more terms than this takes too long to compile
ENOUGH_LANES = 4  # vectors that are shorter than this cost more in loads than a larger tile saves

LiveValues = Callable[[StencilTile], int]  # how many inputs and results a work-item holds at once


class TileShape(NamedTuple):
    """A tile to aim for. It counts vectors along the output's innermost dim, and elements along the others."""

    vector_bytes: int
    channels: int = 1
    rows: int = 1
    columns: int = 1

    def counts(self, ndim: int) -> list[int]:
        """The count along each dim of a tensor of this rank."""
        spatial = [1, self.rows, self.columns]
        return [1, self.channels, *spatial[5 - ndim :]]


def window_shapes(desc: MemoryDesc, windows_overlap: bool = True) -> list[TileShape]:
    """The shapes for a window over the spatial dims. A large tile saves loads only where windows overlap."""
    full = VECTOR_BYTES
    half = VECTOR_BYTES // 2
    if inner_dim(desc) == 1:  # neighbouring work-items take neighbouring channels
        smallest = TileShape(full)
        larger = [
            TileShape(full, rows=2, columns=2),
            TileShape(full, columns=4),
            TileShape(full, columns=2),
            TileShape(full, rows=4, columns=2),
            TileShape(half, rows=4, columns=2),
            TileShape(half, rows=4, columns=4),
        ]
    else:  # they lie along a row, so a tile grows downwards, and further if the row's length makes its vectors short
        has_full_vectors = desc.dims[-1] * DTYPES[desc.dtype].size % full == 0
        rows = 4 if has_full_vectors else 8
        smallest = TileShape(full, rows=rows // 4)
        larger = [
            TileShape(full, rows=rows),
            TileShape(full, rows=rows // 2),
            TileShape(full, rows=rows * 2),
            TileShape(half, rows=4),
            TileShape(half, rows=8),
            TileShape(full, channels=4, rows=rows // 4),
        ]
    return [*larger, smallest] if windows_overlap else [smallest, *larger]


def row_shapes(desc: MemoryDesc) -> list[TileShape]:
    """The shapes for a window that is taken a row at a time. Only neighbours along a row then share inputs."""
    if inner_dim(desc) == 1:
        return [TileShape(VECTOR_BYTES, columns=columns) for columns in (8, 4, 2)]
    return [TileShape(VECTOR_BYTES, rows=rows) for rows in (4, 2, 1)]


def fitting_tiles(
    desc: MemoryDesc,
    shapes: Sequence[TileShape],
    taps: int,
    live_values: LiveValues,
    device: Device,
    periods: Sequence[int] = (),
) -> list[StencilTile]:
    """The distinct tiles for these shapes, best first. If all are too long to compile, the smallest of all.

    A shape that would spill comes last, and is also offered with shorter vectors. Each output has `taps` terms, and a
    tile spans whole `periods` along the spatial dims.
    """
    periods = periods or [1] * (desc.ndim - 2)
    tiles = []
    for shape in shapes:
        tile = _fitted(desc, shape, periods)
        while tile.width > 1 and live_values(tile) > device.values_that_fit:
            shape = shape._replace(vector_bytes=shape.vector_bytes // 2)
            tile = _fitted(desc, shape, periods)
        tiles.append(tile)
    tiles += [_fitted(desc, shape, periods) for shape in shapes]
    small_enough = [tile for tile in dict.fromkeys(tiles) if tile.size * taps <= MAX_TERMS]
    if small_enough:
        return sorted(small_enough, key=lambda tile: tile_rank(tile, live_values(tile), device))
    smallest = _fitted(desc, TileShape(vector_bytes=1), periods)
    terms = smallest.size * taps
    require(terms <= MAX_TERMS, f"a work-item would unroll {terms} terms; needs at most {MAX_TERMS}")
    return [smallest]


def tile_rank(tile: StencilTile, live_values: int, device: Device) -> tuple[int, int]:
    """A key that sorts the tiles that do not spill first, and among those the ones whose vectors are long enough."""
    return max(live_values, device.values_that_fit), -min(tile.width, ENOUGH_LANES)


def inputs_under(tile: StencilTile, axes: Sequence[Axis]) -> int:
    """How many inputs the windows of a tile of outputs hold."""
    _, channels, *extents = tile.extents
    spans = (min((size - 1) * axis.stride + axis.extent, size * axis.kernel) for size, axis in zip(extents, axes))
    return channels * math.prod(spans)


def outputs_over(tile: StencilTile, axes: Sequence[Axis]) -> int:
    """How many outputs have a window that holds one of a tile of inputs."""
    _, channels, *extents = tile.extents
    spans = (
        min(ceil_div(size + axis.extent - 1, axis.stride), size * axis.kernel, axis.output)
        for size, axis in zip(extents, axes)
    )
    return channels * math.prod(spans)


def _fitted(desc: MemoryDesc, shape: TileShape, periods: Sequence[int]) -> StencilTile:
    """The tile near `shape` that wastes least at the edges: the same number of tiles, but as even as they can be."""
    vector_dim = inner_dim(desc)
    widest = max(1, shape.vector_bytes // DTYPES[desc.dtype].size)
    width = 1 if vector_dim == 0 else math.gcd(widest, desc.dims[vector_dim])
    extents = []
    for dim, (size, count, period) in enumerate(zip(desc.dims, shape.counts(desc.ndim), (1, 1, *periods))):
        vector = width if dim == vector_dim else 1
        tiles = ceil_div(size, count * vector)
        even_extent = ceil_div(size, tiles)
        unit = math.lcm(period, vector)
        extents.append(ceil_div(even_extent, unit) * unit)
    return StencilTile(desc, tuple(extents), width)
