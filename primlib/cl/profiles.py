"""Devices that need not be present: enough of their limits to plan and print kernels for them."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from primlib.cl import registry
from primlib.cl.calls import kernel_calls
from primlib.cl.device import Device
from primlib.cl.plan import Plan
from primlib.errors import DeviceError, InvalidArgument, check_choice, check_int, check_type
from primlib.op import Op
from primlib.planning.implementation import Implementation
from primlib.runtime.engine import Engine
from primlib.runtime.profiling import KernelInfo

KB, MB, GB = 2**10, 2**20, 2**30
VERSION = 1  # of a saved profile
MAX_BYTES = 2**20  # of its file
_SAVED_FIELDS = [field for field in dataclasses.fields(Device) if field.name != "fault"]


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
        max_parameters=4352,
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


@dataclasses.dataclass(frozen=True)
class SourceListing:
    """What a profile builds in place of an executable: the sources, and nothing that can run."""

    sources: tuple[str, ...]
    kernels: tuple[KernelInfo, ...] = ()

    def run(self, *args: object, **kwargs: object) -> NoReturn:
        raise DeviceError("a device profile can plan and print kernels, but not run them")

    bind = run


class ProfileBackend:
    """A back end that plans and renders for a device, without a driver."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.name = f"{device.name} (profile)"

    def implementations(self, op: Op) -> Sequence[Implementation]:
        return registry.implementations(op)

    def sources(self, plan: Plan) -> tuple[str, ...]:
        return tuple(call.source for call in kernel_calls(plan, self.device))

    def build(self, plan: Plan) -> SourceListing:
        return SourceListing(self.sources(plan))

    def allocate(self, *args: object, **kwargs: object) -> NoReturn:
        raise DeviceError(f"{self.name} is not present; it has no memory and no streams")

    share = queue = allocate


def profile_engine(name: str) -> Engine:
    """The engine for one of PROFILES, or for FILE[:N]: the first or the Nth device that `profiles_json` saved there."""
    if name in PROFILES:
        return Engine.from_backend(ProfileBackend(PROFILES[name]))
    path, index = _path_and_index(name)
    if not os.path.exists(path):
        raise InvalidArgument(f"device profile is {name!r}; it must be one of {', '.join(PROFILES)}, or a file")
    try:
        return Engine.from_backend(ProfileBackend(_read(Path(path), index)))
    except (ValueError, RecursionError, OSError) as error:
        raise InvalidArgument(f"{path} is not a device profile of `primlib devices --json`: {error}") from None


def profiles_json(backends: Iterable[Any]) -> dict[str, Any]:
    """The saved form of the OpenCL back ends' devices, each with the answers of the probes that it has run."""
    devices = []
    for backend in backends:
        facts = {field.name: getattr(backend.device, field.name) for field in _SAVED_FIELDS}
        devices.append(facts | {"faults": backend.probe_results})
    return {"version": VERSION, "devices": devices}


def _path_and_index(name: str) -> tuple[str, int]:
    """Split FILE:N, unless a file has that whole name."""
    numbered = re.fullmatch("(.+):([0-9]{1,9})", name)
    if numbered is None or os.path.exists(name):
        return name, 0
    return numbered[1], int(numbered[2])


def _read(path: Path, index: int) -> Device:
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InvalidArgument(f"it is longer than the limit of {MAX_BYTES} bytes")
    content = check_type("its content", json.loads(text), dict)
    check_int("version", content.get("version"), VERSION, VERSION)
    devices = check_type("devices", content.get("devices"), list)
    if index >= len(devices):
        raise InvalidArgument(f"it has {len(devices)} devices, so none has the index {index}")
    saved = check_type("a device", devices[index], dict)
    facts = {field.name: _checked_fact(field, saved) for field in _SAVED_FIELDS}
    probe_results = check_type("faults", saved.get("faults", {}), dict)
    check_choice("family", facts["family"], ("cpu", "gpu"))
    check_choice("vendor", facts["vendor"], ("nvidia", "amd", "intel", "arm", "apple", "unknown"))
    check_choice("lanes", str(facts["lanes"]), ("1", "2", "4", "8", "16"))

    def why_unsupported(feature: str) -> str:
        if feature in probe_results:
            return str(probe_results[feature])
        # Local memory is probed for each size that a planner asks about, so no profile can have every answer.
        return "" if feature.startswith("local:") else f"the profile lacks {feature}"

    return Device(**facts, fault=why_unsupported)


def _checked_fact(field: dataclasses.Field[Any], saved: dict[str, Any]) -> Any:
    """The saved value of one field of `Device`, or the field's default."""
    name = field.name
    value = saved.get(name, field.default)
    if value is dataclasses.MISSING:
        raise InvalidArgument(f"{name} is missing")
    if field.type == "bool":
        return check_type(name, value, bool)
    if field.type == "str":
        return check_type(name, value, str)
    lowest = 1 if name in ("compute_units", "max_group") else 0
    is_bytes = name in ("local_memory", "max_allocation", "cache", "max_parameters")
    return check_int(name, value, lowest, 2**50 if is_bytes else 2**20)
