"""Loading OpenCL, finding its devices, and describing them. Everything else takes `cl` from here."""

from __future__ import annotations

import functools
import os
from typing import Any

from primlib.cl.device import Device
from primlib.errors import DeviceError, Error, OutOfMemory, Refused

# Drivers that are often installed without an .icd file. The loader ignores those that are missing.
VENDOR_LIBRARIES = ("libnvidia-opencl.so.1", "libamdocl64.so", "libigdrcl.so")
INSTALL_HINT = "install your GPU vendor's OpenCL driver, or for a CPU: apt install pocl-opencl-icd"
_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x13B5: "arm", 0x1027F00: "apple"}

os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
os.environ.setdefault("OCL_ICD_FILENAMES", os.pathsep.join(VENDOR_LIBRARIES))
if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == os.cpu_count():
    os.environ.setdefault("POCL_AFFINITY", "1")

import pyopencl as cl  # noqa: E402


@functools.cache
def find_devices() -> tuple[Any, ...]:
    """GPUs first."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return ()
    devices = dict.fromkeys(device for platform in platforms for device in platform.get_devices())
    return tuple(sorted(devices, key=lambda device: not device.type & cl.device_type.GPU))


def describe(device: Any) -> Device:
    is_cpu = not device.type & cl.device_type.GPU
    lanes = device.native_vector_width_float if is_cpu else 1
    nvidia = "cl_nv_device_attribute_query" in device.extensions
    return Device(
        name=device.name.strip(),
        vendor="unknown" if is_cpu else _VENDORS.get(device.vendor_id, "unknown"),
        is_cpu=is_cpu,
        family="cpu" if is_cpu else "gpu",
        compute_units=device.max_compute_units,
        max_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_memory=device.local_mem_size,
        max_allocation=device.max_mem_alloc_size,
        cache=device.global_mem_cache_size,
        lanes=lanes,
        vector_registers=(16 if lanes == 8 else 32) if is_cpu else 0,
        compute_capability=10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
        if nvidia
        else 0,
        driver=f"{device.platform.name} {device.driver_version}",
    )


def translate(error: Any, doing: str) -> Error:
    """The library's error for one of pyopencl's."""
    status = cl.status_code
    if error.code in (status.MEM_OBJECT_ALLOCATION_FAILURE, status.OUT_OF_HOST_MEMORY):
        return OutOfMemory(f"{doing}: {error}")
    refused = error.code in (status.OUT_OF_RESOURCES, status.INVALID_WORK_GROUP_SIZE, status.INVALID_WORK_ITEM_SIZE)
    return (Refused if refused else DeviceError)(f"{doing}: {error}")
