"""Shuffle is a copy that reads its axis as a transposed matrix."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.channel_moves import Origin, move_launches, require_movable
from primlib.cl.cores.elementwise.part import Kernels, Part, RemappedTensor, copy_between, domain_coordinates
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.cores.threads.loops import is_always_empty
from primlib.cl.device import Device
from primlib.cl.index import Index
from primlib.cl.plan import Plan, Tensor
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.shuffle import Shuffle, ShuffleBackward, ShuffleForward


def describe(op: Shuffle, attr: Attr, descs: Descs, device: Device) -> Kernels:
    source_name, target_name = op.descs
    source = Tensor(source_name, descs[source_name])
    target = Tensor(target_name, descs[target_name], writes=True)
    if is_always_empty(target.desc):
        return []
    place = domain_coordinates(target.desc)
    place[op.axis] = _origin(op, place[op.axis], target.size(op.axis))
    # A CPU gathers the lanes from the few cache lines that hold a pixel's channels.
    may_gather = (source_name,) if device.family == "cpu" and source.desc.order == target.desc.order else ()
    return [[Part.of(copy_between(RemappedTensor.of(source, place), target), may_gather=may_gather)]]


@implementation("cl:shuffle:lanes_cpu", takes=("f64", "s64"))
def lanes_cpu(op: Shuffle, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = resolve_layouts(op, attr)
    source_name, target_name = op.descs
    source = Tensor(source_name, descs[source_name])
    target = Tensor(target_name, descs[target_name], writes=True)
    require_movable(op, [source], target, op.axis, device)
    channels = target.desc.dims[op.axis]
    origins = [Origin(source, _origin(op, Index(channel), channels).constant) for channel in range(channels)]
    yield Plan(descs, move_launches(origins, target, op.axis, device))


def _origin(op: Shuffle, position: Index, size: Index | int) -> Index:
    """Where along the axis the element comes from that goes to `position`."""
    groups = size // op.group_size
    rows, columns = (groups, op.group_size) if isinstance(op, ShuffleForward) else (op.group_size, groups)
    return position % rows * columns + position // rows


IMPLEMENTATIONS = dict.fromkeys(
    (ShuffleForward, ShuffleBackward), (lanes_cpu, *vector_then_generic("shuffle", describe))
)
