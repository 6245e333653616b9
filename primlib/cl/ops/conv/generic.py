"""Convolution for any valid problem, on the generic summation kernel: a work-item computes one output element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import Operand, product_epilogue
from primlib.cl.cores.summation import Summation
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, var
from primlib.cl.ops.conv.lowering import input_positions
from primlib.cl.ops.conv.support import require_direct
from primlib.cl.plan import Plan
from primlib.dtypes import DTYPES
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp


@implementation("cl:conv:ref", is_generic=True)
def forward_ref(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    """dst is the sum of src times weights over the taps and the group's input channels."""
    require_direct(op, DTYPES)
    descs = resolve_layouts(op, attr)
    walk = Walk.over(descs["dst"])
    image, channel, *outputs = walk.coordinates
    group = _group(op, channel, op.group_outputs)
    tap_loops, taps = _spatial_loops("k", [axis.kernel for axis in op.axes])
    inputs, bounds = input_positions(op, outputs, taps)
    weights_at = op.weights_coordinates(group, channel - group * op.group_outputs, var("ic"), taps)
    summation = Summation(
        walk,
        loops=tap_loops | {"ic": op.group_inputs},
        a=Operand.factor(op, descs, attr, "src", [image, group * op.group_inputs + var("ic"), *inputs]),
        b=Operand.factor(op, descs, attr, "weights", weights_at),
        epilogue=product_epilogue(op, descs, attr),
        arithmetic=Arithmetic.of(op, descs, attr, "src", "weights"),
        bounds=bounds,
    )
    yield Plan(descs, (summation.launch(device),))


@implementation("cl:conv:ref", is_generic=True)
def backward_data_ref(op: ConvBackwardData, attr: Attr, device: Device) -> Iterator[Plan]:
    """diff_src is the sum of diff_dst times weights over the group's output channels and the taps that reach it."""
    require_direct(op, DTYPES)
    descs = resolve_layouts(op, attr)
    walk = Walk.over(descs["diff_src"])
    image, channel, *inputs = walk.coordinates
    group = _group(op, channel, op.group_inputs)
    tap_loops, taps = _spatial_loops("k", [axis.kernel for axis in op.axes])
    outputs = []
    bounds = []
    for axis, position, tap in zip(op.axes, inputs, taps):
        scaled = position - axis.source(0, tap)  # the output coordinate times the stride, if this tap links one
        outputs.append(scaled // axis.stride)
        bounds += [Bound(scaled, axis.output * axis.stride), Bound(scaled % axis.stride, 1)]
    weights_at = op.weights_coordinates(group, var("oc"), channel - group * op.group_inputs, taps)
    summation = Summation(
        walk,
        loops=tap_loops | {"oc": op.group_outputs},
        a=Operand.factor(op, descs, attr, "diff_dst", [image, group * op.group_outputs + var("oc"), *outputs]),
        b=Operand.factor(op, descs, attr, "weights", weights_at),
        epilogue=product_epilogue(op, descs, attr),
        arithmetic=Arithmetic.of(op, descs, attr, "diff_dst", "weights"),
        bounds=tuple(bounds),
    )
    yield Plan(descs, (summation.launch(device),))


@implementation("cl:conv:ref", is_generic=True)
def backward_weights_ref(op: ConvBackwardWeights, attr: Attr, device: Device) -> Iterator[Plan]:
    """diff_weights is the sum of src times diff_dst over all output pixels, and diff_bias is that of diff_dst."""
    require_direct(op, DTYPES)
    descs = resolve_layouts(op, attr)
    pixel_loops, outputs = _spatial_loops("o", [axis.output for axis in op.axes])
    loops = {"image": op.batch} | pixel_loops

    walk = Walk.over(descs["diff_weights"])
    if op.has_group_dim:
        group, output_in_group, input_in_group, *taps = walk.coordinates
        channel = group * op.group_outputs + output_in_group
    else:
        channel, input_in_group, *taps = walk.coordinates
        group = _group(op, channel, op.group_outputs)
    inputs, bounds = input_positions(op, outputs, taps)
    src = Operand.of("src", descs["src"], [var("image"), group * op.group_inputs + input_in_group, *inputs])
    diff_dst = Operand.of("diff_dst", descs["diff_dst"], [var("image"), channel, *outputs])
    sums = [Summation(walk, loops, src, diff_dst, Epilogue.of(descs, attr, "diff_weights"), Arithmetic(), bounds)]

    if op.diff_bias:
        walk = Walk.over(descs["diff_bias"])
        diff_dst = Operand.of("diff_dst", descs["diff_dst"], [var("image"), *walk.coordinates, *outputs])
        ones = Operand(None)
        sums.append(Summation(walk, loops, diff_dst, ones, Epilogue.of(descs, attr, "diff_bias"), Arithmetic()))
    yield Plan(descs, tuple(summation.launch(device) for summation in sums))


def _spatial_loops(prefix: str, counts: Sequence[int]) -> tuple[dict[str, int], list[Index]]:
    """One loop for each spatial axis, such as "kh" and "kw", and the loops' variables."""
    letters = "dhw"[-len(counts) :]
    loops = {prefix + letter: count for letter, count in zip(letters, counts)}
    return loops, [var(name, count) for name, count in loops.items()]


def _group(op: ConvOp, channel: Index, per_group: int) -> Index:
    return channel // per_group if op.groups > 1 else Index()
