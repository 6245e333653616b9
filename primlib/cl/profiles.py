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
from primlib.cl.device import VENDORS, Device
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


def _gpu(name: str, vendor: str, **facts: Any) -> Device:
    return Device(name, vendor, is_cpu=False, family="gpu", **facts)


def _has_only_reported_local_memory(feature: str) -> str:
    return "ptxas allows a kernel 48 KB of local memory" if feature.startswith("local:") else ""


# What all the cards of one vendor report. A profile lists only the extensions that a planner may ask about.
_NVIDIA = {
    "max_group": 1024,
    "local_memory": 48 * KB,
    "max_parameters": 4352,
    "sub_group_sizes": (32,),
    "has_exact_division": True,
}
_AMD = {"max_group": 256, "local_memory": 64 * KB, "extensions": ("cl_khr_subgroups",), "has_exact_division": True}
_INTEL = {"local_memory": 64 * KB, "sub_group_sizes": (8, 16, 32), "has_f64": False, "has_exact_division": True}
_INTEL_SUB_GROUPS = ("cl_intel_required_subgroup_size", "cl_intel_subgroups", "cl_khr_subgroups")
_INTEL_DOT = "cl_khr_integer_dot_product"

PROFILES = {
    "h100": _gpu(
        "NVIDIA H100",
        "nvidia",
        compute_units=132,
        max_allocation=19 * GB,
        cache=50 * MB,
        compute_capability=90,
        **_NVIDIA,
    ),
    "rtx3060": _gpu(
        "NVIDIA GeForce RTX 3060",
        "nvidia",
        compute_units=28,
        max_allocation=3 * GB,
        cache=3 * MB,
        compute_capability=86,
        fault=_has_only_reported_local_memory,
        **_NVIDIA,
    ),
    "mi210": _gpu(
        "AMD Instinct MI210",
        "amd",
        compute_units=104,
        max_allocation=54 * GB,
        cache=8 * MB,
        architecture="gfx90a",
        sub_group_sizes=(64,),
        **_AMD,
    ),
    "rx7900": _gpu(
        "AMD Radeon RX 7900 XTX",
        "amd",
        compute_units=48,  # the driver counts the 96 in pairs
        max_allocation=20 * GB,
        cache=6 * MB,
        architecture="gfx1100",
        sub_group_sizes=(32,),
        **_AMD,
    ),
    "a770": _gpu(
        "Intel Arc A770",
        "intel",
        compute_units=512,
        max_group=1024,
        max_allocation=4 * GB,
        cache=16 * MB,
        extensions=(*_INTEL_SUB_GROUPS, _INTEL_DOT, "cl_intel_subgroup_matrix_multiply_accumulate"),
        **_INTEL,
    ),
    "iris-xe": _gpu(
        "Intel Iris Xe Graphics",
        "intel",
        compute_units=96,
        max_group=512,
        max_allocation=4 * GB - 8 * KB,
        cache=3840 * KB,
        extensions=(*_INTEL_SUB_GROUPS, _INTEL_DOT),
        **_INTEL,
    ),
    "apple-m2": _gpu(
        "Apple M2",
        "apple",
        compute_units=10,
        max_group=256,
        local_memory=32 * KB,
        max_allocation=2 * GB,
        cache=0,  # as its driver reports
        max_parameters=4096,
        has_f64=False,
        has_exact_division=True,
        has_subnormals=False,
    ),
    "mali-g610": _gpu(
        "Arm Mali-G610",
        "arm",
        compute_units=4,
        max_group=1024,
        local_memory=32 * KB,
        max_allocation=2 * GB,
        cache=1 * MB,
        extensions=("cl_arm_integer_dot_product_int8", "cl_khr_subgroups"),
        sub_group_sizes=(16,),
        has_f64=False,
        local_is_global=True,
    ),
}


@dataclasses.dataclass(frozen=True)
class SourceListing:
    """What a profile builds in place of an executable: the sources, and nothing that can run."""

    sources: tuple[str, ...]
    kernels: tuple[KernelInfo, ...] = ()
    ready: bool = True

    def run(self, *args: object, **kwargs: object) -> NoReturn:
        raise DeviceError("a device profile can plan and print kernels, but not run them")

    bind = resized = run


class ProfileBackend:
    """A back end that plans and renders for a device, without a driver."""

    plan_cache = None
    may_compile_ahead = False
    recorder = None
    total_memory = None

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
    check_choice("vendor", facts["vendor"], VENDORS)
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
    if name not in saved:
        if field.default is dataclasses.MISSING:
            raise InvalidArgument(f"{name} is missing")
        return field.default
    value = saved[name]
    if field.type == "bool":
        return check_type(name, value, bool)
    if field.type == "str":
        return check_type(name, value, str)
    if field.type == "tuple[str, ...]":
        return tuple(check_type(f"one of {name}", item, str) for item in check_type(name, value, list))
    if field.type == "tuple[int, ...]":
        return tuple(check_int(f"one of {name}", item, 1, 2**10) for item in check_type(name, value, list))
    lowest = 1 if name in ("compute_units", "max_group") else 0
    is_bytes = name in ("local_memory", "max_allocation", "cache", "max_parameters")
    return check_int(name, value, lowest, 2**50 if is_bytes else 2**20)
