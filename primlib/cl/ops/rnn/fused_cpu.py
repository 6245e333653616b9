"""A CPU's kernel for whole stages: the GEMM micro-kernel, and then the formulas while the sums are in cache.

A *phase* is one stage of one step, and a launch runs a range of phases. The threads share the work in one of two ways,
with the same source:

- By rows. The rows of a batch do not depend on each other, so one launch runs all steps, and no thread ever waits.
- By channels, if the weights are large and the rows few. Each thread then reads only its own part of the weights, but
  needs the others' results, so each phase is a launch.

The weights are read in panels. Those that lie otherwise are packed by the first map.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.cores.contraction import K, N
from primlib.cl.cores.gemm_cpu.blocking import LINE, MANY_ROWS, MicroTile, choose_tile, even_part
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, var
from primlib.cl.ops.rnn.backward import BackwardRecurrence
from primlib.cl.ops.rnn.forward import ForwardRecurrence
from primlib.cl.ops.rnn.launches import (
    MAX_LAUNCHES,
    assemble,
    keyed,
    on_gemm_core,
    scalars_besides,
    tensors_at,
    with_arguments,
)
from primlib.cl.ops.rnn.recurrence import DIRECTION, GATE, LAYER, Product, Recurrence, Stage, copy
from primlib.cl.ops.rnn.statements import CHANNEL, Address
from primlib.cl.plan import Launch, Plan
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, resolve_layouts
from primlib.primitives.rnn import RnnBackward, RnnForward

BLOCK_ROWS = 64  # at least so many rows share one reading of the weights
MAX_KC = 256  # terms in a block of a panel, which stays in cache for all those rows
CACHED_WEIGHTS = 160 * 1024  # elements that stay in a core's own cache from step to step
BUSY_ROWS = 16  # with so many, a product of cached weights runs as fast as a GEMM of the whole sequence
MIN_STEPS_TO_PACK = 4  # for fewer, the GEMM core's packing on the way costs less
READING = 4  # the time to read a weight, in multiply-adds
LAUNCH = 1_000_000  # the time of one more launch, in multiply-adds


class PanelProduct(NamedTuple):
    a: Address  # at `row` and `first_k`
    panel: Address  # the start of the weights of `gate` and `panel`
    terms: int
    kc: int


class FusedStage(NamedTuple):
    stage: Stage
    tile: MicroTile
    kernels: list[MicroKernel]  # the shortest first
    products: list[PanelProduct]

    @property
    def panels(self) -> int:
        return ceil_div(self.stage.channels, self.tile.nr)

    @property
    def block_rows(self) -> int:
        return ceil_div(BLOCK_ROWS, self.tile.mr) * self.tile.mr


class FusedSteps(NamedTuple):
    stages: list[FusedStage]
    is_backward: bool


@implementation("cl:rnn:fused_cpu")
def fused_cpu(op: RnnForward | RnnBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    panel_layouts = _panel_layouts(op, device)
    is_inference = isinstance(op, RnnForward) and not op.training
    descs = resolve_layouts(op, attr, **(panel_layouts if is_inference else {}))
    in_place = _in_panels(descs, panel_layouts) if isinstance(op, RnnForward) else []
    steps = op.sizes.steps
    is_brief = steps < MIN_STEPS_TO_PACK and not op.has_varying_dims
    reason = f"there are {steps} steps; needs {MIN_STEPS_TO_PACK} to repay packing the weights"
    require("weights_iter" in in_place or not is_brief, reason)

    recurrence = (
        ForwardRecurrence(op, descs, _hoists(op)) if isinstance(op, RnnForward) else BackwardRecurrence(op, descs)
    )
    stages = [_fuse(recurrence, number, in_place, device) for number in range(len(recurrence.stages))]
    launch = _launch(recurrence, stages)
    for label, grid in _grids(recurrence, stages, device):
        yield replace(_plan(recurrence, replace(launch, grid=grid), device), label=label)


def _tile(device: Device, channels: int) -> MicroTile:
    return choose_tile(device, MANY_ROWS, channels)


def _panel_layouts(op: RnnForward | RnnBackward, device: Device) -> dict[str, str]:
    """The layouts in which the forward pass reads weights of f32 in place."""
    gates = f"abdEc{_tile(device, op.sizes.hidden).nr}e"
    projection = f"abDc{_tile(device, op.sizes.outputs).nr}d"
    return {"weights_layer": gates, "weights_iter": gates, "weights_projection": projection}


def _in_panels(descs: Descs, layouts: Mapping[str, str]) -> list[str]:
    """The names of the weights that are f32, and lie in these layouts."""
    floats = [name for name in layouts if name in descs and descs[name].dtype == "f32"]
    return [name for name in floats if descs[name] == descs[name].with_layout(layouts[name])]


def _hoists(op: RnnForward) -> bool:
    """Whether a GEMM for all steps' inputs gains more than it costs to pass its results through memory."""
    if op.has_varying_dims:
        return True
    sizes = op.sizes
    weights = (sizes.inputs + sizes.states) * op.gates * sizes.hidden
    return sizes.steps > 1 and (weights > CACHED_WEIGHTS or sizes.batch < BUSY_ROWS)


