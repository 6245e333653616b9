"""Forward convolution whose groups are too narrow for the register tile: one vector of outputs at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Bound, Index, ceil_div, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.cl.register_tile.product import Factor
from primlib.planning import resolve_layouts
from primlib.primitives.conv import ConvForward
from primlib.tags import format_tag


@dataclass(frozen=True)
class Lines:
    """dst as lines along one dim. The indices depend on `line`, on `position` in it, and on the taps."""

    length: int
    width: int
    taps: dict[str, int]  # each loop variable's count
    src: Factor
    weights: Factor
    coordinates: tuple[Index, ...]
    epilogue: Epilogue

    @property
    def vectors(self) -> int:
        return ceil_div(self.length, self.width)

    def corners(self, position: Index) -> list[Bound]:
        """Bounds that hold if every lane's whole window lies inside src."""
        first = self.src.at(position=position.at(0), **dict.fromkeys(self.taps, 0))
        last = self.src.at(position=position.at(self.width - 1), **{tap: n - 1 for tap, n in self.taps.items()})
        return [*first.bounds, *last.bounds]


def is_depthwise(op: ConvForward) -> bool:
    return op.groups > 1 and op.group_inputs == 1 and op.group_outputs <= 2


def plan_depthwise(op: ConvForward, attr: Attr, device: Device) -> Plan:
    blocked = format_tag(tuple(range(op.weights.ndim)), ((0, device.lanes),))
    descs = resolve_layouts(op, attr, src="axb", dst="axb", weights=blocked)
    src, weights, dims = Tensor("src", descs["src"]), Tensor("weights", descs["weights"]), op.dst.dims
    along = 1 if src.desc.digits[-1].dim == 1 else len(dims) - 1
    others = [size for dim, size in enumerate(dims) if dim != along]
    coordinates = unravel(var("line"), others)
    coordinates.insert(along, var("position"))
    image, channel, *outputs = coordinates
    loops = {f"tap{i}": axis.kernel for i, axis in enumerate(op.axes)}
    taps = [var(name, count) for name, count in loops.items()]
    inputs = [axis.source(output, tap) for axis, output, tap in zip(op.axes, outputs, taps)]
    group, output = unravel(channel, [op.groups, op.group_outputs])
    inside = tuple(Bound(position, axis.input) for axis, position in zip(op.axes, inputs) if axis.is_padded)
    plan = Lines(
        length=dims[along],
        width=min(device.lanes, 1 << (dims[along].bit_length() - 1)),
        taps=loops,
        src=Factor(src, src.at([image, group, *inputs]), inside),
        weights=Factor(weights, weights.at(op.weights_coordinates(group, output, 0, taps))),
        coordinates=tuple(coordinates),
        epilogue=Epilogue.of(descs, attr),
    )
    lines, tensors = math.prod(others), (src, weights, *plan.epilogue.tensors)
    grid = (min(lines, device.compute_units),)
    return Plan(
        descs, (Launch("conv/depthwise_cpu.cl.mako", plan, tensors, grid, (1,), {"lines": lines}),), "depthwise"
    )
