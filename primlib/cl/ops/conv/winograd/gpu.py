"""Winograd on GPUs: one kernel transforms every tile, the GEMM core multiplies, and a third transforms the sums."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand, Sizes
from primlib.cl.cores.gemm_gpu.schedule import LAUNCH_CLOCKS
from primlib.cl.cores.gemm_gpu.tiles import FMA_CLASSES
from primlib.cl.cores.gemm_gpu.variants import fma_core
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, var
from primlib.cl.ops.conv.support import varying_dims
from primlib.cl.ops.conv.winograd.scratch import plan_that_fits
from primlib.cl.ops.conv.winograd.tiling import Tiling, require_winograd
from primlib.cl.ops.conv.winograd.weights import WinogradWeights, is_packed, possible_sizes
from primlib.cl.plan import Launch, Plan, Tensor, in_scratch
from primlib.layout import MemoryDesc
from primlib.planning.implementation import implementation
from primlib.planning.require import require
from primlib.primitives.conv import ConvOp

SIZES = [(4, 4), (2, 2)]  # larger tiles would round too much, because the GEMM sums all of K in one run
PANEL = 32  # columns of the weights that lie side by side
GROUP = 128  # work-items in a work-group of a transform
MAX_SCRATCH = 2**30  # bytes that "auto" may spend

# These figures are unmeasured, so each favours the direct kernel, which is taken to run at the device's peak.
EFFICIENCY = 0.7  # the share of the peak that the GEMMs reach
FMAS_PER_BYTE = 21  # multiply-adds that a GPU does while its memory moves one byte
TILE_ROWS = 64  # the GEMM computes rows in multiples of this, however few there are
MARGIN = 1.5  # how much faster than direct the estimate must be, for "auto" to choose Winograd


@dataclass(frozen=True)
class TileTransform:
    """The kernel that transforms `image` into `tiles`, or `tiles` into the output of `epilogue`.

    A work-item takes one channel of one tile. Neighbouring work-items take neighbouring channels.
    """

    tiling: Tiling
    tiles: Tensor  # by tile, position and channel
    image: Tensor | None = None
    epilogue: Epilogue | None = None

    @property
    def channels(self) -> int:
        return self.tiles.desc.dims[2]

    @property
    def tile(self) -> Index:
        """The number of the work-item's tile."""
        return var("item") // self.channels

    @property
    def channel(self) -> Index:
        """The work-item's channel."""
        return var("item") % self.channels

    def place(self, position: Index) -> Index:
        """The offset in `tiles` of the work-item's element at `position`."""
        return (self.tile * self.tiling.positions + position) * self.channels + self.channel

    def launch(self, template: str, tensors: tuple[Tensor, ...], device: Device) -> Launch:
        walk = Walk.over(MemoryDesc([self.tiling.tiles * self.channels]))
        return walk.launch(template, self, (*tensors, self.tiles), device, group=GROUP)


