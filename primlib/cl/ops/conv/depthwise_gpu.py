"""Convolution with one channel in each group, on a GPU, through the stencil core. Memory sets its speed."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.codegen.runtime_dims import with_varying_operands
from primlib.cl.cores.stencil import window_rows
from primlib.cl.cores.stencil.gpu import (
    FLOAT_TYPES,
    GpuStencilKernel,
    gpu_plan,
    require_gpu_stencil,
    tile_label,
)
from primlib.cl.cores.stencil.gpu_tiles import (
    fitting_tiles,
    inputs_under,
    outputs_over,
    row_shapes,
    tile_rank,
    window_shapes,
)
from primlib.cl.cores.stencil.scalar_code import ScalarCode
from primlib.cl.cores.stencil.stencil import Stencil, inputs_of, with_varying_images
from primlib.cl.cores.stencil.taps import WindowTap, periods, taps_of_input, taps_of_output
from primlib.cl.cores.stencil.tile import StencilTile, at_bucket, element_bounds, place_name
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div
from primlib.cl.ops.conv.depthwise_weights import kernel_taps, weight_gradient_launches
from primlib.cl.ops.conv.support import has_channels_last, require_direct
from primlib.cl.plan import Plan, Tensor
from primlib.dtypes import BYTE_TYPES
from primlib.expr import Expr, lift
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.primitives.window import Axis
from primlib.tags import format_tag

# The work-items for each compute unit that the weights' gradient aims at. More hide latency better, but each one
# leaves partial sums to add up.
RESIDENT_ITEMS = 512
MAX_INTEGER_TAPS = 2**24 // 255**2  # a float holds the sum of this many products of bytes exactly

Taps = Callable[[Sequence[Axis], Sequence[Index]], Iterator[WindowTap]]  # gives those of one element
Reach = Callable[[StencilTile, Sequence[Axis]], int]  # counts the elements at the other end of a tile's taps


@dataclass(frozen=True)
class DepthwiseRule:
    """An element is the sum, over its taps, of the tap's weight times the element of `image` at the other end."""

    image: Tensor
    taps: Taps
    zero_points: Tensor | None = None  # of `image`

    def __call__(self, op: ConvOp, code: ScalarCode, element: list[Index]) -> list[Expr]:
        batch, channel, *position = element
        total = lift(0)
        for tap in self.taps(op.axes, position):
            in_window = [Bound(step, axis.kernel) for step, axis in zip(tap.in_window, op.axes)]
            coordinates = op.weights_coordinates(channel, 0, 0, tap.in_window)
            place = place_name([Index(), channel, *tap.in_window])
            weight = code.read_within("weights", coordinates, [Bound(channel, op.groups), *in_window], place)
            total = code.fma("sum", self._read(code, [batch, channel, *tap.other_end], in_window), weight, total)
        return [total]

    def _read(self, code: ScalarCode, coordinates: list[Index], in_window: list[Bound]) -> Expr:
        """An element of the image, less its zero point. It is 0 in the padding, and for a tap past the window."""
        bounds = [*element_bounds(self.image, coordinates), *in_window]
        value = code.read_within(self.image.name, coordinates, bounds, place_name(coordinates))
        if self.zero_points is None:
            return value
        per_channel = [Index(), coordinates[1], *[Index()] * len(in_window)]
        zero_point = code.read_within(self.zero_points.name, per_channel, bounds[:1], place_name(per_channel))
        return code.select(bounds, value - zero_point, 0)


