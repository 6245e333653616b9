"""From a primitive's description to its implementations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from primlib.attr import Attr
from primlib.cl.cores.rows.launches import Form, launches
from primlib.cl.cores.rows.problem import Rows
from primlib.cl.cores.rows.space import Space
from primlib.cl.cores.rows.strips import Strips
from primlib.cl.cores.rows.teams import Teams
from primlib.cl.cores.threads.affinity import with_affinity
from primlib.cl.device import Device
from primlib.cl.plan import Plan
from primlib.op import Descs, Op
from primlib.planning.require import require_elements, resolve_layouts
from primlib.runtime.backend import Implementation

Describe = Callable[[Any, Attr, Descs], Sequence[Rows]]  # of an op; the problems run in order


def implementations(name: str, describe: Describe) -> list[Implementation]:
    def plan(op: Op, attr: Attr, form: Form, arrange: Callable[[Rows], Space], label: str = "") -> Plan:
        descs = resolve_layouts(op, attr)
        found = tuple(launches(describe(op, attr, descs), arrange, form))
        is_pinned = isinstance(form, Strips) and form.is_fixed
        return Plan(descs, with_affinity(*found, device=form.device) if is_pinned else found, label)

    def gpu(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        device.require_family("gpu")
        require_elements(op)
        for group in dict.fromkeys(min(group, device.max_group) for group in (256, 128, 512)):
            yield plan(op, attr, Teams(device, True, group), Space.strided, f"group{group}")

    def cpu(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        device.require_family("cpu")
        require_elements(op)
        yield plan(op, attr, Strips(device, not op.runtime), Space.strided)

    def ref(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        yield plan(op, attr, Teams(device, False, 64), Space.flat)

    planners = {"teams_gpu": gpu, "strips_cpu": cpu, "ref": ref}
    return [Implementation(f"cl:{name}:{kind}", planner, takes=("f64",)) for kind, planner in planners.items()]
