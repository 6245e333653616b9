"""How Winograd's CPU kernels go through the tiles of an image, with vectors over its channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from primlib.cl.cores.gemm_cpu.blocking import LINE
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.index import Bound, Index, ceil_div, var
from primlib.cl.ops.conv.winograd.tiling import Tiling, plane_size
from primlib.cl.plan import Tensor


@dataclass(frozen=True)
class TiledImage:
    """An image that a kernel reads or writes a tile at a time.

    A *sweep* goes through all tiles of a block, for as many vectors of channels as keep to the order of memory.
    """

    tiling: Tiling
    tensor: Tensor
    lanes: int
    is_planar: bool  # whether a row's pixels lie side by side, so that vectors of channels come from transposes
    channels: int
    vectors: int  # of all channels
    sweep: int  # the vectors in one sweep

    @staticmethod
    def of(tiling: Tiling, tensor: Tensor, lanes: int) -> TiledImage:
        desc = tensor.desc
        is_planar = desc.ndim == 4 and inner_dim(desc) == 3 and desc.offset([0, 0, 0, 1]) == 1 and not desc.is_blocked
        channels = tiling.channels if tensor.name == tiling.image else desc.dims[1]
        vectors = ceil_div(channels, lanes)
        if inner_dim(desc) == 1 and not desc.is_blocked:
            sweep = vectors
        elif tensor.writes:
            sweep = 1
        else:
            sweep = max(1, LINE // lanes)  # so that the transformed tiles are written in whole cache lines
        return TiledImage(tiling, tensor, lanes, is_planar, channels, vectors, sweep)

    @property
    def size(self) -> list[Index | int]:
        return plane_size(self.tensor)

    def coordinates(self, image: Index, channel: Index, row: Index, column: Index) -> list[Index]:
        """The element's coordinates in the tensor. Those in a volume have a depth too."""
        depth = self.tiling.depth
        if depth is None:
            return [image, channel, row, column]
        member, output = image // depth.output, image % depth.output
        if self.tensor.writes:
            return [member, channel, output, row, column]
        channels = self.tensor.desc.dims[1]
        return [member, channel % channels, depth.source(output, channel // channels), row, column]

    @property
    def depth_bounds(self) -> list[Bound]:
        """What keeps the current `image` and `vector` of a volume out of the padding of its depth."""
        depth = self.tiling.depth
        if depth is None:
            return []
        position = self.coordinates(var("image"), var("vector") * self.lanes, Index(), Index())[2]
        return [Bound(position, depth.input)]

    def prefetch_offsets(self) -> list[Index]:
        """What to prefetch of row `i` of the tile at next_image, next_top and next_left, for `next_vector`."""
        width = self.tiling.sizes[1]
        if self.is_planar:
            places = [(channel, width) for channel in range(self.lanes)]
        else:
            places = [(0, pixel) for pixel in range(width)]
        first_channel = var("next_vector") * self.lanes
        row = var("next_top") + var("i")
        return [
            self.tensor.at(self.coordinates(var("next_image"), first_channel + channel, row, var("next_left") + pixel))
            for channel, pixel in places
        ]


@dataclass(frozen=True)
class InputTransform:
    """The transform of an image's tiles into a thread's part of the scratch tensor `name`.

    That is indexed by span of channels, position, tile, and channel within the span.
    """

    name: str
    image: TiledImage
    matrices: Sequence[np.ndarray]  # down and across
    before: tuple[int, ...]  # how far a tile starts above and to the left of its first output
    span: int  # channels

    @property
    def line(self) -> int:
        """The pixels in one row of a tile."""
        pixels: int = self.matrices[1].shape[1]
        return pixels

    @property
    def loaded(self) -> int:
        """The pixels of a row that are loaded, which are fewer if the image is narrower than a tile."""
        return min(self.line, self.image.tensor.desc.dims[-1])


def pixel_runs(count: int) -> list[tuple[int, int]]:
    """The start and width of the vectors that store `count` pixels of a plane, of which there are 1 to 4."""
    return [(0, 2), (2, 1)] if count == 3 else [(0, count)]
