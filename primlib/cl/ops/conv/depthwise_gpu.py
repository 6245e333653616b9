"""Convolution with one channel in each group, on a GPU, through the stencil core. Memory sets its speed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.gpu import gpu_plans, require_gpu_stencil
from primlib.cl.cores.stencil.gpu_tiles import fitting_tiles, window_shapes
from primlib.cl.cores.stencil.scalar_code import ScalarCode
from primlib.cl.cores.stencil.stencil import Stencil, inputs_of
from primlib.cl.cores.stencil.taps import WindowTap, periods, taps_of_input, taps_of_output
from primlib.cl.cores.stencil.tile import place_name
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div
from primlib.cl.ops.conv.depthwise_weights import kernel_taps, weight_gradient_launches
from primlib.cl.ops.conv.support import require_direct
from primlib.cl.plan import Plan
from primlib.expr import Expr, lift
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.tags import format_tag

# The work-items for each compute unit that the weights' gradient aims at. More hide latency better, but each one
# leaves partial sums to add up.
RESIDENT_ITEMS = 512


@implementation("cl:conv:depthwise_gpu")
def forward_depthwise(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _require_depthwise(op, attr, device)
    stencil = Stencil(op, _forward, inputs_of(descs, "src", "weights"), (Epilogue.of(descs, attr),))
    tiles = fitting_tiles(stencil.output, window_shapes(stencil.output), kernel_taps(op))
    yield from gpu_plans(stencil, tiles, descs, device)


@implementation("cl:conv:depthwise_gpu")
def backward_data_depthwise(op: ConvBackwardData, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _require_depthwise(op, attr, device)
    epilogue = Epilogue.of(descs, attr, "diff_src")
    stencil = Stencil(op, _backward_data, inputs_of(descs, "diff_dst", "weights"), (epilogue,))
    taps_per_input = ceil_div(kernel_taps(op), math.prod(periods(op.axes)))
    tiles = fitting_tiles(stencil.output, window_shapes(stencil.output), taps_per_input, periods(op.axes))
    yield from gpu_plans(stencil, tiles, descs, device)


@implementation("cl:conv:depthwise_gpu")
def backward_weights_depthwise(op: ConvBackwardWeights, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _require_depthwise(op, attr, device)
    tiles = fitting_tiles(descs["diff_dst"], window_shapes(descs["diff_dst"]), kernel_taps(op))
    choices = [(tile, RESIDENT_ITEMS) for tile in tiles]
    choices.append((tiles[0], 3 * RESIDENT_ITEMS))
    for tile, resident_items in choices:
        launches = weight_gradient_launches(op, descs, tile, resident_items, device)
        yield Plan(descs, launches, f"{tile.label}@{resident_items}")


def _require_depthwise(op: ConvOp, attr: Attr, device: Device) -> Descs:
    """Decline, or resolve the layouts. If the images have their channels innermost, so do weights of layout "any"."""
    device.require_family("gpu")
    shape = f"{op.group_inputs} input and {op.group_outputs} output channels"
    require(op.group_inputs == op.group_outputs == 1, f"a group has {shape}; needs one of each")
    require_direct(op)
    require_gpu_stencil(op, device)
    descs = resolve_layouts(op, attr)
    _, weights, dst = op.roles
    if inner_dim(descs[dst]) != 1:
        return descs
    channels_last = format_tag((*range(1, descs[weights].ndim), 0), ())
    return resolve_layouts(op, attr, **{weights: channels_last})


def _forward(op: ConvForward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    return [_convolve(op, code, "src", element, taps_of_output(op.axes, element[2:]))]


def _backward_data(op: ConvBackwardData, code: ScalarCode, element: list[Index]) -> list[Expr]:
    return [_convolve(op, code, "diff_dst", element, taps_of_input(op.axes, element[2:]))]


def _convolve(op: ConvOp, code: ScalarCode, name: str, element: Sequence[Index], taps: Iterable[WindowTap]) -> Expr:
    """The sum, over `taps`, of the tap's weight times the element of the tensor `name` at its other end."""
    image, channel = element[:2]
    total = lift(0)
    for tap in taps:
        weight = _read_weight(op, code, channel, tap.in_window)
        total = code.fma("sum", code.read(name, [image, channel, *tap.other_end]), weight, total)
    return total


def _read_weight(op: ConvOp, code: ScalarCode, channel: Index, in_window: Sequence[Index]) -> Expr:
    bounds = [Bound(channel, op.groups), *(Bound(step, axis.kernel) for step, axis in zip(in_window, op.axes))]
    place = place_name([Index(), channel, *in_window])
    return code.read_within("weights", op.weights_coordinates(channel, 0, 0, in_window), bounds, place)