@implementation("cl:conv:depthwise_gpu")
def forward_depthwise(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _require_depthwise(op, attr, device, FLOAT_TYPES + BYTE_TYPES)
    zero_points = _require_exact_integers(op, attr, descs)
    descs = with_varying_images(op, attr, descs)
    epilogue = with_varying_operands(Epilogue.of(descs, attr, op=op, dequantizes=True))
    src, weights = inputs_of(descs, "src", "weights")
    inputs = (src, weights, zero_points) if zero_points else (src, weights)
    for tile, by_rows in _ranked_tiles(op, at_bucket(descs["dst"]), inputs_under, device):
        rule = DepthwiseRule(src, window_rows.row_taps_of_output if by_rows else taps_of_output, zero_points)
        rows = window_rows.rows_of_output(op.axes) if by_rows else 1
        yield gpu_plan(GpuStencilKernel(Stencil(op, rule, inputs, (epilogue,)), tile, rows), descs, device)


@implementation("cl:conv:depthwise_gpu")
def backward_data_depthwise(op: ConvBackwardData, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = with_varying_images(op, attr, _require_depthwise(op, attr, device))
    epilogue = with_varying_operands(Epilogue.of(descs, attr, "diff_src"))
    inputs = inputs_of(descs, "diff_dst", "weights")
    for tile, by_rows in _ranked_tiles(op, at_bucket(descs["diff_src"]), outputs_over, device):
        rule = DepthwiseRule(inputs[0], window_rows.row_taps_of_input if by_rows else taps_of_input)
        rows = window_rows.rows_of_input(op.axes) if by_rows else 1
        yield gpu_plan(GpuStencilKernel(Stencil(op, rule, inputs, (epilogue,)), tile, rows), descs, device)


@implementation("cl:conv:depthwise_gpu")
def backward_weights_depthwise(op: ConvBackwardWeights, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _require_depthwise(op, attr, device)
    tiles = _ranked_tiles(op, descs["diff_dst"], inputs_under, device)
    choices = [(*choice, RESIDENT_ITEMS) for choice in tiles]
    choices.append((*tiles[0], 3 * RESIDENT_ITEMS))
    for tile, by_rows, resident_items in choices:
        launches = weight_gradient_launches(op, descs, tile, by_rows, resident_items, device)
        yield Plan(descs, launches, f"{tile_label(tile, by_rows)}@{resident_items}")


def _ranked_tiles(op: ConvOp, tiled: MemoryDesc, reach: Reach, device: Device) -> list[tuple[StencilTile, bool]]:
    """The tiles, best first, each with whether it takes the window a row at a time. That needs fewer registers."""
    is_backward_data = isinstance(op, ConvBackwardData)
    tile_periods = periods(op.axes) if is_backward_data else [1] * len(op.axes)
    rows = window_rows.rows_of_input(op.axes) if is_backward_data else window_rows.rows_of_output(op.axes)

    def live_values(axes: Sequence[Axis], tile: StencilTile) -> int:
        weights = tile.extents[1] * math.prod(axis.kernel for axis in axes)
        return reach(tile, axes) + weights + tile.size

    ranks = {}
    for by_rows in (False, True) if rows > 1 else (False,):
        axes = window_rows.one_row(op.axes) if by_rows else op.axes
        shapes = row_shapes(tiled) if by_rows else window_shapes(tiled)
        taps = ceil_div(
            math.prod(axis.kernel for axis in axes), math.prod(tile_periods[-1:] if by_rows else tile_periods)
        )
        for tile in fitting_tiles(tiled, shapes, taps, partial(live_values, axes), device, tile_periods):
            shares_no_input = tile.size == tile.width  # so every tap of every output takes two loads
            ranks[tile, by_rows] = *tile_rank(tile, live_values(axes, tile), device), shares_no_input
    return sorted(ranks, key=ranks.__getitem__)


def _require_depthwise(op: ConvOp, attr: Attr, device: Device, types: Collection[str] = FLOAT_TYPES) -> Descs:
    """Decline, or resolve the layouts. If the images have their channels innermost, so do weights of layout "any"."""
    device.require_family("gpu")
    shape = f"{op.group_inputs} input and {op.group_outputs} output channels"
    require(op.group_inputs == op.group_outputs == 1, f"a group has {shape}; needs one of each")
    require_direct(op, types)
    require_gpu_stencil(op, device, (*types, "s32"))
    descs = resolve_layouts(op, attr)
    _, weights, dst = op.roles
    if not has_channels_last(descs[dst].with_varying(op.descs[dst].varying)):
        return descs
    channels_last = format_tag((*range(1, descs[weights].ndim), 0), ())
    return resolve_layouts(op, attr, **{weights: channels_last})


def _require_exact_integers(op: ConvForward, attr: Attr, descs: Descs) -> Tensor | None:
    """Decline unless floats sum integer factors exactly and all scales can wait. Return src's zero points, if any.

    A zero point is taken to lie in the range of src's type. With one far outside, the sums round as floats do.
    """
    if op.src.dtype in BYTE_TYPES:
        taps = kernel_taps(op)
        require(taps <= MAX_INTEGER_TAPS, f"the window has {taps} taps of integers; needs at most {MAX_INTEGER_TAPS}")
    src, weights = (Dequantization.of(op, descs, attr, name) for name in ("src", "weights"))
    require(not (src.scales or weights.scales), "a scale changes within a sum; needs scales that apply to a whole sum")
    require(not weights.zero_points, "the weights have zero points; needs none")
    if src.zero_points:
        mask = attr.zero_points["src"].mask
        require(mask in (0, 2), f"src_zero_points has mask {mask}; needs one value, or one for each channel")
    return src.zero_points
