"""Winograd on GPUs: a launch transforms every tile, the contraction core multiplies, and a launch transforms back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand
from primlib.cl.cores.gemm_gpu.planner import fma_core
from primlib.cl.cores.gemm_gpu.schedule import LAUNCH
from primlib.cl.cores.gemm_gpu.tiles import FMA_CLASSES
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, unravel, var
from primlib.cl.ops.conv.winograd.scratch import plan_that_fits
from primlib.cl.ops.conv.winograd.tiling import Tiling, require_winograd
from primlib.cl.ops.conv.winograd.weights import Weights, is_packed, possible_sizes
from primlib.cl.plan import Launch, Plan, Tensor, in_scratch
from primlib.layout import MemoryDesc
from primlib.planning.require import require
from primlib.primitives.conv import ConvOp
from primlib.runtime.backend import implementation

SIZES = [(4, 4), (2, 2)]  # larger tiles would round too much, because the core sums the whole depth in one run
PANEL = 32  # columns of the weights that lie side by side
MAX_SCRATCH = 2**30  # bytes that "auto" may spend

# Nothing here was measured, so every estimate favours the direct kernel, which is taken to run at the peak.
EFFICIENCY = 0.7  # of the products
BYTE = 21  # multiply-adds that a GPU does while its memory moves one byte
TILE_ROWS = 64  # that the core computes however few tiles there are
MARGIN = 1.5


@dataclass(frozen=True)
class TileTransform:
    """A work-item takes one channel of one tile, between the image or the output and `tiles`."""

    tiling: Tiling
    tiles: Tensor  # by tile, position and channel
    image: Tensor | None = None
    epilogue: Epilogue | None = None

    @property
    def tile_and_channel(self) -> list[Index]:
        return unravel(var("item"), [2, self.tiles.desc.dims[2]])

    def place(self, position: Index) -> Index:
        (tile, channel), (_, positions, channels) = self.tile_and_channel, self.tiles.desc.dims
        return (tile * positions + position) * channels + channel

    def launch(self, name: str, tensors: tuple[Tensor, ...], device: Device) -> Launch:
        walk = Walk.over(MemoryDesc([self.tiles.desc.size // self.tiling.positions]))
        return walk.launch(f"ops/conv/winograd/{name}_gpu.cl.mako", self, (*tensors, self.tiles), device, group=128)


@implementation("cl:conv:winograd_gpu", takes=("packed",))
def winograd_gpu(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_winograd(op)
    tilings = (Tiling.typical(op, sizes) for sizes in possible_sizes(op, PANEL, SIZES))
    tiling = replace(min(tilings, key=lambda tiling: _clocks(tiling, device)), batch=op.batch)
    if op.algorithm == "auto" and not op.descs["weights"].packing:
        _require_gain(tiling, attr, device)
    weights = Weights.of(tiling, attr, device, PANEL)
    image, epilogue = tiling.tensors(weights.descs, attr)
    counts = {"inputs": tiling.channels, "products": tiling.columns}
    shapes = {name: (tiling.tiles, tiling.positions, count) for name, count in counts.items()}
    held = in_scratch(shapes, start=weights.tensor.scratch_end)
    inputs, sums = (replace(own, writes=False) for own in held.values())
    before = TileTransform(tiling, replace(inputs, writes=True), image=image).launch("inputs", (image,), device)
    after = TileTransform(tiling, sums, epilogue=epilogue).launch("outputs", epilogue.tensors, device)
    a, b = Operand(inputs, inputs.at([M, BATCH, K])), Operand(weights.tensor, weights.tensor.at([BATCH, N, K]))
    sizes = tiling.positions, tiling.tiles, tiling.columns, tiling.channels
    products = Contraction(*sizes, a, b, Epilogue(replace(sums, writes=True)), (M, BATCH, N))
    for label, launches in fma_core(device).choices(products):
        moved = (
            _with_own_scratch_from(launch, sums.scratch_end, (inputs, sums, weights.tensor)) for launch in launches
        )
        yield plan_that_fits(weights.descs, (*weights.launches, before, *moved, after), f"{tiling} {label}", device)


def _require_gain(tiling: Tiling, attr: Attr, device: Device) -> None:
    op = tiling.op
    require(not op.runtime, "algorithm is auto, and the shape keeps changing; needs a fixed one")
    is_f32 = op.descs[tiling.image].dtype == "f32" and attr.fpmath == "strict"
    require(is_f32, "algorithm is auto, and the factors may suit matrix units; needs f32 and fpmath strict")
    scratch = 4 * tiling.positions * tiling.tiles * (tiling.channels + tiling.columns)
    require(scratch <= MAX_SCRATCH, f"algorithm is auto, and its scratch is {scratch} bytes; needs {MAX_SCRATCH}")
    products = op.descs["weights"].size * tiling.batch * math.prod(axis.output for axis in tiling.axes)
    gain = products / _rate(device) / _clocks(tiling, device)
    require(gain > MARGIN, f"algorithm is auto, and the estimated speed is {gain:.2f} of direct; needs {MARGIN}")


def _clocks(tiling: Tiling, device: Device) -> float:
    """The transformed tiles are written and read, and so are the weights unless they are packed."""
    weights, passes = tiling.positions * tiling.channels * tiling.columns, 1 if is_packed(tiling.op) else 2
    products = weights * ceil_div(tiling.tiles, TILE_ROWS) * TILE_ROWS / EFFICIENCY
    floats = (2 * tiling.positions + math.prod(tiling.sizes)) * tiling.tiles * (tiling.channels + tiling.columns)
    return (products + 4 * (floats + passes * weights) * BYTE) / _rate(device) + (1 + passes) * LAUNCH


def _rate(device: Device) -> int:
    """Multiply-adds in a clock."""
    return FMA_CLASSES[device.vendor].rate * device.compute_units


def _with_own_scratch_from(launch: Launch, start: int, operands: tuple[Tensor, ...]) -> Launch:
    """The core puts its partial sums at the start of the scratch, where the operands lie."""
    names = [tensor.name for tensor in operands]
    tensors = (
        t if t.name in names or t.scratch is None else replace(t, scratch=start + t.scratch) for t in launch.tensors
    )
    return replace(launch, tensors=tuple(tensors))