def _fuse(recurrence: Recurrence, number: int, in_place: list[str], device: Device) -> FusedStage:
    stage = recurrence.stages[number]
    tile = _tile(device, stage.channels)
    products = []
    for product in stage.products:
        weights = product.weights
        if weights.tensor.name not in in_place:
            weights = _packed(recurrence, stage, product, tile.nr, f"packed{number}_{weights.tensor.name}")
        panel = weights.substitute(batch=var("gate"), n=var("panel") * tile.nr, k=K * 0)
        a = product.a.substitute(k=var("first_k"))
        products.append(PanelProduct(a, panel, product.terms, even_part(product.terms, MAX_KC)))
    whole = MicroKernel(tile, a_space="global", b_space="global", b_prefetches=ceil_div(tile.nr, LINE))
    one_row = replace(whole.shortened(1), b_prefetches=0)  # the processor's own prefetcher is faster for a mere stream
    heights = sorted({ceil_div(tile.mr, 3), ceil_div(2 * tile.mr, 3), tile.mr} - {1})
    return FusedStage(stage, tile, [one_row, *map(whole.shortened, heights)] if products else [], products)


def _packed(recurrence: Recurrence, stage: Stage, product: Product, nr: int, name: str) -> Address:
    """Add the map that packs the product's weights into panels of `nr` columns, and return where they then lie."""
    sizes = recurrence.sizes
    extents = sizes.layers, sizes.directions, stage.gates, ceil_div(stage.channels, nr), product.terms, nr
    panels = recurrence.dense_buffer(name, extents)
    packed = panels.at(LAYER, DIRECTION, GATE, N // nr, K, N % nr)
    loops = recurrence.over_layers | {"k": product.terms, "batch": stage.gates}
    source, target = product.weights.substitute(n=CHANNEL), packed.substitute(n=CHANNEL)
    recurrence.first_maps.append(copy(loops, stage.channels, source, target))
    whole, rest = divmod(stage.channels, nr)
    if rest:  # the micro-kernel multiplies the last panel whole
        padding = panels.at(LAYER, DIRECTION, GATE, whole, K, rest + CHANNEL)
        recurrence.first_maps.append(copy(loops, nr - rest, None, padding))
    return packed


def _launch(recurrence: Recurrence, stages: list[FusedStage]) -> Launch:
    """The launch for all phases of a pass, on one thread."""
    places = [place for own in stages for product in own.products for place in (product.a, product.panel)]
    places += [place for own in stages for place in own.stage.body.places]
    indices = [*(place.offset for place in places), recurrence.length, recurrence.batch]
    scalars = {"first_phase": 0, "phases": recurrence.sizes.steps * len(stages)}
    scalars |= scalars_besides(["time_step"], indices)
    kernel = FusedSteps(stages, recurrence.is_backward)
    return keyed(Launch("ops/rnn/fused_cpu.cl.mako", kernel, tensors_at(places), (1, 1), (1, 1), scalars, wide=True))


def _grids(recurrence: Recurrence, stages: list[FusedStage], device: Device) -> list[tuple[str, tuple[int, int]]]:
    """The ways to share the work, the fastest first. Each is a label, and the threads along the channels and rows."""
    sizes, cores = recurrence.sizes, device.compute_units
    weights = sum(own.stage.gates * own.stage.channels * product.terms for own in stages for product in own.products)
    by_rows = "rows", (1, min(cores, sizes.batch))
    panels = max(own.panels for own in stages)
    along_channels = min(cores, panels)
    if along_channels == 1 or sizes.layers * sizes.directions * sizes.steps * len(stages) > MAX_LAUNCHES:
        return [by_rows]
    along_rows = min(cores // along_channels, sizes.batch)
    by_channels = "channels", (along_channels, along_rows)
    share = ceil_div(panels, along_channels) / panels
    time_by_rows = weights * (ceil_div(sizes.batch, cores) + READING)
    time_by_channels = weights * share * (ceil_div(sizes.batch, along_rows) + READING) + len(stages) * LAUNCH
    return [by_rows, by_channels] if time_by_rows <= time_by_channels else [by_channels, by_rows]


def _plan(recurrence: Recurrence, launch: Launch, device: Device) -> Plan:
    def steps(arguments: Mapping[str, int]) -> list[Launch]:
        if launch.grid[0] == 1:
            return [with_arguments(launch, arguments)]
        phases = range(launch.scalars["phases"])
        return [with_arguments(launch, {**arguments, "first_phase": phase, "phases": 1}) for phase in phases]

    return assemble(recurrence, steps, on_gemm_core, device, device.lanes)
