"""Convolution with one channel in each group, on a GPU. It does so little arithmetic that memory sets its speed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.box import Box, fitting, inside, window_shapes
from primlib.cl.cores.stencil.kernel import GROUP, Stencil, inputs_of, require_stencil
from primlib.cl.cores.stencil.links import Link, periods, readers, sources
from primlib.cl.cores.stencil.registers import ScalarCode
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, unravel, var
from primlib.cl.ops.conv.support import require_direct
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.expr import Expr, lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.runtime.backend import implementation
from primlib.tags import format_tag

RESIDENT = 512  # work-items for each compute unit that the weights' gradient aims at; each one leaves partial sums


@implementation("cl:conv:depthwise_gpu")
def forward_depthwise(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _resolve(op, attr, device)
    inputs, epilogues = inputs_of(descs, "src", "weights"), (Epilogue.of(descs, attr),)
    for box in fitting(descs["dst"], window_shapes(descs["dst"]), _taps(op)):
        yield Plan(descs, (Stencil(op, _forward, box, inputs, epilogues).launch(device),), box.label)


@implementation("cl:conv:depthwise_gpu")
def backward_data_depthwise(op: ConvBackwardData, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _resolve(op, attr, device)
    inputs, epilogues = inputs_of(descs, "diff_dst", "weights"), (Epilogue.of(descs, attr, "diff_src"),)
    taps = ceil_div(_taps(op), math.prod(periods(op.axes)))
    for box in fitting(descs["diff_src"], window_shapes(descs["diff_src"]), taps, periods(op.axes)):
        yield Plan(descs, (Stencil(op, _backward_data, box, inputs, epilogues).launch(device),), box.label)


@implementation("cl:conv:depthwise_gpu")
def backward_weights_depthwise(op: ConvBackwardWeights, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _resolve(op, attr, device)
    boxes = fitting(descs["diff_dst"], window_shapes(descs["diff_dst"]), _taps(op))
    for box, resident in [*((box, RESIDENT) for box in boxes), (boxes[0], RESIDENT * 3)]:
        sums = WeightSums.of(op, descs, box, device, resident)
        yield Plan(descs, sums.launches(device), f"{box.label}@{resident}")


@dataclass(frozen=True)
class WeightSums:
    """Two stages, with a fixed order of summation.

    In the first, a work-item sums each tap over its box in a share of the images. In the second, a work-group of
    `across` channels by `depth` work-items adds up those partial sums for one tap. The bias is one more tap.
    """

    op: ConvBackwardWeights
    box: Box  # over diff_dst, with a share in place of each image
    inputs: tuple[Tensor, ...]
    partial: Tensor  # (share, channel, *box, tap)
    outputs: tuple[Tensor, ...]
    across: int
    depth: int

    @staticmethod
    def of(op: ConvBackwardWeights, descs: Descs, box: Box, device: Device, resident: int) -> WeightSums:
        desc, (_, _, *places) = box.desc, box.counts.dims
        most = ceil_div(device.compute_units * resident, math.prod(box.counts.dims[1:]))
        shares = ceil_div(op.batch, ceil_div(op.batch, most))
        order = (0, desc.ndim, *(dim for dim in box.counts._order if dim))
        dims = (shares, op.groups, *places, _taps(op) + bool(op.diff_bias))
        partial = Tensor("partial", MemoryDesc(dims, layout=format_tag(order, ())), writes=True, scratch=0)
        largest = 1 << min(device.max_group, device.local_memory // 4, 1024).bit_length() - 1
        across = min(8, largest) if inner_dim(desc) == 1 else 1
        depth = min(largest // across, 1 << (most * math.prod(places) // 16).bit_length())
        box = Box(MemoryDesc((shares, *desc.dims[1:]), desc.dtype).like(desc), box.extents, 1)
        outputs = tuple(Tensor(name, descs[name], True) for name in ("diff_weights", "diff_bias") if name in descs)
        return WeightSums(op, box, inputs_of(descs, "src", "diff_dst"), partial, outputs, across, depth)

    def launches(self, device: Device) -> tuple[Launch, Launch]:
        shares, channels, *places, taps = self.partial.desc.dims
        tensors, scalars = (*self.inputs, self.partial), {"images": self.op.batch, "shares": shares}
        first = self.box.walk.launch("ops/conv/depthwise_gpu.cl.mako", self, tensors, device, scalars, group=GROUP)
        tensors, scalars = (
            (Tensor("partial", self.partial.desc, scratch=0), *self.outputs),
            {"parts": shares * math.prod(places)},
        )
        grid, group = (ceil_div(channels, self.across) * taps,), (self.across * self.depth,)
        return first, Launch("ops/conv/depthwise_sum_gpu.cl.mako", self, tensors, grid, group, scalars)

    def unroll(self) -> tuple[ScalarCode, dict[tuple[Index, int], tuple[str, str]]]:
        """One image's work. For each channel and tap: the accumulator, and its next value."""
        registers = ScalarCode(self.inputs)
        names: dict[tuple[Index, int], str] = {}
        sums: dict[tuple[Index, int], Expr] = {}
        for vector in self.box.vectors():
            _, channel, *outputs = element = [var("image"), *vector[1:]]
            gradient, links = registers.read("diff_dst", element), sources(self.op.axes, outputs)
            factors = [registers.read("src", [*element[:2], *inputs]) for _, inputs in links]
            for tap, factor in enumerate(factors + [lift(1)] * bool(self.op.diff_bias)):
                names.setdefault((channel, tap), f"sum{len(names)}")
                before = sums.get((channel, tap), variable(names[channel, tap]))
                after = registers.call("fma", gradient, factor, before)
                sums[channel, tap] = registers.when(inside(self.box.desc, element), after, before)
        return registers, {key: (names[key], registers.name(value)) for key, value in sums.items()}

    def slot(self, channel: Index, tap: int) -> tuple[Index, list[Bound]]:
        """Where the first stage leaves a sum, and whether its channel exists."""
        share, _, *place = self.box.place
        return self.partial.at([share, channel, *place, tap]), [Bound(channel, self.op.groups)]

    def part(self, number: Index, channel: Index, tap: Index) -> Index:
        """Where the second stage finds it."""
        places = self.partial.desc.dims[2:-1]
        return self.partial.at(
            [number // math.prod(places), channel, *unravel(number % math.prod(places), places), tap]
        )

    def weight(self, channel: Index, tap: Index) -> Index:
        taps = unravel(tap, [axis.kernel for axis in self.op.axes])
        return self.outputs[0].at(self.op.weights_coordinates(channel, 0, 0, taps))


def _resolve(op: ConvOp, attr: Attr, device: Device) -> Descs:
    device.require_family("gpu")
    shape = f"{op.group_inputs} input and {op.group_outputs} output channels"
    require(op.group_inputs == op.group_outputs == 1, f"a group has {shape}; needs one of each")
    require_direct(op)
    require_stencil(op, device)
    descs, weights = resolve_layouts(op, attr), op.roles[1]
    if inner_dim(descs[op.roles[2]]) != 1:
        return descs
    return resolve_layouts(op, attr, **{weights: format_tag((*range(1, descs[weights].ndim), 0), ())})  # channels last


def _taps(op: ConvOp) -> int:
    return math.prod(axis.kernel for axis in op.axes)


def _forward(op: ConvForward, registers: ScalarCode, element: list[Index]) -> list[Expr]:
    return [_convolve(op, registers, "src", element, sources(op.axes, element[2:]))]


def _backward_data(op: ConvBackwardData, registers: ScalarCode, element: list[Index]) -> list[Expr]:
    return [_convolve(op, registers, "diff_dst", element, readers(op.axes, element[2:]))]


def _convolve(op: ConvOp, registers: ScalarCode, name: str, element: Sequence[Index], links: Iterable[Link]) -> Expr:
    (image, channel), result = element[:2], lift(0)
    for tap, place in links:
        bounds = [Bound(channel, op.groups), *(Bound(step, axis.kernel) for step, axis in zip(tap, op.axes))]
        weight = registers.read("weights", op.weights_coordinates(channel, 0, 0, tap), bounds=bounds)
        result = registers.call("fma", registers.read(name, [image, channel, *place]), weight, result)
    return result
