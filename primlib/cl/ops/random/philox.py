"""Describes random numbers.

A vector of neighbours in row-major order is made of whole blocks of Philox. In any other vector, each lane computes a
block of its own and keeps one word, so that every layout takes vectors.
"""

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

    def takes_whole_blocks(self, step: SweepStep) -> bool:
        """Whether the lanes are neighbours in row-major order, from the start of one block to the end of another."""
        number = self.row_major.at(step.coordinates)
        return step.width % 4 == 0 and number.is_contiguous(step.width) and number.at(0).is_multiple_of(4)

    @staticmethod
    def sides(width: int) -> list[int]:
        """For each lane, 0 if it is the first of a pair and 1 if it is the second."""
        return [lane % 2 for lane in range(width)]

    @staticmethod
    def partners(width: int, side: int) -> str:
        """The swizzle that gives both lanes of each pair the value of its first lane, or that of its second."""
        return "".join(f"{lane // 2 * 2 + side:x}" for lane in range(width))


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
