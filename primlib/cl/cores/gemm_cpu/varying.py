"""GEMMs whose sizes change from call to call. The kernel is planned once, and only the threads follow each size.

The kernel is written for the contraction's buckets, with its varying sizes and strides as launch arguments. Take a
linear layer on 7 rows, and then on 200. Both get the same `CpuGemm`, and so the same source without a second render.
The 7 rows are a whole tile of 6 and a short one, which goes to a micro-kernel of 2 rows.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_cpu import blocking
from primlib.cl.cores.gemm_cpu.blocking import BlockingChoice, MicroTile
from primlib.cl.cores.gemm_cpu.gemm import CpuGemm, distinct_plans, plan_gemm
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.plan import Launch

MAX_KERNELS = 512  # how many planned kernels are kept
NARROW_UP_TO = 64  # rows; with no more, the cores share out the panels and not the rows
SHORT_TILES = 3  # the micro-kernels for a last tile of fewer rows; each adds to the compile


@dataclass(frozen=True)
class VaryingGemm:
    """A contraction at its present sizes, with the decisions that serve all sizes. It compares as its source does."""

    known: Hashable
    tile: MicroTile
    device: Device
    choice: BlockingChoice
    has_few_rows: bool
    contraction: Contraction = field(compare=False)

    @property
    def kernel(self) -> CpuGemm:
        return _plan_kernel(self)

    @property
    def launch(self) -> Launch:
        contraction, kernel = self.contraction, self.kernel
        tiles = ceil_div(contraction.m, self.tile.mr)
        panels = ceil_div(contraction.n, self.tile.nr)
        block = kernel.block
        if self.has_few_rows and contraction.m <= NARROW_UP_TO and contraction.batches == 1:
            block = blocking.narrowed_for_cores(self.device, block, panels)
        threads = blocking.choose_threads(
            self.device, block, contraction.batches, tiles, panels, contraction.k, may_split=False
        )
        return replace(kernel.launch_for(contraction, threads), source_key=self)


def varying_plans(
    contractions: Sequence[Contraction],
    tile: MicroTile,
    device: Device,
    first: Sequence[BlockingChoice] = (),
    has_few_rows: bool = False,
) -> Iterator[tuple[str, tuple[Launch, ...]]]:
    """The label and the launches for each of the `distinct_plans` of these contractions."""
    for contraction in contractions:
        contraction.require_no_overflow()
    gemms: list[VaryingGemm] = []

    def plan(choice: BlockingChoice) -> list[CpuGemm]:
        gemms[:] = [VaryingGemm(own.known, tile, device, choice, has_few_rows, own) for own in contractions]
        return [gemm.kernel for gemm in gemms]

    for kernels in distinct_plans(plan, first):
        yield kernels[0].label, tuple(gemm.launch for gemm in gemms)


@functools.lru_cache(MAX_KERNELS)
def _plan_kernel(gemm: VaryingGemm) -> CpuGemm:
    contraction = replace(gemm.contraction.for_codegen, may_split=False)
    kernel = plan_gemm(contraction, gemm.tile, gemm.device, gemm.choice, has_few_rows=gemm.has_few_rows)
    if not kernel.has_partial_tile:
        return kernel
    mr = gemm.tile.mr
    heights = {ceil_div(mr * part, SHORT_TILES + 1) for part in range(1, SHORT_TILES + 1)} - {mr}
    return replace(kernel, short_kernels=tuple(kernel.micro_kernel.shortened(rows) for rows in sorted(heights)))
