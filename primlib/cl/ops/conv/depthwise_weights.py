"""The gradient of a depthwise convolution's weights on a GPU, in two launches with a fixed order of summation.

In the first, a work-item sums each tap's products over one tile of diff_dst, in its share of the images. In the second,
a work-group adds up those partial sums for one tap of a few channels. The bias is one more tap, whose input is 1.
If the sums of a whole window would not fit its registers, a work-item takes only the taps in one row of the window.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from primlib.cl.cores.stencil.gpu import GROUP
from primlib.cl.cores.stencil.scalar_code import ScalarCode
from primlib.cl.cores.stencil.stencil import batch_size, inputs_of
from primlib.cl.cores.stencil.taps import taps_of_output
from primlib.cl.cores.stencil.tile import StencilTile, element_bounds, place_name
from primlib.cl.cores.stencil.window_rows import row_taps_of_output, rows_of_output
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, argument, ceil_div, power_of_two_within, unravel, var
from primlib.cl.plan import Launch, Tensor, scalars_in
from primlib.dtypes import DTYPES
from primlib.expr import Expr, lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.conv import ConvBackwardWeights, ConvOp
from primlib.tags import format_tag

LARGEST_FINAL_GROUP = 1024  # work-items
COALESCED_CHANNELS = 8  # that a work-group of the second launch takes, if their partial sums lie side by side
SUMS_PER_MEMBER = 16  # a team of the second launch grows until each member has at most this many partial sums


@dataclass
class TapAccumulator:
    """The variable in which a work-item sums one tap of one channel."""

    name: str
    offset: Index  # where its final value goes among the partial sums
    bounds: list[Bound]  # within which it is stored
    updated: Expr  # its value after the current image


@dataclass(frozen=True)
class DepthwisePartialSums:
    """The plan of depthwise_partial_sums.cl.mako."""

    op: ConvBackwardWeights
    tile: StencilTile  # over diff_dst, but its first dim counts the shares of the images
    inputs: tuple[Tensor, ...]
    partial_sums: Tensor  # its dims are the share, the channel, the tile along each spatial dim, and the tap
    window_rows: int  # that have work-items of their own, along the grid's second dim

    @property
    def images(self) -> Index | int:
        return batch_size(self.inputs[0])

    @property
    def shares(self) -> Index | int:
        return batch_size(self.partial_sums)

    def unroll(self) -> tuple[ScalarCode, list[tuple[TapAccumulator, str]]]:
        """The code for the tile in the image `image`, and each accumulator with the C of its updated value."""
        code = ScalarCode(self.inputs)
        accumulators: dict[tuple[Index, int], TapAccumulator] = {}
        taps_of = row_taps_of_output if self.window_rows > 1 else taps_of_output
        for _, channel, *output in self.tile.vectors():
            element = [var("image"), channel, *output]
            code.comment(f"The products of diff_dst at {place_name(element)}.")
            gradient = code.read("diff_dst", element)
            inputs = [code.read("src", [*element[:2], *tap.other_end]) for tap in taps_of(self.op.axes, output)]
            if self.op.diff_bias:
                inputs.append(lift(1))
            # Past the edge the gradient reads as 0, but the product must be skipped too, since src may be infinite.
            bounds = element_bounds(Tensor("diff_dst", self.tile.desc), element)
            for tap, value in enumerate(inputs):
                if (channel, tap) not in accumulators:
                    accumulators[channel, tap] = self._accumulator(channel, tap)
                accumulator = accumulators[channel, tap]
                total = code.fma("sum", gradient, value, accumulator.updated)
                accumulator.updated = code.select(bounds, total, accumulator.updated)
        return code, [(accumulator, code.emit(accumulator.updated)) for accumulator in accumulators.values()]

    def _accumulator(self, channel: Index, tap: int) -> TapAccumulator:
        name = f"total_c{channel.constant}_tap{tap}"
        share, _, *spatial = self.tile.position
        row = var("window_row", self.window_rows)
        taps_per_row = kernel_taps(self.op) // self.window_rows
        bounds = [Bound(channel, self.op.groups)]
        if tap < taps_per_row:
            in_window = row * taps_per_row + tap
        else:  # every row sums the bias, and the first one stores it
            in_window = Index(kernel_taps(self.op))
            bounds.append(Bound(row, 1))
        offset = self.partial_sums.at([share, channel, *spatial, in_window])
        return TapAccumulator(name, offset, bounds, variable(name))


@dataclass(frozen=True)
class DepthwiseFinalSums:
    """The plan of depthwise_final_sums.cl.mako. A work-group has a team for each of its channels, interleaved."""

    op: ConvBackwardWeights
    partial_sums: Tensor
    diff_weights: Tensor
    diff_bias: Tensor | None
    group_channels: int
    team_size: int

    @property
    def group(self) -> int:
        return self.group_channels * self.team_size

    @property
    def taps(self) -> int:
        """The number of taps, with that of the bias, which is the last."""
        return self.partial_sums.desc.dims[-1]

    @property
    def parts(self) -> Index:
        """The number of partial sums that one weight has: one for each share and each spatial tile."""
        shares, _, *tiles, _ = self.partial_sums.desc.dims
        return argument("parts", shares * math.prod(tiles))

    @property
    def tree_distances(self) -> list[int]:
        """For each level of the tree that merges a team's sums, how far apart the two sums of a pair lie."""
        levels = self.team_size.bit_length() - 1
        return [self.group >> level for level in range(1, levels + 1)]

    @property
    def partial_sum_offset(self) -> Index:
        """Where the partial sum number `part` of `channel` and `tap` lies."""
        tiles = self.partial_sums.desc.dims[2:-1]
        share = var("part") // math.prod(tiles)
        spatial = unravel(var("part") % math.prod(tiles), tiles)
        return self.partial_sums.at([share, var("channel"), *spatial, var("tap")])

    @property
    def weight_offset(self) -> Index:
        in_window = unravel(var("tap"), [axis.kernel for axis in self.op.axes])
        return self.diff_weights.at(self.op.weights_coordinates(var("channel"), 0, 0, in_window))


