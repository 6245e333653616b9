"""Winograd for the weights' gradient on CPUs: diff_weights = G' @ (sum over tiles of (A' @ diff_dst) * (B @ src))."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.gemm_cpu.blocking import LINE, MicroTile
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.conv.winograd import schedule as model
from primlib.cl.ops.conv.winograd.matrices import TAPS
from primlib.cl.ops.conv.winograd.reader import Reader
from primlib.cl.ops.conv.winograd.scratch import plan_that_fits
from primlib.cl.ops.conv.winograd.tiling import SIZES, Tiling, batched, require_winograd
from primlib.cl.plan import Launch, Plan, Tensor, in_scratch
from primlib.layout import MemoryDesc
from primlib.planning.require import resolve_layouts
from primlib.primitives.conv import ConvBackwardWeights
from primlib.runtime.backend import implementation
from primlib.tags import format_tag

SPAN = 32  # channels whose sums a thread holds at once
BLOCK_TILES = 128
CANDIDATES = 4


@dataclass(frozen=True)
class Gradient:
    """What the kernel's source depends on."""

    tiling: Tiling
    tile: MicroTile
    inputs: Reader
    errors: Reader
    has_bias: bool

    @property
    def panels(self) -> int:
        return ceil_div(self.tiling.columns, self.tile.width)

    @property
    def block_panels(self) -> int:
        return max(1, model.BLOCK_COLUMNS // self.tile.width)

    @property
    def spans(self) -> int:
        return ceil_div(self.tiling.channels, SPAN)

    @property
    def vectors(self) -> int:
        """Of src's channels to transform. The shortest register tiles may reach past the last channel."""
        return min(self.spans * SPAN, self.tiling.channels + self.tile.rows + self.tile.lanes) // self.tile.lanes

    @property
    def sums_step(self) -> int:
        return model.odd_lines(self.block_panels * SPAN * self.tile.width)

    @property
    def fetches(self) -> int:
        return ceil_div(self.tile.width, 2 * LINE)


@dataclass(frozen=True)
class Slices:
    """The kernel that adds up the threads' parts of a gradient."""

    walk: Walk
    slices: Tensor
    epilogue: Epilogue


@implementation("cl:conv:winograd_gradient_cpu")
def winograd_gradient_cpu(op: ConvBackwardWeights, attr: Attr, device: Device) -> Iterator[Plan]:
    model.require_cpu(device)
    require_winograd(op)
    tile = model.register_tile(device, op.group_outputs)
    tilings = [Tiling(op, sizes, op.batch) for sizes in SIZES]
    choices = [(tiling, grid) for tiling in tilings for grid in model.grids(tiling, tile, device)]
    choices.sort(key=lambda choice: _time(tile, *choice))
    if op.algorithm == "auto":
        model.require_gain(tilings[0], _time(tile, *choices[0]), device)
    for tiling, grid in choices[:CANDIDATES]:
        yield plan(tiling, grid, tile, attr, device)


def _time(tile: MicroTile, tiling: Tiling, grid: tuple[int, int]) -> float:
    """In the units of the forward kernel's model."""
    vectors, tiles = ceil_div(tiling.columns, tile.width * grid[0]) * tile.vectors, ceil_div(tiling.tiles, grid[1])
    reads = tiles * (ceil_div(tiling.channels, tile.lanes) + vectors) * model.INPUT
    each_block = model.OUTPUT + model.CALL / tile.size
    sums = tiling.channels * vectors * (tiles * model.PRODUCT + ceil_div(tiles, BLOCK_TILES) * each_block)
    slices = 2 * TAPS**2 * tiling.channels * vectors * tile.lanes * model.UNCACHED
    return tiling.positions * (reads + sums) + slices + model.LAUNCH


def plan(tiling: Tiling, grid: tuple[int, int], tile: MicroTile, attr: Attr, device: Device) -> Plan:
    op = tiling.op
    images = {"src": "axb", "diff_dst": "axb"} if op.descs["src"].is_any else {}
    descs = resolve_layouts(op, attr, **images, diff_weights="axcb" if op.has_group_dim else "xba")
    src, diff_dst = (batched(Tensor(name, descs[name])) for name in ("src", "diff_dst"))
    inputs = Reader("inputs", src, [own.inputs for own in tiling.matrices], tiling.before, SPAN)
    errors = Reader("errors", diff_dst, [own.outputs.T for own in tiling.matrices], (0, 0), tile.width)
    kernel = Gradient(tiling, tile, inputs, errors, "diff_bias" in descs)
    tiles, panels = ceil_div(tiling.tiles, grid[1]), ceil_div(kernel.panels, grid[0])
    block = ceil_div(tiles, ceil_div(tiles, BLOCK_TILES))
    steps = {f"{reader.name}_step": model.odd_lines(block * reader.span) for reader in (inputs, errors)}
    columns = kernel.panels * tile.width
    shapes = {
        "inputs": (*grid, kernel.spans, tiling.positions, steps["inputs_step"]),
        "errors": (*grid, panels, tiling.positions, steps["errors_step"]),
        "taps": (grid[1], columns, tiling.channels, TAPS, TAPS),
    }
    scratch = in_scratch(shapes | ({"totals": (grid[1], columns)} if kernel.has_bias else {}))
    scalars = {"tiles": tiling.tiles, "block_tiles": block, "share_panels": panels, **steps}
    launches = [
        Launch("ops/conv/winograd/gradient.cl.mako", kernel, (src, diff_dst, *scratch.values()), grid, (1, 1), scalars)
    ]
    for name, output in (("taps", "diff_weights"), ("totals", "diff_bias")):
        if name in scratch:
            launches.append(_add_slices(scratch[name], grid[1], Epilogue.of(descs, attr, output), tile, device))
    return plan_that_fits(descs, launches, f"{tiling} threads {grid[1]}x{grid[0]}", device)


def _add_slices(slices: Tensor, count: int, epilogue: Epilogue, tile: MicroTile, device: Device) -> Launch:
    """A slice has the output's dims, with the output channels in panels."""
    dims = epilogue.output.desc.dims
    layout = format_tag(tuple(range(len(dims))), ((int(len(dims) == 5), tile.width),))
    walk, slices = Walk.over(MemoryDesc(dims, layout=layout), tile.lanes), replace(slices, writes=False)
    tensors = slices, *epilogue.tensors
    return walk.launch(
        "ops/conv/winograd/slices.cl.mako", Slices(walk, slices, epilogue), tensors, device, {"slices": count}
    )
