"""Philox, with one block for each lane, so that any layout takes vectors."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Moved, Part
from primlib.cl.device import Device
from primlib.cl.index import Index
from primlib.cl.plan import Launch, Tensor
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.random import Random


def describe(op: Random, attr: Attr, descs: Descs, device: Device) -> Kernels:
    state = Tensor("state", descs["state"])
    part = Part.of(
        Epilogue.of(descs, attr),
        template="ops/random/philox.cl.mako",
        inputs=(Moved.of(state, [Index()]),),
        details=MemoryDesc(op.dst.dims),
        scalars={"sequence": op.sequence},
    )
    if op.next_state is None:
        return [[part]]
    tensors = state, Tensor("next_state", descs["next_state"], writes=True)
    return [[part], Launch("ops/random/advance.cl.mako", None, tensors, (1,), (1,), in_place=True)]
