"""Winograd for the weights' gradient on CPUs.

    diff_weights = G.T @ (sum over tiles of (B @ src @ B.T) * (A.T @ diff_dst @ A)) @ G

So each position has a GEMM whose M is src's channels, whose N is diff_dst's, and whose K is the tiles. Threads that
share the tiles each sum into a *slice* of their own, and a last launch adds up the slices in a fixed order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.gemm_cpu.blocking import LINE, MicroTile, even_part
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.conv.support import channels_last_if_open
from primlib.cl.ops.conv.winograd import costs
from primlib.cl.ops.conv.winograd.images import InputTransform, TiledImage
from primlib.cl.ops.conv.winograd.products import BLOCK_COLUMNS, micro_kernels, odd_lines, require_cpu, tallest_tile
from primlib.cl.ops.conv.winograd.schedule import WinogradThreads, thread_grids
from primlib.cl.ops.conv.winograd.scratch import plan_that_fits
from primlib.cl.ops.conv.winograd.tiling import SIZES, Tiling, require_winograd, with_any_batch
from primlib.cl.packings.winograd_matrices import TAPS
from primlib.cl.plan import Launch, Plan, Tensor, in_scratch
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.conv import ConvBackwardWeights
from primlib.tags import format_tag

SPAN = 32  # MC: the channels of src whose sums a thread holds at once
BLOCK_TILES = 128  # KC
CANDIDATES = 4  # for the tuner


@dataclass(frozen=True)
class WinogradGradient:
    """What the source of gradient.cl.mako depends on."""

    tiling: Tiling
    tile: MicroTile
    micro_kernels: tuple[MicroKernel, ...]
    inputs: InputTransform  # of src
    errors: InputTransform  # of diff_dst
    input_vectors: int  # the vectors of src's channels to transform
    spans: int  # of src's channels
    panels: int  # of diff_dst's channels
    block_panels: int
    sums_step: int  # the floats from one position's sums to the next's
    has_bias: bool


@dataclass(frozen=True)
class SliceSum:
    """The kernel that adds up the threads' slices of a gradient."""

    walk: Walk
    slices: Tensor
    slice_size: int
    epilogue: Epilogue


@implementation("cl:conv:winograd_gradient_cpu")
def winograd_gradient_cpu(op: ConvBackwardWeights, attr: Attr, device: Device) -> Iterator[Plan]:
    require_cpu(device)
    require_winograd(op)
    tile = tallest_tile(device, op.group_outputs)
    tilings = [Tiling(op, sizes, op.batch) for sizes in SIZES]
    choices = [(tiling, threads) for tiling in tilings for threads in thread_grids(tiling, tile, device)]
    choices.sort(key=lambda choice: _time(tile, *choice))
    if op.algorithm == "auto":
        costs.require_gain(tilings[0], _time(tile, *choices[0]), device)
    for tiling, threads in choices[:CANDIDATES]:
        yield _plan(tiling, threads, tile, attr, device)


def _time(tile: MicroTile, tiling: Tiling, threads: WinogradThreads) -> float:
    """The estimate for the thread with the largest share, and for adding up the slices."""
    vectors = ceil_div(tiling.columns, tile.nr * threads.along_panels) * tile.vectors
    tiles = ceil_div(tiling.tiles, threads.along_tiles)
    reads = tiles * (ceil_div(tiling.channels, tile.lanes) + vectors) * costs.INPUT
    each_block = costs.OUTPUT + costs.CALL / tile.accumulators
    sums = tiling.channels * vectors * (tiles * costs.PRODUCT + ceil_div(tiles, BLOCK_TILES) * each_block)
    slices = 2 * TAPS**2 * tiling.channels * vectors * tile.lanes * costs.UNCACHED
    return tiling.positions * (reads + sums) + slices + costs.LAUNCH


