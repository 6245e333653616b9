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
from primlib.cl.codegen.render import render
from primlib.cl.device import Device
from primlib.cl.steps import steps
from primlib.errors import DeviceError, InvalidArgument, check_choice, check_int, check_type
from primlib.op import Op
from primlib.runtime.backend import Implementation, Plan
from primlib.runtime.engine import Engine

KB, MB, GB = 2**10, 2**20, 2**30
VERSION = 1  # of a saved profile
MAX_BYTES = 2**20  # of its file
_FIELDS = [field for field in dataclasses.fields(Device) if field.name != "fault"]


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
class Listing:
    source: str

    def run(self, queue: object, memories: object) -> NoReturn:
        raise DeviceError("a device profile can plan and print kernels, but not run them")


class ProfileBackend:
    def __init__(self, device: Device) -> None:
        self.device, self.name = device, f"{device.name} (profile)"

    def implementations(self, op: Op) -> Sequence[Implementation]:
        return registry.implementations(op)

    def build(self, plan: Plan) -> Listing:
        return Listing("\n".join(render(step.launch, step.aligned) for step in steps(plan, self.device)))

    def allocate(self, *args: object, **kwargs: object) -> NoReturn:
        raise DeviceError(f"{self.name} is not present; it has no memory and no streams")

    share = queue = allocate


def profile_engine(name: str) -> Engine:
    """For one of PROFILES, or for FILE[:N]: the first or the Nth device that `profiles_json` has saved there."""
    if name in PROFILES:
        return Engine._on(ProfileBackend(PROFILES[name]))
    numbered = None if os.path.exists(name) else re.fullmatch("(.+):([0-9]{1,9})", name)
    path, index = (numbered[1], int(numbered[2])) if numbered else (name, 0)
    if not os.path.exists(path):
        raise InvalidArgument(f"device profile is {name!r}; it must be one of {', '.join(PROFILES)}, or a file")
    try:
        return Engine._on(ProfileBackend(_read(Path(path), index)))
    except (ValueError, RecursionError, OSError) as error:
        raise InvalidArgument(f"{path} is not a device profile of `primlib devices --json`: {error}") from None


def profiles_json(backends: Iterable[Any]) -> dict[str, Any]:
    """Each device with the answers of the probes that it has run."""
    devices = [{f.name: getattr(each.device, f.name) for f in _FIELDS} | {"faults": each._faults} for each in backends]
    return {"version": VERSION, "devices": devices}


def _read(path: Path, index: int) -> Device:
    with path.open("rb") as file:
        if len(text := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InvalidArgument(f"it is longer than the limit of {MAX_BYTES} bytes")
    content = check_type("its content", json.loads(text), dict)
    check_int("version", content.get("version"), VERSION, VERSION)
    devices = check_type("devices", content.get("devices"), list)
    if index >= len(devices):
        raise InvalidArgument(f"it has {len(devices)} devices, so none has the index {index}")
    saved = check_type("a device", devices[index], dict)
    facts = {field.name: _fact(field, saved) for field in _FIELDS}
    faults = check_type("faults", saved.get("faults", {}), dict)
    check_choice("family", facts["family"], ("cpu", "gpu"))
    check_choice("vendor", facts["vendor"], ("nvidia", "amd", "intel", "arm", "apple", "unknown"))
    check_choice("lanes", str(facts["lanes"]), ("1", "2", "4", "8", "16"))

    def fault(feature: str) -> str:
        return str(faults.get(feature, "" if feature.startswith("local:") else f"the profile lacks {feature}"))

    return Device(**facts, fault=fault)


def _fact(field: dataclasses.Field[Any], saved: dict[str, Any]) -> Any:
    name, value = field.name, saved.get(field.name, field.default)
    if value is dataclasses.MISSING:
        raise InvalidArgument(f"{name} is missing")
    if field.type != "int":
        return check_type(name, value, bool if field.type == "bool" else str)
    is_bytes = name in ("local_memory", "max_allocation", "cache", "max_parameters")
    return check_int(name, value, int(name in ("compute_units", "max_group")), 2**50 if is_bytes else 2**20)
