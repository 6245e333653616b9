"""One work-item for each element of the output, or for each vector of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.backend import Implementation
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.plan import Launch, Plan
from primlib.cl.walk import Walk
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning import resolve_layouts
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
from primlib.primitives.reorder import Reorder

Elementwise = EltwiseForward | EltwiseBackward | Reorder


@dataclass(frozen=True)
class Map:
    walk: Walk
    epilogue: Epilogue
    in_place: bool = False
    exact: str = ""  # "copy" or "relu" if the bits of src must reach dst without becoming a float

    @staticmethod
    def of(op: Elementwise, attr: Attr, descs: Descs, width: int = 1) -> Map:
        output = op.outputs[0]
        like = descs[output.name]
        if like.is_dense and like.span == like.size and all(_is_alike(desc, like) for desc in descs.values()):
            # As flat tensors, all shapes share one source.
            descs = {name: MemoryDesc((desc.size,), desc.dtype) for name, desc in descs.items()}
        epilogue = Epilogue.of(descs, attr, output.name, op.formula)
        return Map(Walk.over(descs[output.name], width), epilogue, bool(output.in_place), exactness(op, attr))

    def launch(self, device: Device, group: int = 256) -> Launch:
        tensors = self.epilogue.tensors
        return self.walk.launch("elementwise/map.cl.mako", self, tensors, device, in_place=self.in_place, group=group)


def exactness(op: Elementwise, attr: Attr) -> str:
    if attr.post_ops or isinstance(op, EltwiseBackward) or op.src.dtype != op.dst.dtype:
        return ""
    if isinstance(op, Reorder):
        return "copy"
    return "relu" if op.src.dtype == "s32" and op.algorithm == "relu" else ""


def _is_alike(desc: MemoryDesc, other: MemoryDesc) -> bool:
    return desc.dims == other.dims and desc.digits == other.digits


def _plans(op: Elementwise, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = resolve_layouts(op, attr)
    yield Plan(descs, (Map.of(op, attr, descs).launch(device),))


eltwise_ref = Implementation("cl:eltwise:ref", _plans)
reorder_ref = Implementation("cl:reorder:ref", _plans)
