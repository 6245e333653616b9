"""Grouped matmul on the CPU's micro-kernel.

A thread owns a *block* of columns and a share of the rows, and goes through all the groups, so the threads have equal
work whatever the sizes are. A group mostly has few rows, and each weight is read from memory once:

    for each group, and each *chunk* of its rows:
        for each run of K:
            pack those rows of src, unless they are read in place
            for each panel of the block:
                pack the panel's weights for this run, unless they are read in place
                for each tile of rows: call the micro-kernel, which also prefetches a part of the next weights
        take the chunk's sums through the epilogue, and store them

Weights of layout "any" are stored as panels, and a block is one panel, so a thread reads them from end to end.
Row-major weights get wide blocks and short runs, which read whole stretches of a few rows. A chunk of very few rows
streams weights that are not panels, with neither packing nor the micro-kernel.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.cores.contraction import pitch
from primlib.cl.cores.gemm_cpu.blocking import MicroTile
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL, MicroKernel
from primlib.cl.cores.threads.threads import LINE_BYTES
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.grouped_matmul.product import GroupedProduct
from primlib.cl.plan import Plan
from primlib.dtypes import DTYPES
from primlib.planning.implementation import implementation
from primlib.planning.require import require_elements, resolve_layouts
from primlib.primitives.grouped_matmul import GroupedMatmul

HEIGHTS = (1, 2, 4, 6)  # of the micro-kernels; a group's last tile takes the lowest that holds its rows
CHUNK = 144  # rows
DEEP_RUN = 128  # steps along K; a panel's run then fits the first-level cache
SHALLOW_RUN = 64
STREAMED_ROWS = 4  # up to here, a chunk streams its weights
STREAMS = 8  # the rows or columns of the weights that it reads side by side
WIDE_BLOCK = 512  # columns
MIN_SHARE = 256  # rows; each further share reads the weights of one more group


@dataclass(frozen=True)
class GroupedPanels:
    """The decisions for panel_cpu.cl.mako."""

    product: GroupedProduct
    kernel: MicroKernel  # the highest
    panels: int  # in a block
    run: int
    streaming: str = ""  # how very few rows are multiplied: by "rows" of the weights, by "dots", or as any others
    streamed_rows: int = STREAMED_ROWS
    chunk: int = CHUNK

    @property
    def kernels(self) -> list[MicroKernel]:
        return [self.kernel.shortened(rows) for rows in HEIGHTS]

    @property
    def panel_count(self) -> int:
        return ceil_div(self.product.columns, self.kernel.tile.nr)

    @property
    def are_transposed(self) -> bool:
        """Whether the weights lie along K, so that packing turns them in squares."""
        return self.product.b.offset.stride_along("k") == 1 and self.product.columns > 1

    @property
    def dots(self) -> int:
        """The dot products that run side by side."""
        return math.gcd(STREAMS, self.kernel.tile.nr)

    @property
    def weight_bits(self) -> int:
        return DTYPES[self.product.op.weights.dtype].bits

    @property
    def prefetch_stride(self) -> int:
        """The bytes between the lines that a tile prefetches: those of the steps, or of transposed weights' columns."""
        axis = "n" if self.are_transposed else "k"
        return int(pitch(self.product.b.offset, axis, 2)) * self.weight_bits // 8

    @property
    def lines_per_step(self) -> int:
        """The cache lines in one row of a panel. The tiles take turns to prefetch them."""
        return ceil_div(self.kernel.tile.nr * self.weight_bits // 8, LINE_BYTES)


@implementation("cl:grouped_matmul:panel_cpu", takes=("int4", "fp4"))
def panel_cpu(op: GroupedMatmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    m, n = op.dst.dims[-2:]
    most_vectors = 4 if device.vector_registers >= 32 else 2
    tile = MicroTile(HEIGHTS[-1], min(most_vectors, ceil_div(n, device.lanes)), device.lanes)
    panel_layout = f"aCb{tile.nr}c" if op.divides_rows else f"Ba{tile.nr}b"
    descs = resolve_layouts(op, attr, weights=panel_layout if op.divides_rows else "ab")
    product = GroupedProduct.of(op, attr, descs)
    product.require_sums_in_32_bits()

    are_panels = descs["weights"] == descs["weights"].with_layout(panel_layout)
    are_floats = not product.arithmetic.is_integer
    is_a_in_place = are_floats and product.a.is_plain_float and product.a.offset.stride_along("k") == 1
    is_b_in_place = are_floats and product.b.is_plain_float and are_panels
    kernel = MicroKernel(
        tile,
        product.arithmetic,
        a_space="global" if is_a_in_place else "private",
        b_space="global" if is_b_in_place else "private",
        b_prefetches=UNROLL,
    )
    panel_count = ceil_div(n, tile.nr)
    if not are_panels and pitch(product.b.offset, "n", n) == 1:
        panels = ceil_div(panel_count, _blocks(n, device))
        plan = GroupedPanels(product, kernel, panels, SHALLOW_RUN, "rows")
    else:
        plan = GroupedPanels(product, kernel, 1, DEEP_RUN)
        if plan.are_transposed:
            plan = replace(plan, streaming="dots")

    blocks = ceil_div(panel_count, plan.panels)
    even_shares = device.compute_units // math.gcd(device.compute_units, blocks)
    shares = min(even_shares, m if blocks < device.compute_units else ceil_div(m, MIN_SHARE))
    launch = product.launch("panel_cpu", plan, blocks * shares, 1, shares=shares)
    yield Plan(descs, (launch,), f"{tile.mr}x{tile.nr}")


def _blocks(columns: int, device: Device) -> int:
    """How many blocks row-major weights get: wide ones, and equally many for each core."""
    return ceil_div(columns, WIDE_BLOCK * device.compute_units) * device.compute_units
