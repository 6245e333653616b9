"""Where tools/toolchains puts the vendors' compilers and the other OpenCL drivers, and how a process uses them.

This module and `install` need only the standard library, so that they can run before the project is set up.
"""

from __future__ import annotations

import os
from pathlib import Path

NAMES = ("nvidia", "amd", "intel-gpu", "rusticl", "intel-cpu")
ROOT = Path(os.environ.get("PRIMLIB_TOOLCHAINS") or Path.home() / ".cache" / "primlib-toolchains")
DEBIAN_LIBRARIES = "usr/lib/x86_64-linux-gnu"
STAMP = "installed"  # the file that an installation writes last

# The engine that each driver offers, and the variables that it needs besides the loader's.
DRIVERS = {
    "rusticl": ("gpu", {"RUSTICL_ENABLE": "llvmpipe", "LP_CL": "1", "RUSTICL_DEVICE_TYPE": "gpu"}),
    "intel-cpu": ("opencl-cpu", {}),
}


def is_installed(name: str) -> bool:
    return (ROOT / name / STAMP).exists()


def folder(name: str) -> Path:
    """The folder of an installed toolchain."""
    if not is_installed(name):
        raise SystemExit(f"the toolchain {name} is not in {ROOT}; run: tools/toolchains install {name}")
    return ROOT / name


def library_path(name: str) -> dict[str, str]:
    """The variable that lets a process load the toolchain's libraries."""
    libraries = "lib" if name in ("amd", "intel-cpu") else DEBIAN_LIBRARIES
    return {"LD_LIBRARY_PATH": str(folder(name) / libraries)}


def driver_variables(name: str) -> dict[str, str]:
    """The variables under which a process sees this driver alone."""
    _, own = DRIVERS[name]
    return own | library_path(name) | {"OCL_ICD_VENDORS": str(folder(name) / "vendors")}
