"""Grouped matmul on a GPU. A work-group computes one tile of one group, from slabs of both factors in local memory.

G groups of M rows in all have at most M / (the rows of a tile) + G rows of tiles. The grid has that many, and the
work-groups that are left over do nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.cores.contraction import Operand, pitch
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.grouped_matmul.product import GroupedProduct
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, resolve_layouts
from primlib.primitives.grouped_matmul import GroupedMatmul

FEW_ROWS = 16  # in the average group; up to here a tile is only so high


@dataclass(frozen=True)
class GroupedTiles:
    """The decisions for tiled_gpu.cl.mako. The work-items form `down` rows of `across`."""

    product: GroupedProduct
    rows: int  # of a tile
    columns: int = 64
    depth: int = 16  # of a slab
    down: int = 8
    across: int = 16

    @property
    def work_items(self) -> int:
        return self.down * self.across

    @property
    def column_tiles(self) -> int:
        return ceil_div(self.product.columns, self.columns)

    def runs_along_k(self, factor: Operand) -> bool:
        """Whether neighbouring work-items should load neighbours along K."""
        return pitch(factor.offset, "k", self.depth) <= 1


@implementation("cl:grouped_matmul:tiled_gpu", takes=("int4", "fp4"))
def tiled_gpu(op: GroupedMatmul, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_elements(op)
    descs = resolve_layouts(op, attr)
    product = GroupedProduct.of(op, attr, descs)
    product.require_sums_in_32_bits()
    m = op.src.dims[0]
    average_rows = m / op.groups if op.divides_rows else m
    for rows in (FEW_ROWS, 64) if average_rows <= FEW_ROWS else (64, FEW_ROWS):
        tiles = GroupedTiles(product, rows)
        most = device.max_group
        require(most >= tiles.work_items, f"a work-group has at most {most} work-items; needs {tiles.work_items}")
        row_tiles = min(m, m // rows + op.groups) if op.divides_rows else ceil_div(m, rows) * op.groups
        launch = product.launch("tiled_gpu", tiles, row_tiles * tiles.column_tiles, tiles.work_items)
        yield Plan(descs, (launch,), f"{rows}x{tiles.columns}")
