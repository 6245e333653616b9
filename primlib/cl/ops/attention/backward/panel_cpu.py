"""Attention's gradient on the CPU's micro-kernel.

Each vector lane holds one row, so a panel of NR held rows is the micro-kernel's B, and nothing is summed across lanes.
A run of passing rows is its A. The first two products read those rows along, and the later ones across.

    scores[other, own] = passing[0][other, :] @ held[0][:, own]
    diffs[other, own] = passing[1][other, :] @ held[1][:, own]
    scores, diffs = the weights, the gradient of the scores
    sums[0][column, own] += passing[0][:, column] @ diffs[:, own]
    sums[1][column, own] += passing[1][:, column] @ scores[:, own]        # only for keys

The side that holds queries uses the online softmax, so it finds their statistics in the same pass.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.cores.gemm_cpu.blocking import SQUARE, MicroTile
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, round_up
from primlib.cl.ops.attention.backward.side import Side
from primlib.cl.ops.attention.panel_cpu import ITEMS_PER_CORE, MANY_QUERIES, panel_tile, panel_widths
from primlib.cl.plan import Launch, Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements
from primlib.primitives.attention import AttentionBackward

MAX_DEPTH = 512  # elements of a key or a value
RUN = 72  # passing rows at a time, in whole tiles of 4, 6 or 8; with their scores they fit the first cache level
HELD = 64 * 1024  # floats of held rows and sums in a work-item, which stay in the second cache level


@dataclass(frozen=True)
class HeldPanels:
    """The decisions for panel_cpu.cl.mako."""

    side: Side
    tile: MicroTile
    run: int = RUN

    @property
    def max_panels(self) -> int:
        """The panels that a work-item has room for."""
        return max(1, HELD // (self.tile.nr * 4 * self.pitch))

    @property
    def all_vectors(self) -> Index | int:
        """The vectors that hold the rows of a head."""
        return ceil_div(self.side.own_count, self.tile.lanes)

    @property
    def pitch(self) -> int:
        """The floats that a row takes, in whole tiles."""
        return round_up(round_up(max(self.side.lengths), self.tile.mr), SQUARE)

    @property
    def padded_run(self) -> int:
        """A run, and the rows that a tile which starts at its last row reaches."""
        return self.run + self.tile.mr

    @property
    def along(self) -> list[MicroKernel]:
        """The micro-kernels whose sums run along passing rows, one for each width that a panel may have."""
        row_offsets = tuple(row * self.pitch for row in range(self.tile.mr))
        return self._in_each_width(MicroKernel(self.tile, name="along", row_offsets=row_offsets))

    @property
    def across(self) -> list[MicroKernel]:
        """Those whose sums run across passing rows."""
        row_offsets = tuple(range(self.tile.mr))
        return self._in_each_width(MicroKernel(self.tile, name="across", a_stride=self.pitch, row_offsets=row_offsets))

    def _in_each_width(self, kernel: MicroKernel) -> list[MicroKernel]:
        return [kernel.narrowed(vectors) for vectors in panel_widths(self.tile, self.all_vectors)]


@implementation("cl:attention:panel_cpu", takes=("s64",))
def backward_cpu(op: AttentionBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    queries, keys = Side.both(op, attr)
    require(max(keys.lengths) <= MAX_DEPTH, f"value is {op.value}, key {op.key}; needs rows of at most {MAX_DEPTH}")
    yield Plan(keys.descs, (_launch(queries, device), _launch(keys, device)))


def _launch(side: Side, device: Device) -> Launch:
    tile = panel_tile(device, side.own_rows if isinstance(side.own_count, int) else MANY_QUERIES)
    kernel = HeldPanels(side, tile)
    all_panels = ceil_div(side.own_rows, tile.nr)
    items_to_fit = ceil_div(all_panels, kernel.max_panels)
    items_to_balance = min(all_panels, ceil_div(ITEMS_PER_CORE * device.compute_units, side.own_heads))
    panels = ceil_div(all_panels, max(items_to_fit, items_to_balance))
    items = ceil_div(all_panels, panels)
    scalars = {"item_panels": panels, "head_items": items}
    return side.launch("ops/attention/backward/panel_cpu.cl.mako", kernel, items * side.own_heads, 1, scalars, tile)
