"""Winograd on CPUs: one kernel transforms a block of tiles, multiplies it on the micro-kernel, and transforms back."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.runtime_dims import known_of
from primlib.cl.cores.gemm_cpu.blocking import MicroTile, even_part
from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL, MicroKernel
from primlib.cl.device import Device
from primlib.cl.index import Bound, ceil_div, var
from primlib.cl.ops.conv.support import channels_last_if_open, has_channels_last, has_varying_image, varying_dims
from primlib.cl.ops.conv.winograd import costs
from primlib.cl.ops.conv.winograd.images import InputTransform, TiledImage
from primlib.cl.ops.conv.winograd.products import micro_kernels, odd_lines, require_cpu, tallest_tile
from primlib.cl.ops.conv.winograd.schedule import MAX_KC, WinogradSchedule, ranked
from primlib.cl.ops.conv.winograd.scratch import plan_that_fits
from primlib.cl.ops.conv.winograd.tiling import SIZES, Tiling, require_winograd
from primlib.cl.ops.conv.winograd.weights import WinogradWeights, is_packed, possible_sizes
from primlib.cl.plan import Launch, Plan, Tensor, in_scratch
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.conv import ConvForward, ConvOp

# What the tuner is offered.
CANDIDATE_TILES = 3
CANDIDATE_SCHEDULES = 8  # for each tile


@dataclass(frozen=True)
class FusedWinograd:
    """What the source of cpu.cl.mako depends on. The batch, the blocks and the threads are launch arguments."""

    tiling: Tiling
    tile: MicroTile
    micro_kernels: tuple[MicroKernel, ...]
    panels: int  # of all output channels
    kc: int  # the input channels in one call of a micro-kernel
    inputs: InputTransform
    weights: Tensor
    output: TiledImage
    epilogue: Epilogue
    pixel_bounds: list[list[Bound]]  # for each pixel in a row of a tile, what keeps it inside the output

    @property
    def source_key(self) -> Hashable:
        """All that the source depends on."""
        tensors = tuple(map(known_of, (self.inputs.image.tensor, self.weights, *self.epilogue.tensors)))
        sweeps = tuple((tiled.is_planar, tiled.sweep) for tiled in (self.inputs.image, self.output))
        window = self.tiling.sizes, self.tiling.before, self.tiling.depth, self.inputs.loaded
        return tensors, sweeps, window, self.micro_kernels, self.epilogue.formula


@implementation("cl:conv:winograd_cpu", takes=("packed",))
def winograd_cpu(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    require_cpu(device)
    require_winograd(op, takes_volumes=isinstance(op, ConvForward))
    if len(op.axes) == 3:
        _require_plain_volume(op, attr, device)
    columns = op.descs[op.outputs[0].name].dims[1]
    all_sizes = possible_sizes(op, tallest_tile(device, columns).nr, SIZES)
    tilings = [Tiling.for_codegen(op, sizes, tuple(varying_dims(op) - {0})) for sizes in all_sizes]
    if is_packed(op):  # the layout holds the tile for all later batches, so it can suit the present one
        tilings = [replace(tiling, batch=op.batch) for tiling in tilings]
    best_by_tile = sorted((ranked(tiling, device)[0] for tiling in tilings), key=_time)
    if op.algorithm == "auto" and not op.descs["weights"].packing:
        costs.require_gain(best_by_tile[0].tiling, _time(best_by_tile[0]), device)
    tiles = 1 if is_packed(op) else CANDIDATE_TILES  # another tile would give packed weights another layout
    for best in best_by_tile[:tiles]:
        bucket = Tiling.for_codegen(op, best.tiling.sizes, best.tiling.argument_dims)
        b_prefetches = ranked(bucket, device)[0].b_prefetches
        for schedule in ranked(best.tiling.at_present_size(), device)[:CANDIDATE_SCHEDULES]:
            yield plan(schedule, attr, b_prefetches)


def _require_plain_volume(op: ConvOp, attr: Attr, device: Device) -> None:
    """Decline unless each vector of channels lies in one slice of the volume, and in one run of memory."""
    require(not has_varying_image(op) and not op.has_group_dim, "a volume needs a fixed size, and no dim of groups")
    require(op.group_inputs % device.lanes == 0, f"src has {op.group_inputs} channels; needs whole vectors")
    descs = resolve_layouts(op, attr, **channels_last_if_open(op))
    for name in "src", "dst":
        require(has_channels_last(descs[name]), f"{name} is {descs[name]}; a volume needs its channels last")


def _time(schedule: WinogradSchedule) -> float:
    """The time of one call, with the transform of the weights unless they are packed."""
    if is_packed(schedule.tiling.op):
        return schedule.time
    return schedule.time + costs.weights_time(schedule.tiling, schedule.device)


def plan(schedule: WinogradSchedule, attr: Attr, b_prefetches: int) -> Plan:
    """The plan of one schedule. `b_prefetches` is in the source, so all schedules that share one get the same."""
    tiling, tile = schedule.tiling, schedule.tile
    weights = WinogradWeights.of(tiling, attr, schedule.device, tile.nr)
    image, epilogue = tiling.tensors(weights.descs, attr)
    inputs = InputTransform(
        "inputs",
        TiledImage.of(tiling, image, tile.lanes),
        [matrices.inputs for matrices in tiling.matrices],
        tiling.before,
        span=odd_lines(tiling.channels),
    )
    whole_turns = ceil_div(even_part(tiling.channels, MAX_KC), UNROLL) * UNROLL
    kernel = FusedWinograd(
        tiling,
        tile,
        micro_kernels(tile, b_prefetches),
        panels=ceil_div(tiling.columns, tile.nr),
        kc=min(tiling.channels, whole_turns),
        inputs=inputs,
        weights=weights.tensor,
        output=TiledImage.of(tiling, epilogue.output, tile.lanes),
        epilogue=epilogue,
        pixel_bounds=_pixel_bounds(tiling),
    )
    shapes = {"inputs": (*schedule.threads, tiling.positions, schedule.inputs_step)}
    scratch = in_scratch(shapes, start=weights.tensor.scratch_end)
    tensors = image, weights.tensor, scratch["inputs"], *epilogue.tensors
    scalars = {
        "tiles": tiling.tiles,
        "block_tiles": schedule.block_tiles,
        "block_panels": schedule.block_panels,
        "inputs_step": schedule.inputs_step,
        "sums_step": schedule.sums_step // tile.lanes,
    }
    launch = Launch(
        "ops/conv/winograd/cpu.cl.mako",
        kernel,
        tensors,
        tuple(schedule.threads),
        (1, 1),
        scalars,
        indices=[*inputs.image.size, *tiling.output_size],
        source_key=kernel.source_key if tiling.op.has_varying_dims else None,
    )
    return plan_that_fits(weights.descs, (*weights.launches, launch), str(schedule), schedule.device)


def _pixel_bounds(tiling: Tiling) -> list[list[Bound]]:
    """Only the pixels that the last tile of a row lacks need a test."""
    size = tiling.sizes[1]
    width = tiling.output_size[1]
    if not isinstance(width, int):
        return [[Bound(var("left") + pixel, width)] if pixel else [] for pixel in range(size)]
    in_last_tile = width % size or size
    return [[Bound(var("left") + pixel, width)] if pixel >= in_last_tile else [] for pixel in range(min(size, width))]
