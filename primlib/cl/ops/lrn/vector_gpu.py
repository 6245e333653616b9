"""LRN on a GPU, through the stencil core."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from primlib.attr import Attr
from primlib.cl.cores.stencil.gpu import gpu_plans, require_gpu_stencil
from primlib.cl.cores.stencil.gpu_tiles import TileShape, fitting_tiles, window_shapes
from primlib.cl.cores.stencil.stencil import Stencil
from primlib.cl.cores.stencil.tile import StencilTile
from primlib.cl.cores.threads.walk import VECTOR_BYTES, inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.lrn.rules import lrn_stencil, window_taps
from primlib.cl.plan import Plan
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.lrn import Lrn


@implementation("cl:lrn:vector_gpu")
def lrn_gpu(op: Lrn, attr: Attr, device: Device) -> Iterator[Plan]:
    require_gpu_stencil(op, device)
    descs = resolve_layouts(op, attr)
    stencil = lrn_stencil(op, descs)
    output = stencil.output
    shapes = _channel_shapes(output, descs) if op.algorithm == "across_channels" else window_shapes(output)
    tiles = fitting_tiles(output, shapes, window_taps(op), partial(_live_values, op, stencil), device)
    yield from gpu_plans(stencil, tiles, descs, device)


def _live_values(op: Lrn, stencil: Stencil, tile: StencilTile) -> int:
    """Each element under the tile's windows has its inputs, and the term that those windows sum."""
    extents = list(tile.extents)
    for dim in op.window_dims:
        extents[dim] += sum(op.window)
    return (len(stencil.inputs) + 1) * math.prod(extents) + len(stencil.epilogues) * tile.size


def _channel_shapes(output: MemoryDesc, descs: Descs) -> list[TileShape]:
    """The shapes for a window across the channels. A vector has the lanes that fill one access to the widest type."""
    vector_lanes = VECTOR_BYTES // max(DTYPES[desc.dtype].size for desc in descs.values())
    full = vector_lanes * DTYPES[output.dtype].size
    if inner_dim(output) == 1:
        return [
            TileShape(full, columns=2),
            TileShape(full),
            TileShape(full, channels=2),
            TileShape(full, columns=4),
            TileShape(full, channels=2, columns=2),
            TileShape(full, channels=4),
        ]
    return [
        TileShape(full, channels=16),
        TileShape(full, channels=8),
        TileShape(full, channels=32),
        TileShape(full, channels=4),
        TileShape(full, channels=8, columns=2),
        TileShape(full // 2, channels=16),
    ]
