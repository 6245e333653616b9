"""Plans the generic map kernels, which have one work-item for each element and take any layouts."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.elementwise.part import Describe
from primlib.cl.cores.elementwise.sweep import WorkItemSweep, launch_sweeps
from primlib.cl.cores.threads.loops import is_always_empty
from primlib.cl.device import Device
from primlib.cl.plan import Launch, Plan
from primlib.op import Op
from primlib.planning.implementation import Implementation
from primlib.planning.require import resolve_layouts, with_varying_dims


def generic(name: str, describe: Describe) -> Implementation:
    """The implementation `cl:<name>:ref` of the primitive that `describe` describes."""

    def plans(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        descs = with_varying_dims(op, attr, resolve_layouts(op, attr))
        launches = []
        for kernel in describe(op, attr, descs, device):
            if isinstance(kernel, Launch):
                launches.append(kernel)
                continue
            sweeps = [WorkItemSweep(part, 1) for part in kernel if not is_always_empty(part.domain)]
            if sweeps:
                launches.append(launch_sweeps(sweeps, device))
        yield Plan(descs, tuple(launches))

    return Implementation(f"cl:{name}:ref", plans, ("s64",), is_generic=True)