def kernel_taps(op: ConvOp) -> int:
    return math.prod(axis.kernel for axis in op.axes)


def weight_gradient_launches(
    op: ConvBackwardWeights, descs: Descs, tile: StencilTile, by_rows: bool, resident_items: int, device: Device
) -> tuple[Launch, Launch]:
    """The two launches. The images are divided into enough shares to give each compute unit `resident_items`."""
    window_rows = rows_of_output(op.axes) if by_rows else 1
    wanted_shares = ceil_div(device.compute_units * resident_items, window_rows * math.prod(tile.counts[1:]))
    images_per_share = ceil_div(op.batch, wanted_shares)
    shares = ceil_div(op.batch, images_per_share)

    # Within a share and a tap, the partial sums lie in the order of the work-items, so that their stores coalesce.
    tap_dim = tile.desc.ndim
    order = (0, tap_dim, *(dim for dim in tile.order if dim != 0))
    taps = kernel_taps(op) + 1 if op.diff_bias else kernel_taps(op)
    desc = MemoryDesc((shares, op.groups, *tile.counts[2:], taps), layout=format_tag(order, ()))
    partial_sums = Tensor("partial_sums", desc, scratch=0)
    return (
        _partial_sums_launch(op, descs, tile, window_rows, replace(partial_sums, writes=True), device),
        _final_sums_launch(op, descs, tile, partial_sums, wanted_shares, device),
    )


def _partial_sums_launch(
    op: ConvBackwardWeights, descs: Descs, tile: StencilTile, window_rows: int, partial_sums: Tensor, device: Device
) -> Launch:
    shares = partial_sums.desc.dims[0]
    by_share = MemoryDesc((shares, *tile.desc.dims[1:]), tile.desc.dtype).like(tile.desc)
    inputs = inputs_of(descs, "src", "diff_dst")
    plan = DepthwisePartialSums(op, StencilTile(by_share, tile.extents, width=1), inputs, partial_sums, window_rows)
    template = "ops/conv/depthwise_partial_sums.cl.mako"
    scalars = scalars_in(plan.images, plan.shares)
    launch = plan.tile.walk.launch(template, plan, (*inputs, partial_sums), device, scalars, group=GROUP)
    return replace(launch, grid=(*launch.grid, window_rows), group=(*launch.group, 1))


def _final_sums_launch(
    op: ConvBackwardWeights, descs: Descs, tile: StencilTile, partial_sums: Tensor, wanted_shares: int, device: Device
) -> Launch:
    """The size of a team follows `wanted_shares` and not the actual shares, so that it is the same for every batch."""
    limit = min(device.max_group, device.local_memory // DTYPES["f32"].size, LARGEST_FINAL_GROUP)
    largest_group = power_of_two_within(limit)
    group_channels = min(COALESCED_CHANNELS, largest_group) if tile.vector_dim == 1 else 1
    spatial_tiles = math.prod(tile.counts[2:])
    wanted_team = 1 << (wanted_shares * spatial_tiles // SUMS_PER_MEMBER).bit_length()
    team_size = min(wanted_team, largest_group // group_channels)

    outputs = {name: Tensor(name, descs[name], writes=True) for name in ("diff_weights", "diff_bias") if name in descs}
    diff_bias = outputs.get("diff_bias")
    plan = DepthwiseFinalSums(op, partial_sums, outputs["diff_weights"], diff_bias, group_channels, team_size)
    grid = (ceil_div(op.groups, group_channels) * plan.taps,)
    tensors = (partial_sums, *outputs.values())
    return Launch("ops/conv/depthwise_final_sums.cl.mako", plan, tensors, grid, (plan.group,), indices=[plan.parts])