@implementation("cl:conv:winograd_gpu", takes=("packed",))
def winograd_gpu(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_winograd(op)
    tiling = _choose_tiling(op, device)
    if op.algorithm == "auto" and not op.descs["weights"].packing:
        _require_gain(tiling, attr, device)

    weights = WinogradWeights.of(tiling, attr, device, PANEL)
    image, epilogue = tiling.tensors(weights.descs, attr)
    shapes = {
        "inputs": (tiling.tiles, tiling.positions, tiling.channels),
        "products": (tiling.tiles, tiling.positions, tiling.columns),
    }
    inputs, sums = in_scratch(shapes, start=weights.tensor.scratch_end).values()

    from_image = TileTransform(tiling, inputs, image=image)
    to_output = TileTransform(tiling, _read_only(sums), epilogue=epilogue)
    first = from_image.launch("ops/conv/winograd/inputs_gpu.cl.mako", (image,), device)
    last = to_output.launch("ops/conv/winograd/outputs_gpu.cl.mako", epilogue.tensors, device)
    gemms = _gemm_for_each_position(tiling, _read_only(inputs), weights.tensor, sums)
    for label, launches in fma_core(device).choices(gemms):
        moved = [_with_split_k_scratch_from(sums.scratch_end, launch, gemms) for launch in launches]
        yield plan_that_fits(weights.descs, (*weights.launches, first, *moved, last), f"{tiling} {label}", device)


def _choose_tiling(op: ConvOp, device: Device) -> Tiling:
    """The tiling with the least estimated time. The choice is the same for every size of a varying batch."""
    candidates = [Tiling.for_codegen(op, sizes) for sizes in possible_sizes(op, PANEL, SIZES)]
    fastest = min(candidates, key=lambda tiling: _clocks(tiling, device))
    return fastest.at_present_size()


def _gemm_for_each_position(tiling: Tiling, inputs: Tensor, weights: Tensor, sums: Tensor) -> Contraction:
    """sums[tile, position, column] = sum over channels of inputs[tile, position, channel] * weights[position, ...]."""
    sizes = Sizes(batches=tiling.positions, m=tiling.tiles, n=tiling.columns, k=tiling.channels)
    a = Operand(inputs, inputs.at([M, BATCH, K]))
    b = Operand(weights, weights.at([BATCH, N, K]))
    return Contraction(*sizes, a, b, Epilogue(sums), (M, BATCH, N))


def _require_gain(tiling: Tiling, attr: Attr, device: Device) -> None:
    """Decline unless Winograd's algorithm is very likely to beat the direct one."""
    op = tiling.op
    require(not varying_dims(op), "algorithm is auto, and the shape keeps changing; needs a fixed one")
    is_f32 = op.descs[tiling.image].dtype == "f32" and attr.fpmath == "strict"
    require(is_f32, "algorithm is auto, and the factors may suit matrix units; needs f32 and fpmath strict")
    scratch = 4 * tiling.positions * tiling.tiles * (tiling.channels + tiling.columns)
    require(scratch <= MAX_SCRATCH, f"algorithm is auto, and its scratch is {scratch} bytes; needs {MAX_SCRATCH}")
    direct_fmas = op.descs["weights"].size * tiling.batch * math.prod(axis.output for axis in tiling.axes)
    gain = direct_fmas / _fmas_per_clock(device) / _clocks(tiling, device)
    require(gain > MARGIN, f"algorithm is auto, and the estimated speed is {gain:.2f} of direct; needs {MARGIN}")


def _clocks(tiling: Tiling, device: Device) -> float:
    """An estimate of the time: that of the GEMMs, of the traffic to memory, and of the launches beyond the first."""
    weights = tiling.positions * tiling.channels * tiling.columns
    rows = ceil_div(tiling.tiles, TILE_ROWS) * TILE_ROWS
    fmas = weights * rows / EFFICIENCY
    # The positions of a tile are written and then read. Its pixels cross once.
    floats_per_tile = (2 * tiling.positions + math.prod(tiling.sizes)) * (tiling.channels + tiling.columns)
    floats = floats_per_tile * tiling.tiles + weights
    transforms = 2
    if not is_packed(tiling.op):
        floats += weights
        transforms += 1
    return (fmas + 4 * floats * FMAS_PER_BYTE) / _fmas_per_clock(device) + transforms * LAUNCH_CLOCKS


def _fmas_per_clock(device: Device) -> int:
    return FMA_CLASSES[device.vendor].rate * device.compute_units


def _read_only(tensor: Tensor) -> Tensor:
    return replace(tensor, writes=False)


def _with_split_k_scratch_from(start: int, launch: Launch, gemms: Contraction) -> Launch:
    """The launch with its partial sums moved up by `start` bytes. The core puts them at 0, where the operands lie."""
    operands = [tensor.name for tensor in gemms.tensors]
    tensors = []
    for tensor in launch.tensors:
        if tensor.scratch is not None and tensor.name not in operands:
            tensor = replace(tensor, scratch=start + tensor.scratch)
        tensors.append(tensor)
    return replace(launch, tensors=tuple(tensors))
