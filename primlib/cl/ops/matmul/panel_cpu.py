"""Matmul on the register tile. Weights of layout "any" are stored as the panels that the tile reads."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.gemm_cpu.axes import stride_of
from primlib.cl.cores.gemm_cpu.blocking import FETCHING_ROWS, MicroTile
from primlib.cl.cores.gemm_cpu.factors import arithmetic_of
from primlib.cl.cores.gemm_cpu.problem import CpuGemmProblem
from primlib.cl.cores.gemm_cpu.product import SHALLOW, STREAMED, WIDE, CpuGemm, require_vectors, tactics
from primlib.cl.cores.gemm_cpu.thin import DirectVectorKernel
from primlib.cl.device import Device
from primlib.cl.ops.matmul.lowering import contraction
from primlib.cl.plan import Plan
from primlib.planning.require import require_elements, resolve_layouts
from primlib.primitives.matmul import Matmul
from primlib.runtime.backend import implementation
from primlib.tags import format_tag

DOT_ROWS = 12  # up to here, dot products beat transposing the weights
# With up to so many rows, the time goes into reading row-major weights, which is fastest in long runs.
FOR_FEW_ROWS = {8: STREAMED, 24: SHALLOW, 64: WIDE}


@implementation("cl:matmul:panel_cpu", takes=("semiring", "int4"))
def panel_cpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    arithmetic, last, columns = arithmetic_of(op, attr, device, "src", "weights"), op.dst.ndim - 1, op.dst.dims[-1]
    # With 16 registers, 4 rows of 3 vectors beat 6 rows of 2 where they fit: row counts are mostly multiples of 4.
    is_triple = device.vector_registers == 16 and not arithmetic.spare and columns % (3 * device.lanes) == 0
    tile_for = functools.partial(MicroTile.of, device, columns=columns, spare=arithmetic.spare, most=3 * is_triple)
    panels = format_tag((*range(last - 1), last, last - 1), ((last, tile_for(1).width),))
    descs = resolve_layouts(op, attr, weights=panels)
    sums = contraction(op.with_runtime({}), descs, attr)
    # Row counts that keep changing share three tiles, and nothing else in the source depends on them.
    rows = next((rows for rows in (1, 4) if sums.m <= rows), FETCHING_ROWS) if op.runtime else sums.m
    problem = CpuGemmProblem(sums, arithmetic, scratch=None if op.runtime else 0)
    are_rows = stride_of(sums.a.offset, "k") == stride_of(sums.b.offset, "k") == 1 and sums.k >= 4 * device.lanes
    if not arithmetic.dot and (rows == 1 or not op.runtime) and are_rows and min(rows, 3 * columns) <= DOT_ROWS:
        yield Plan(descs, tuple(DirectVectorKernel(problem, device.lanes).launches(device)), "dots")
    product = CpuGemm(problem, tile_for(rows), rows < FETCHING_ROWS)
    is_row_major = stride_of(sums.b.offset, "n") == 1 and not product.right_pitch
    first = [tactic for most, tactic in FOR_FEW_ROWS.items() if rows <= most and is_row_major]
    for tactic in tactics([product], first):
        product = replace(product, tactic=tactic)
        yield Plan(descs, tuple(product.launches(device)), product.label)
