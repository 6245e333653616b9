"""Pooling on a GPU, through the stencil core. The global average has kernels of its own."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.stencil.gpu import (
    FLOAT_TYPES,
    GpuStencilKernel,
    gpu_plan,
    gpu_plans,
    require_gpu_stencil,
)
from primlib.cl.cores.stencil.gpu_tiles import fitting_tiles, inputs_under, outputs_over, tile_rank, window_shapes
from primlib.cl.cores.stencil.stencil import with_varying_images
from primlib.cl.cores.stencil.taps import periods
from primlib.cl.cores.stencil.tile import StencilTile, at_bucket
from primlib.cl.device import Device
from primlib.cl.ops.pool import global_gpu, rows_gpu, rules
from primlib.cl.plan import Plan
from primlib.dtypes import BYTE_TYPES
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.pool import Pool, PoolBackward, PoolForward

MAX_BYTE_TAPS = 2**16  # a float holds the sum of this many bytes exactly


@implementation("cl:pool:vector_gpu")
def pool_forward_gpu(op: PoolForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_gpu_stencil(op, device, FLOAT_TYPES + BYTE_TYPES)
    if op.src.dtype in BYTE_TYPES:
        require(op.taps <= MAX_BYTE_TAPS, f"a window has {op.taps} integers; needs at most {MAX_BYTE_TAPS}")
    rules.require_no_empty_maximum(op)
    descs: Descs = resolve_layouts(op, attr)
    if _is_global_average(op):
        yield from global_gpu.forward_plans(op, attr, descs, device)
        return
    descs = with_varying_images(op, attr, descs)
    dst = at_bucket(descs["dst"])
    windows_overlap = any(axis.extent > axis.stride for axis in op.axes)

    def live_values(tile: StencilTile) -> int:
        return inputs_under(tile, op.axes) + len(op.outputs) * tile.size

    tiles = fitting_tiles(dst, window_shapes(dst, windows_overlap), op.taps, live_values, device)
    stencil = rules.forward_stencil(op, attr, descs)
    ranked = [(tile_rank(tile, live_values(tile), device), GpuStencilKernel(stencil, tile)) for tile in tiles]
    if rows_gpu.can_take_rows(op):
        for kernel in rows_gpu.row_kernels(op, attr, descs, dst, device):
            ranked.append((tile_rank(kernel.tile, rows_gpu.row_live_values(op, kernel.tile), device), kernel))
    for _, kernel in sorted(ranked, key=lambda entry: entry[0]):
        yield gpu_plan(kernel, descs, device)


@implementation("cl:pool:vector_gpu")
def pool_backward_gpu(op: PoolBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_gpu_stencil(op, device)
    if op.workspace:
        rules.require_countable_taps(op)
    descs = resolve_layouts(op, attr)
    if _is_global_average(op):
        yield global_gpu.backward_plan(op, attr, descs, device)
    stencil = rules.backward_stencil(op, attr, descs)
    diff_src = stencil.output

    def live_values(tile: StencilTile) -> int:
        return len(stencil.inputs) * outputs_over(tile, op.axes) + tile.size

    terms = rules.windows_per_input(op)
    tiles = fitting_tiles(diff_src, window_shapes(diff_src), terms, live_values, device, periods(op.axes))
    yield from gpu_plans(stencil, tiles, descs, device)


def _is_global_average(op: Pool) -> bool:
    return op.algorithm != "max" and rules.is_global_pooling(op)
