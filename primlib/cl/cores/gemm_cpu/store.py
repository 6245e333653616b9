"""How finished sums leave for the output. store.cl.mako prints it."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_cpu.axes import ContiguousRun, extent, find_run, is_contiguous
from primlib.cl.cores.gemm_cpu.blocking import SQUARE, MicroTile

MAX_UNROLLED_K = 256  # after longer sums, the stores take too little of the time to be worth unrolling


@dataclass(frozen=True)
class TileStore:
    """The way from a tile's sums to the output. If neither rows nor columns are contiguous, they go one by one."""

    is_by_rows: bool  # whether the output is contiguous along N, as the accumulators are
    column_run: ContiguousRun | None  # if it is contiguous along M instead, as NCHW is, squares of sums are transposed
    is_unrolled: bool  # whether the loop over a tile's rows is written out, which takes long to compile


def plan_store(contraction: Contraction, tile: MicroTile, is_single_tile: bool) -> TileStore:
    """`is_single_tile` says that the packing of A lets the kernel finish one tile at a time."""
    offset = contraction.output.offset
    if not is_contiguous(offset, "n", tile.lanes):
        column_run = find_run(offset, "m", extent(contraction, "m"), SQUARE) if tile.lanes >= SQUARE else None
        return TileStore(is_by_rows=False, column_run=column_run, is_unrolled=False)
    is_short = not contraction.varies("k") and contraction.k <= MAX_UNROLLED_K
    has_one_kind_of_vector = contraction.n % tile.lanes == 0 or contraction.n < tile.lanes
    is_unrolled = is_short and has_one_kind_of_vector and is_single_tile
    return TileStore(is_by_rows=True, column_run=None, is_unrolled=is_unrolled)
