"""Devices that need not be present: enough of their limits to plan and print kernels for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from primlib.backend import Implementation
from primlib.cl.device import Device
from primlib.cl.implementations import IMPLEMENTATIONS
from primlib.cl.padding import all_launches
from primlib.cl.plan import Plan
from primlib.cl.render import render
from primlib.engine import Engine
from primlib.errors import DeviceError, check_choice
from primlib.op import Op

KB, MB, GB = 2**10, 2**20, 2**30


def _gpu(name: str, vendor: str, **limits: int) -> Device:
    return Device(name, vendor, is_cpu=False, family="gpu", **limits)  # type: ignore[arg-type]


PROFILES = {
    "h100": _gpu(
        "NVIDIA H100",
        "nvidia",
        compute_units=132,
        max_group=1024,
        local_memory=48 * KB,
        max_allocation=19 * GB,
        cache=50 * MB,
        compute_capability=90,
    ),
    "mi210": _gpu(
        "AMD Instinct MI210",
        "amd",
        compute_units=104,
        max_group=256,
        local_memory=64 * KB,
        max_allocation=54 * GB,
        cache=8 * MB,
    ),
    "a770": _gpu(
        "Intel Arc A770",
        "intel",
        compute_units=512,
        max_group=1024,
        local_memory=64 * KB,
        max_allocation=4 * GB,
        cache=16 * MB,
        has_f64=False,
    ),
}


@dataclass(frozen=True)
class Listing:
    source: str

    def run(self, queue: object, memories: object) -> NoReturn:
        raise DeviceError("a device profile can plan and print kernels, but not run them")


class ProfileBackend:
    def __init__(self, device: Device) -> None:
        self.device, self.name = device, f"{device.name} (profile)"

    def implementations(self, op: Op) -> Sequence[Implementation]:
        return IMPLEMENTATIONS[type(op)]

    def build(self, plan: Plan) -> Listing:
        aligned = self.device.family == "gpu"
        return Listing("\n".join(render(launch, aligned) for launch in all_launches(plan, self.device)))

    def allocate(self, *args: object, **kwargs: object) -> NoReturn:
        raise DeviceError(f"{self.name} is not present; it has no memory and no streams")

    share = queue = allocate


def profile_engine(name: str) -> Engine:
    return Engine._on(ProfileBackend(PROFILES[check_choice("device profile", name, PROFILES)]))
