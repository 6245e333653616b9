"""Shuffle is a copy that reads its axis as a transposed matrix."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Part, domain_coordinates, remapped
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.device import Device
from primlib.expr import variable
from primlib.op import Descs
from primlib.primitives.shuffle import Shuffle, ShuffleBackward, ShuffleForward


def describe(op: Shuffle, attr: Attr, descs: Descs, device: Device) -> Kernels:
    source, target = op.descs
    if not descs[target].size:
        return []
    rows, columns = op.matrix
    place = domain_coordinates(descs[target])
    position = place[op.axis]
    place[op.axis] = position % rows * columns + position // rows
    copy = Epilogue.of(descs, attr, target, variable(source))
    return [[Part.of(remapped(copy, **{source: place}))]]


IMPLEMENTATIONS = dict.fromkeys((ShuffleForward, ShuffleBackward), vector_then_generic("shuffle", describe))
