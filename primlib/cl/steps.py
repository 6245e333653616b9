"""Any plan as a flat list of kernels, each with its source and the places of its arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from primlib.cl.cores.padding import all_launches
from primlib.cl.device import Device
from primlib.cl.plan import Launch, Plan
from primlib.primitives.restate import RestatedPlan


@dataclass(frozen=True)
class Step:
    launch: Launch
    places: tuple[tuple[str, int], ...]  # for each tensor: the argument of `execute`, and the byte offset into it
    aligned: bool  # whether its source assumes aligned tensors

    @property
    def global_size(self) -> tuple[int, ...]:
        return tuple(groups * items for groups, items in zip(self.launch.grid, self.launch.group))


def steps(plan: object, device: Device) -> Iterator[Step]:
    if isinstance(plan, RestatedPlan):
        for part, names in plan.parts:
            yield from (_renamed(step, names) for step in steps(part, device))
        return
    assert isinstance(plan, Plan)
    for launch in all_launches(plan, device):
        places = tuple((t.name, 0) if t.scratch is None else ("scratchpad", t.scratch) for t in launch.tensors)
        yield Step(launch, places, device.family == "gpu")


def _renamed(step: Step, names: Mapping[str, str]) -> Step:
    outer = {own: name for name, own in names.items()} | {"scratchpad": "scratchpad"}
    return replace(step, places=tuple((outer[name], start) for name, start in step.places))
