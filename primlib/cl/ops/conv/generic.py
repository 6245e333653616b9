"""Convolution for any valid problem."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.summation import Element, Summation
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, var
from primlib.cl.ops.conv.support import require_direct
from primlib.cl.plan import Plan
from primlib.dtypes import DTYPES
from primlib.planning.require import resolve_layouts
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.runtime.backend import implementation


@implementation("cl:conv:ref")
def forward_ref(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_direct(op, DTYPES)
    descs = resolve_layouts(op, attr)
    factor = partial(Element.of, op, descs, attr)
    walk = Walk.over(descs["dst"])
    image, channel, *outputs = walk.coordinates
    group, loops, taps = _group(op, channel, op.group_outputs), *_loops("k", [axis.kernel for axis in op.axes])
    inputs = [axis.source(output, tap) for axis, output, tap in zip(op.axes, outputs, taps)]
    factors = (
        factor("src", [image, group * op.group_inputs + var("ic"), *inputs]),
        factor("weights", op.weights_coordinates(group, channel - group * op.group_outputs, var("ic"), taps)),
    )
    loops, epilogue = loops | {"ic": op.group_inputs}, Epilogue.of(descs, attr, op=op, dequantizes=True)
    yield Plan(descs, (Summation(walk, loops, factors, epilogue, _inside(op, inputs), op.semiring).launch(device),))


@implementation("cl:conv:ref")
def backward_data_ref(op: ConvBackwardData, attr: Attr, device: Device) -> Iterator[Plan]:
    require_direct(op, DTYPES)
    descs = resolve_layouts(op, attr)
    factor = partial(Element.of, op, descs, attr)
    walk = Walk.over(descs["diff_src"])
    image, channel, *inputs = walk.coordinates
    group, loops, taps = _group(op, channel, op.group_inputs), *_loops("k", [axis.kernel for axis in op.axes])
    outputs, bounds = [], []
    for axis, position, tap in zip(op.axes, inputs, taps):
        scaled = position - axis.source(0, tap)  # the output coordinate times the stride, if this tap links one
        outputs.append(scaled // axis.stride)
        bounds += [Bound(scaled, axis.output * axis.stride), Bound(scaled % axis.stride, 1)]
    factors = (
        factor("diff_dst", [image, group * op.group_outputs + var("oc"), *outputs]),
        factor("weights", op.weights_coordinates(group, var("oc"), channel - group * op.group_inputs, taps)),
    )
    loops, epilogue = loops | {"oc": op.group_outputs}, Epilogue.of(descs, attr, "diff_src", op=op, dequantizes=True)
    yield Plan(descs, (Summation(walk, loops, factors, epilogue, tuple(bounds)).launch(device),))


@implementation("cl:conv:ref")
def backward_weights_ref(op: ConvBackwardWeights, attr: Attr, device: Device) -> Iterator[Plan]:
    require_direct(op, DTYPES)
    descs = resolve_layouts(op, attr)
    factor = partial(Element.of, op, descs, attr)
    walk = Walk.over(descs["diff_weights"])
    *leading, source = walk.coordinates[: -len(op.axes)]
    channel = leading[0] * op.group_outputs + leading[1] if op.has_group_dim else leading[0]
    group = leading[0] if op.has_group_dim else _group(op, channel, op.group_outputs)
    loops, outputs = _loops("o", [axis.output for axis in op.axes])
    loops, taps = {"image": op.batch} | loops, walk.coordinates[-len(op.axes) :]
    inputs = [axis.source(output, tap) for axis, output, tap in zip(op.axes, outputs, taps)]
    factors = (
        factor("src", [var("image"), group * op.group_inputs + source, *inputs]),
        factor("diff_dst", [var("image"), channel, *outputs]),
    )
    sums = [Summation(walk, loops, factors, Epilogue.of(descs, attr, "diff_weights"), _inside(op, inputs))]
    if op.diff_bias:
        walk = Walk.over(descs["diff_bias"])
        gradient = factor("diff_dst", [var("image"), *walk.coordinates, *outputs])
        sums.append(Summation(walk, loops, (gradient,), Epilogue.of(descs, attr, "diff_bias")))
    yield Plan(descs, tuple(summation.launch(device) for summation in sums))


def _loops(prefix: str, counts: list[int]) -> tuple[dict[str, int], list[Index]]:
    """One loop for each spatial axis, and their variables."""
    loops = {prefix + letter: count for letter, count in zip("dhw"[-len(counts) :], counts)}
    return loops, [var(name, count) for name, count in loops.items()]


def _group(op: ConvOp, channel: Index, per_group: int) -> Index:
    return channel // per_group if op.groups > 1 else Index()


def _inside(op: ConvOp, inputs: list[Index]) -> tuple[Bound, ...]:
    return tuple(Bound(position, axis.input) for axis, position in zip(op.axes, inputs) if axis.is_padded)
