"""Forward convolution on the register tile: rows are output pixels, columns are a group's output channels."""

from __future__ import annotations

import math
from collections.abc import Iterator

from primlib.attr import Attr
from primlib.backend import implementation
from primlib.cl.conv.depthwise_cpu import is_depthwise, plan_depthwise
from primlib.cl.conv.support import require_direct
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Bound, Index, unravel
from primlib.cl.plan import Plan, Tensor
from primlib.cl.register_tile.blocking import Tile
from primlib.cl.register_tile.product import BATCH, COLUMN, ROW, SEGMENT, TERM, Factor, Product, require_vectors
from primlib.planning import require_elements, resolve_layouts
from primlib.primitives.conv import ConvForward
from primlib.tags import format_tag

SHORT_SEGMENT = 16  # with fewer channels, a segment spans a row of taps


@implementation("cl:conv:direct_cpu")
def direct_cpu(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_direct(op)
    require_elements(op)
    yield (plan_depthwise if is_depthwise(op) else _plan_product)(op, attr, device)


def _plan_product(op: ConvForward, attr: Attr, device: Device) -> Plan:
    pixels = [op.batch, *(axis.output for axis in op.axes)]
    tile = Tile.of(device, math.prod(pixels), op.group_outputs)
    descs = resolve_layouts(op, attr, src="axb", dst="axb", weights=_weights_layout(op, tile))
    src, weights = Tensor("src", descs["src"]), Tensor("weights", descs["weights"])

    depth = [*(axis.kernel for axis in op.axes), op.group_inputs]
    split = -2 if op.group_inputs < SHORT_SEGMENT else -1
    *taps, channel = *unravel(SEGMENT, depth[:split]), *unravel(TERM, depth[split:])
    image, *outputs = unravel(ROW, pixels)
    group = BATCH if op.groups > 1 else Index()
    inputs = [axis.source(output, tap) for axis, output, tap in zip(op.axes, outputs, taps)]
    inside = tuple(Bound(position, axis.input) for axis, position in zip(op.axes, inputs) if axis.is_padded)
    product = Product(
        batches=op.groups,
        rows=math.prod(pixels),
        columns=op.group_outputs,
        segments=math.prod(depth[:split]),
        terms=math.prod(depth[split:]),
        left=Factor(src, src.at([image, group * op.group_inputs + channel, *inputs]), inside),
        right=Factor(weights, weights.at(op.weights_coordinates(group, COLUMN, channel, taps))),
        coordinates=(image, group * op.group_outputs + COLUMN, *outputs),
        epilogue=Epilogue.of(descs, attr),
        tile=tile,
    )
    return Plan(descs, (product.launch(device),), product.label)


def _weights_layout(op: ConvForward, tile: Tile) -> str:
    """Panels of output channels, each ordered by tap and then by input channel."""
    output = int(op.has_group_dim)
    order = (*range(output + 1), *range(output + 2, op.weights.ndim), output + 1)
    straddles_groups = op.groups > 1 and not op.has_group_dim and op.group_outputs % tile.width
    return format_tag(order, ((output, op.group_outputs if straddles_groups else tile.width),))