def _plan(tiling: Tiling, threads: WinogradThreads, tile: MicroTile, attr: Attr, device: Device) -> Plan:
    op = tiling.op
    weights_layout = "axcb" if op.has_group_dim else "xba"
    descs = resolve_layouts(op, attr, **channels_last_if_open(op), diff_weights=weights_layout)
    kernel = _kernel(tiling, tile, descs)

    block_tiles = even_part(ceil_div(tiling.tiles, threads.along_tiles), BLOCK_TILES)
    share_panels = ceil_div(kernel.panels, threads.along_panels)
    inputs_step = odd_lines(block_tiles * kernel.inputs.span)
    errors_step = odd_lines(block_tiles * kernel.errors.span)
    slices = threads.along_tiles
    columns = kernel.panels * tile.nr
    shapes: dict[str, tuple[int, ...]] = {
        "inputs": (*threads, kernel.spans, tiling.positions, inputs_step),
        "errors": (*threads, share_panels, tiling.positions, errors_step),
        "weight_slices": (slices, columns, tiling.channels, TAPS, TAPS),
    }
    if kernel.has_bias:
        shapes["bias_slices"] = (slices, columns)
    scratch = in_scratch(shapes)
    scalars = {
        "tiles": tiling.tiles,
        "block_tiles": block_tiles,
        "share_panels": share_panels,
        "inputs_step": inputs_step,
        "errors_step": errors_step,
    }
    tensors = kernel.inputs.image.tensor, kernel.errors.image.tensor, *scratch.values()
    launches = [Launch("ops/conv/winograd/gradient.cl.mako", kernel, tensors, tuple(threads), (1, 1), scalars)]
    launches.append(_add_slices(scratch["weight_slices"], Epilogue.of(descs, attr, "diff_weights"), tile, device))
    if kernel.has_bias:
        launches.append(_add_slices(scratch["bias_slices"], Epilogue.of(descs, attr, "diff_bias"), tile, device))
    return plan_that_fits(descs, launches, f"{tiling} {threads}", device)


def _kernel(tiling: Tiling, tile: MicroTile, descs: Descs) -> WinogradGradient:
    src = TiledImage.of(tiling, with_any_batch(Tensor("src", descs["src"])), tile.lanes)
    diff_dst = TiledImage.of(tiling, with_any_batch(Tensor("diff_dst", descs["diff_dst"])), tile.lanes)
    spans = ceil_div(tiling.channels, SPAN)
    block_panels = max(1, BLOCK_COLUMNS // tile.nr)
    # The shortest micro-kernel may reach past the last channel.
    channels_read = min(spans * SPAN, tiling.channels + tile.mr + tile.lanes)
    return WinogradGradient(
        tiling,
        tile,
        micro_kernels(tile, b_prefetches=ceil_div(tile.nr, 2 * LINE), a_stride=SPAN),
        inputs=InputTransform("inputs", src, [own.inputs for own in tiling.matrices], tiling.before, SPAN),
        errors=InputTransform("errors", diff_dst, [own.outputs.T for own in tiling.matrices], (0, 0), tile.nr),
        input_vectors=channels_read // tile.lanes,
        spans=spans,
        panels=ceil_div(tiling.columns, tile.nr),
        block_panels=block_panels,
        sums_step=odd_lines(block_panels * SPAN * tile.nr),
        has_bias="diff_bias" in descs,
    )


def _add_slices(slices: Tensor, epilogue: Epilogue, tile: MicroTile, device: Device) -> Launch:
    """The launch that adds up the slices. Each has the output's dims, with the output channels in vectors.

    Row-major weights get one vector's rows at a time. The rows of a whole panel would evict each other from the cache.
    """
    dims = epilogue.output.desc.dims
    channel_dim = 1 if len(dims) == 5 else 0  # weights may have a group dim ahead of it
    layout = format_tag(tuple(range(len(dims))), ((channel_dim, tile.lanes),))
    walk = Walk.over(MemoryDesc(dims, layout=layout), tile.lanes)
    kernel = SliceSum(walk, replace(slices, writes=False), math.prod(slices.desc.dims[1:]), epilogue)
    tensors = kernel.slices, *epilogue.tensors
    return walk.launch("ops/conv/winograd/add_slices.cl.mako", kernel, tensors, device, {"slices": slices.desc.dims[0]})
