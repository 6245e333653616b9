"""Describes random numbers. Each lane computes a whole block of Philox, so that any layout takes vectors."""

from __future__ import annotations

from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Part, RemappedTensor
from primlib.cl.cores.elementwise.sweep import SweepStep
from primlib.cl.device import Device
from primlib.cl.index import Index
from primlib.cl.plan import Launch, Tensor
from primlib.op import Descs
from primlib.primitives.random import Random


class Draw(NamedTuple):
    """What philox.cl.mako needs to turn an element's coordinates into a random number."""

    row_major: Tensor  # it has no memory; an element's offset in it is the element's number
    bits: int  # how many of a word's top bits are used
    is_normal: bool

    def numbers(self, step: SweepStep) -> list[Index]:
        """The number of the element in each lane."""
        number = self.row_major.at(step.coordinates)
        return [number.at(lane) for lane in range(step.width)]


def describe(op: Random, attr: Attr, descs: Descs, device: Device) -> Kernels:
    state = Tensor("state", descs["state"])
    row_major = Tensor("row_major", descs["dst"].with_layout(None))
    part = Part.of(
        Epilogue.of(descs, attr),
        template="ops/random/philox.cl.mako",
        inputs=(RemappedTensor.of(state, [Index()]),),  # the same for all elements
        template_args=Draw(row_major, op.used_bits, op.distribution == "normal"),
        numberings=(row_major,),
        scalars={"sequence": op.sequence},
    )
    if op.next_state is None:
        return [[part]]
    next_state = Tensor("next_state", descs["next_state"], writes=True)
    advance = Launch("ops/random/advance.cl.mako", None, (state, next_state), (1,), (1,), in_place=True)
    return [[part], advance]
