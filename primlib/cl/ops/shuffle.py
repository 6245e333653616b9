"""Shuffle is a copy that reads its axis as a transposed matrix."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.cores.elementwise.part import Kernels, Part, RemappedTensor, copy_between, domain_coordinates
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.cores.threads.loops import is_always_empty
from primlib.cl.device import Device
from primlib.cl.plan import Tensor
from primlib.op import Descs
from primlib.primitives.shuffle import Shuffle, ShuffleBackward, ShuffleForward


def describe(op: Shuffle, attr: Attr, descs: Descs, device: Device) -> Kernels:
    source_name, target_name = op.descs
    source = Tensor(source_name, descs[source_name])
    target = Tensor(target_name, descs[target_name], writes=True)
    if is_always_empty(target.desc):
        return []
    groups = target.size(op.axis) // op.group_size
    rows, columns = (groups, op.group_size) if isinstance(op, ShuffleForward) else (op.group_size, groups)
    place = domain_coordinates(target.desc)
    position = place[op.axis]
    place[op.axis] = position % rows * columns + position // rows
    # A CPU gathers the lanes from the few cache lines that hold a pixel's channels.
    may_gather = (source_name,) if device.family == "cpu" and source.desc.order == target.desc.order else ()
    return [[Part.of(copy_between(RemappedTensor.of(source, place), target), may_gather=may_gather)]]


IMPLEMENTATIONS = dict.fromkeys((ShuffleForward, ShuffleBackward), vector_then_generic("shuffle", describe))
