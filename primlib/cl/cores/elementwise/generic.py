"""Map kernels with one work-item for each element. They take any layouts."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.elementwise.part import Describe
from primlib.cl.cores.elementwise.sweep import Items, launch_sweeps
from primlib.cl.device import Device
from primlib.cl.plan import Launch, Plan
from primlib.op import Op
from primlib.planning.require import resolve_layouts
from primlib.runtime.backend import Implementation


def generic(name: str, describe: Describe) -> Implementation:
    def plans(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        descs = resolve_layouts(op, attr)
        launches = (
            kernel if isinstance(kernel, Launch) else launch_sweeps([Items(part, 1) for part in kernel], device)
            for kernel in describe(op, attr, descs, device)
        )
        yield Plan(descs, tuple(launches))

    return Implementation(f"cl:{name}:ref", plans)
