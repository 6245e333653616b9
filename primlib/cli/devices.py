"""The command `primlib devices`, which lists the OpenCL devices or checks one."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from primlib.bench.text import UsageError
from primlib.runtime.engine import Engine

if TYPE_CHECKING:
    from primlib.cl.device import Device

CHECK_SECONDS = 60
CHECK_REPORT = Path("primlib-check.json")


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser("devices", help="list the OpenCL devices, or check one", allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print their profiles, for --device-profile=FILE")
    parser.add_argument("--check", action="store_true", help="verify a sample of every implementation on one device")
    parser.add_argument("--engine", help="the device to check, as in gpu:1; the default is the first")
    parser.add_argument("--seconds", type=int, help=f"start no further problems after this; default {CHECK_SECONDS}")
    parser.add_argument("--report", type=Path, metavar="FILE", help=f"the check's report; default {CHECK_REPORT}")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    if arguments:
        raise UsageError(f"{arguments[0]}: devices takes no arguments but its options")
    if options.check:
        return _check(options)
    for name in ("engine", "seconds", "report"):
        if getattr(options, name) is not None:
            raise UsageError(f"--{name} needs --check")
    if options.json:
        _print_profiles()
    else:
        _print_list()
    return 0


def _check(options: argparse.Namespace) -> int:
    from primlib.cli.device_check import check_device

    if options.json:
        raise UsageError("--json does not go with --check, whose report holds the profile")
    seconds = CHECK_SECONDS if options.seconds is None else options.seconds
    return int(check_device(options.engine or "opencl", seconds, options.report or CHECK_REPORT) > 0)


def _print_profiles() -> None:
    from primlib.cl.driver.opencl import find_devices
    from primlib.cl.driver.probes import features
    from primlib.cl.profiles import profiles_json

    backends = [Engine("opencl", index).backend for index in range(len(find_devices()))]
    for backend in backends:
        for feature in features(backend.device):
            backend.device.why_unsupported(feature)  # runs the probe, so that the profile holds its answer
    print(json.dumps(profiles_json(backends), indent=1))


def _print_list() -> None:
    from primlib.cl.driver.opencl import INSTALL_HINT, describe, find_devices

    devices = [describe(handle) for handle in find_devices()]
    for index, device in enumerate(devices):
        index_in_kind = sum(other.is_cpu == device.is_cpu for other in devices[:index])
        kind = "opencl-cpu" if device.is_cpu else "gpu"
        print(f"{device.name} (the default)" if index == 0 else device.name)
        for name, value in {"engine": f"opencl:{index} or {kind}:{index_in_kind}", **_facts(device)}.items():
            if value:
                print(f"  {name:19} {value}")
    print("NumPy reference\n  engine              cpu")
    if not devices:
        print(f"There is no OpenCL device, so only the slow reference runs. To get one, {INSTALL_HINT}")


def _facts(device: Device) -> dict[str, object]:
    """Describe what planners know of a device. A fact that does not apply to it is empty or 0."""
    return {
        "driver": device.driver,
        "kernel family": device.family if device.is_cpu else f"{device.family}, with tiles for {device.vendor}",
        "compute units": device.compute_units,
        "vector registers": f"{device.vector_registers} of {device.lanes} floats" if device.is_cpu else "",
        "compute capability": device.compute_capability / 10,
        "largest group": f"{device.max_group} work-items",
        "local memory": f"{device.local_memory >> 10} KiB",
        "cache": f"{device.cache >> 10} KiB",
        "sub-groups": " or ".join(map(str, device.sub_group_sizes)),
        "f32 lacks": ", ".join(name for name, is_there in _arithmetic(device).items() if not is_there),
        "largest buffer": f"{device.max_allocation >> 20} MiB",
    }


def _arithmetic(device: Device) -> dict[str, bool]:
    """What the driver promises of f32, beyond what OpenCL asks."""
    return {"exact division": device.has_exact_division, "fma": device.has_fma, "subnormals": device.has_subnormals}
