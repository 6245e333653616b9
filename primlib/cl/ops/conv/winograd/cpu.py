"""Winograd on CPUs: one kernel transforms a block of tiles, multiplies it on the register tile and transforms back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.gemm_cpu.blocking import MicroTile
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.conv.winograd import schedule as model
from primlib.cl.ops.conv.winograd.reader import Reader
from primlib.cl.ops.conv.winograd.schedule import WinogradSchedule
from primlib.cl.ops.conv.winograd.scratch import plan_that_fits
from primlib.cl.ops.conv.winograd.tiling import SIZES, Tiling, require_winograd
from primlib.cl.ops.conv.winograd.weights import Weights, is_packed, possible_sizes
from primlib.cl.plan import Launch, Plan, Tensor, in_scratch
from primlib.primitives.conv import ConvOp
from primlib.runtime.backend import implementation

CANDIDATES = 8  # schedules for each tile, for the tuner


@dataclass(frozen=True)
class Fused:
    """What the kernel's source depends on."""

    tiling: Tiling
    tile: MicroTile
    image: Tensor
    weights: Tensor
    epilogue: Epilogue
    fetches: int

    @property
    def panels(self) -> int:
        return ceil_div(self.tiling.columns, self.tile.width)

    @property
    def chunk(self) -> int:
        """The channels in even parts, each a multiple of the register tile's 4 unrolled terms."""
        channels = self.tiling.channels
        return min(channels, ceil_div(channels, 4 * ceil_div(channels, model.CHUNK)) * 4)

    @property
    def reader(self) -> Reader:
        inputs = [own.inputs for own in self.tiling.matrices]
        return Reader("inputs", self.image, inputs, self.tiling.before, model.odd_lines(self.tiling.channels))


@implementation("cl:conv:winograd_cpu", takes=("packed",))
def winograd_cpu(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    model.require_cpu(device)
    require_winograd(op)
    width = model.register_tile(device, op.descs[op.outputs[0].name].dims[1]).width
    bests = [model.ranked(Tiling.typical(op, sizes), device)[0] for sizes in possible_sizes(op, width, SIZES)]
    bests.sort(key=_time)
    if op.algorithm == "auto" and not op.descs["weights"].packing:
        model.require_gain(bests[0].tiling, _time(bests[0]), device)
    for typical in bests[: 1 if is_packed(op) else 3]:  # packed weights fix the tile
        for schedule in model.ranked(replace(typical.tiling, batch=op.batch), device)[:CANDIDATES]:
            yield plan(schedule, attr, typical.fetches)


def _time(schedule: WinogradSchedule) -> float:
    tiling = schedule.tiling
    return schedule.time + (0 if is_packed(tiling.op) else model.weights_time(tiling, schedule.device))


def plan(schedule: WinogradSchedule, attr: Attr, fetches: int) -> Plan:
    tiling, tile = schedule.tiling, schedule.tile
    weights = Weights.of(tiling, attr, schedule.device, tile.width)
    image, epilogue = tiling.tensors(weights.descs, attr)
    blocks = {"inputs": (*schedule.grid, tiling.positions, schedule.inputs_step)}
    tensors = image, weights.tensor, *in_scratch(blocks, start=weights.tensor.scratch_end).values(), *epilogue.tensors
    scalars = {
        "tiles": tiling.tiles,
        "block_tiles": schedule.block_tiles,
        "block_panels": schedule.block_panels,
        "inputs_step": schedule.inputs_step,
        "sums_step": schedule.sums_step // tile.lanes,
    }
    fused = Fused(tiling, tile, image, weights.tensor, epilogue, fetches)
    launch = Launch("ops/conv/winograd/cpu.cl.mako", fused, tensors, schedule.grid, (1, 1), scalars)
    return plan_that_fits(weights.descs, (*weights.launches, launch), str(schedule), schedule.device)
