"""The elements of diff_src that no tap reaches, as a 1x1 kernel with a stride of 2 leaves three in four.

No phase of the backward pass covers them. Their sums are 0, and the epilogue still applies.
"""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import LANE
from primlib.cl.ops.conv.lowering import phases
from primlib.cl.plan import Launch
from primlib.primitives.conv import ConvBackwardData


@dataclass(frozen=True)
class Unreached:
    walk: Walk
    epilogue: Epilogue
    is_reached: str  # the C test that some phase covers the work-item's pixel


def unreached_launches(op: ConvBackwardData, epilogue: Epilogue, device: Device, width: int) -> tuple[Launch, ...]:
    """The launch for the elements that lie in no phase, if there are any."""
    if all(len(phases(axis)) == min(axis.stride, axis.input) for axis in op.axes):
        return ()
    return (_launch(op, epilogue, device, width),)


def _launch(op: ConvBackwardData, epilogue: Epilogue, device: Device, width: int) -> Launch:
    """A work-item takes a vector of `width` elements if those lie within one pixel, and otherwise one element."""
    walk = Walk.over(epilogue.output.desc, width)
    if any(LANE in position.variables for position in walk.coordinates[2:]):
        walk = Walk.over(epilogue.output.desc)
    axis_tests = []
    for axis, position in zip(op.axes, walk.coordinates[2:]):
        if len(phases(axis)) < axis.stride:
            in_a_phase = " || ".join(f"{position % axis.stride} == {phase.residue}" for phase in phases(axis))
            axis_tests.append(f"({in_a_phase})")
    kernel = Unreached(walk, epilogue, " && ".join(axis_tests))
    return walk.launch("ops/conv/unreached.cl.mako", kernel, epilogue.tensors, device)
