"""One work-item for each element of the output."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.backend import Implementation
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.plan import Plan
from primlib.cl.walk import Walk
from primlib.planning import resolve_layouts
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
from primlib.primitives.reorder import Reorder

Elementwise = EltwiseForward | EltwiseBackward | Reorder


@dataclass(frozen=True)
class MapPlan:
    walk: Walk
    epilogue: Epilogue


def plan_map(op: Elementwise, attr: Attr, device: Device, width: int = 1) -> Iterator[Plan]:
    descs, output = resolve_layouts(op, attr), op.outputs[0]
    plan = MapPlan(Walk.over(descs[output.name], width), Epilogue.of(descs, attr, output.name, op.formula))
    launch = plan.walk.launch(
        "elementwise/map.cl.mako", plan, plan.epilogue.tensors, device, in_place=bool(output.in_place)
    )
    yield Plan(descs, (launch,))


eltwise_ref = Implementation("cl:eltwise:ref", plan_map)
reorder_ref = Implementation("cl:reorder:ref", plan_map)
