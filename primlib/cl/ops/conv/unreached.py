"""The elements of a strided backward pass that no phase covers."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.runtime_dims import scalars
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import LANE, Index
from primlib.cl.ops.conv.lowering import phases
from primlib.cl.plan import Launch
from primlib.primitives.conv import ConvBackwardData


@dataclass(frozen=True)
class Unreached:
    walk: Walk
    epilogue: Epilogue
    residues: tuple[tuple[Index, list[int]], ...]  # for each axis: a position's, and those that a tap reaches


def launch_unreached(op: ConvBackwardData, epilogue: Epilogue, device: Device, width: int) -> Launch:
    """In vectors of `width`, if those stay within one pixel."""
    walk = Walk.over(epilogue.output.desc, width)
    if any(LANE in position.variables for position in walk.coordinates[2:]):
        walk = Walk.over(epilogue.output.desc)
    residues = tuple(
        (position % axis.stride, [phase.residue for phase in phases(axis)])
        for axis, position in zip(op.axes, walk.coordinates[2:])
    )
    strides = scalars(*(tensor.at(walk.coordinates) for tensor in epilogue.tensors))
    return walk.launch(
        "ops/conv/unreached.cl.mako", Unreached(walk, epilogue, residues), epilogue.tensors, device, strides
    )
