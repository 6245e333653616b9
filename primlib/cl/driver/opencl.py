"""Loading OpenCL, finding its devices, and describing them. Everything else takes `cl` from here."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import struct
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from platform import machine
from typing import Any, TypeVar

from primlib.cl.device import Device
from primlib.cl.driver import pocl
from primlib.errors import DeviceError, Error, OutOfMemory, Refused

# pyopencl's caches hold pickles, and crash on a folder that they cannot write.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")

import pyopencl as cl

if os.environ["PYOPENCL_NO_CACHE"] == "1":  # it reads the variable only once, which may have been before this
    cl._PYOPENCL_NO_CACHE = True

# Drivers that are often installed without an .icd file. The loader ignores those that are missing.
VENDOR_LIBRARIES = (
    "libnvidia-opencl.so.1",
    "libamdocl64.so",
    "/opt/rocm/lib/libamdocl64.so",
    "libigdrcl.so",
    "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so",  # Debian and Ubuntu
    "/usr/lib64/intel-opencl/libigdrcl.so",  # Fedora
    "/usr/local/lib/intel-opencl/libigdrcl.so",  # Intel's own packages
)
_INTEL_WHEEL_LIBRARIES = ("lib/libintelocl.so", "Library/bin/intelocl64.dll")  # in the Python environment
_OTHERS_DRIVERS = (
    "rusticl",
    "Clover",
    "OpenCLOn12",
    "clvk",
    pocl.PLATFORM,
)  # not written by a GPU's maker
INSTALL_HINT = "install your GPU vendor's OpenCL driver, or for a CPU: apt install pocl-opencl-icd"
# A GPU's vendor goes by its name, as Arm and macOS report ids of their own. A layer over another API has only the id.
_VENDOR_NAMES = {
    "nvidia": "nvidia",
    "amd": "amd|advanced micro",
    "intel": "intel",
    "arm": "arm|qualcomm",  # an Adreno is a phone's GPU too, and gets Mali's small tiles
    "apple": "apple",
}
_PCI_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x13B5: "arm"}
_SUB_GROUP_SIZES_INTEL = 0x4108
_LOADER_SETTINGS = ("OCL_ICD_FILENAMES", "OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH")
_RANK_COUNTS = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PMI_SIZE", "SLURM_NTASKS", "LOCAL_WORLD_SIZE")
# How ptxas, and LLVM for AMD, say that a kernel is valid but too big.
_TOO_BIG = re.compile(
    r"uses too much \w+ data|register allocation failed|ran out of registers|local memory.*exceed", re.IGNORECASE
)

T = TypeVar("T")

_loading = threading.Lock()
_devices: tuple[Any, ...] | None = None
_loaded = False
_owners: weakref.WeakSet[Any] = weakref.WeakSet()
forked = False  # whether this process is a fork of one that had loaded the drivers


def _note_fork() -> None:
    """In a forked child: stop all use of the drivers, and keep their objects from being released."""
    global forked
    forked = _loaded
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_owners)))  # a reference that not even the exit drops


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def check_process() -> None:
    """Raise in a forked child. A driver's threads do not survive a fork, so any call that needs them would hang."""
    if forked:
        raise DeviceError('this process was forked after its parent loaded OpenCL; start workers with "spawn"')


def keep_in_forks(owner: T) -> T:
    """Mark something that holds a driver's objects. A forked child never releases them, as that too could hang."""
    _owners.add(owner)
    return owner


def find_devices(threads: int | None = None) -> tuple[Any, ...]:
    """The usable devices, GPUs first and then CPUs, each with the best first.

    The first call loads the drivers, and sets them up for a process that will compute on `threads` threads.
    """
    global _devices, _loaded
    check_process()
    with _loading:
        if _devices is None:
            _loaded = True
            with pocl.offering_folder() as offer, _variables(driver_settings(threads) | offer), _stops_blocked():
                found = dict.fromkeys(_list_devices())  # a library that is named twice gives the same handles twice
            _devices = tuple(sorted(found, key=_preference))
        return _devices


def _preference(device: Any) -> tuple[bool, bool, bool]:
    """A key that sorts GPUs first: a card before an integrated GPU, and its maker's driver before another."""
    if not device.type & cl.device_type.GPU:
        return True, False, False
    return False, bool(device.host_unified_memory), device.platform.name in _OTHERS_DRIVERS


def distinct_gpus(threads: int | None = None) -> list[int]:
    """The indices of the GPUs to share work among. Each appears once, and an integrated one only if there is no card.

    Two drivers that list one vendor's GPUs are taken to list the same ones.
    """
    gpus = [device for device in find_devices(threads) if device.type & cl.device_type.GPU]
    platforms: dict[str, Any] = {}  # the first for each vendor
    indices = []
    for index, device in enumerate(gpus):
        is_first_listing = platforms.setdefault(_vendor(device), device.platform) == device.platform
        if is_first_listing and device.host_unified_memory == gpus[0].host_unified_memory:
            indices.append(index)
    return indices


def _list_devices() -> Iterator[Any]:
    with contextlib.suppress(cl.Error):  # no platform at all is an error to the loader
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                yield from filter(_is_usable, platform.get_devices())


def _is_usable(device: Any) -> bool:
    computes = device.type & (cl.device_type.GPU | cl.device_type.CPU)
    is_old = device.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
    return bool(computes and device.available and device.compiler_available and not is_old)


def driver_settings(threads: int | None) -> dict[str, str]:
    """Variables that the loader and the drivers read as they start, where the user has not chosen."""
    settings = {}
    if not any(name in os.environ for name in _LOADER_SETTINGS):
        prefix = Path(sys.prefix)  # conda registers drivers here; Intel's wheel does too, but under a wrong path
        local = [icd.read_text().strip() for icd in sorted(prefix.glob("etc/OpenCL/vendors/*.icd"))]
        local += [str(prefix / library) for library in _INTEL_WHEEL_LIBRARIES]
        settings["OCL_ICD_FILENAMES"] = os.pathsep.join([*VENDOR_LIBRARIES, *local])
    # PoCL pins its thread i to core i, which is faster only for a process that has the whole machine.
    has_siblings = any(os.environ.get(name, "1") != "1" for name in _RANK_COUNTS)
    uses_every_core = min(usable_cores(), threads or usable_cores()) == os.cpu_count()
    if uses_every_core and not has_siblings:
        settings["POCL_AFFINITY"] = os.environ.get("POCL_AFFINITY", "1")
    return settings


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _variables(settings: dict[str, str]) -> Iterator[None]:
    """Set variables for a while: a child process must not take them for the user's choice."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _stops_blocked() -> Iterator[None]:
    """Block SIGINT and SIGTERM in this thread for a while, and for good in the threads that a driver starts from it.

    Ctrl-C goes to a process's children too. PoCL's threads start a linker, and PoCL aborts if a signal ends that.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def describe(device: Any) -> Device:
    """The facts that planners need about one of pyopencl's devices."""
    is_cpu = not device.type & cl.device_type.GPU
    lanes = device.native_vector_width_float if is_cpu else 1
    extensions = tuple(sorted(set(device.extensions.split())))
    capability = 0
    if "cl_nv_device_attribute_query" in extensions:
        capability = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    architecture = re.match(r"gfx[0-9a-f]+", device.name)  # AMD's own drivers name a device so
    f32_config = device.single_fp_config
    return Device(
        name=device.name.strip(),
        vendor="unknown" if is_cpu else _vendor(device),
        is_cpu=is_cpu,
        family="cpu" if is_cpu else "gpu",
        compute_units=device.max_compute_units,
        max_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_memory=device.local_mem_size,
        max_allocation=device.max_mem_alloc_size,
        cache=_last_level_cache(device),
        lanes=lanes,
        vector_registers=_vector_registers(lanes) if is_cpu else 0,
        compute_capability=capability,
        driver=f"{device.platform.name} {device.driver_version}",
        has_f64="cl_khr_fp64" in extensions,
        max_parameters=device.max_parameter_size,
        architecture=architecture[0] if architecture else "",
        extensions=extensions,
        sub_group_sizes=_sub_group_sizes(device, extensions),
        has_fma=bool(f32_config & cl.device_fp_config.FMA),
        has_exact_division=bool(f32_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        has_subnormals=bool(f32_config & cl.device_fp_config.DENORM),
        local_is_global=not is_cpu and device.local_mem_type == cl.device_local_mem_type.GLOBAL,
    )


def _last_level_cache(device: Any) -> int:
    """Intel's runtime for CPUs reports a core's own cache, so Linux is asked for the shared one."""
    sizes = [device.global_mem_cache_size]
    if device.type == cl.device_type.CPU and device.platform.name.startswith("Intel"):
        listed = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        sizes += [int(size.read_text().strip().removesuffix("K")) * 1024 for size in listed]
    return max(sizes)


def _vendor(device: Any) -> str:
    for vendor, names in _VENDOR_NAMES.items():
        if re.match(rf"({names})\b", device.vendor, re.IGNORECASE):
            return vendor
    return _PCI_VENDORS.get(device.vendor_id, "unknown")


def _sub_group_sizes(device: Any, extensions: tuple[str, ...]) -> tuple[int, ...]:
    """OpenCL 1.2 has no query for these, so each vendor has an extension."""
    with contextlib.suppress(cl.Error):
        if "cl_nv_device_attribute_query" in extensions:
            return (device.warp_size_nv,)
        if "cl_amd_device_attribute_query" in extensions:
            return (device.wavefront_width_amd,)
        if "cl_intel_required_subgroup_size" in extensions:
            return tuple(size for (size,) in struct.iter_unpack("N", _raw_info(device, _SUB_GROUP_SIZES_INTEL)))
    return ()


def _raw_info(device: Any, query: int) -> bytes:
    """The answer to a query that pyopencl does not know. It is empty if the driver does not know it either."""
    loader = ctypes.CDLL("OpenCL" if sys.platform == "win32" else cl._cl.__file__)  # the one that pyopencl links to
    answer, size = ctypes.create_string_buffer(256), ctypes.c_size_t()
    handle = ctypes.c_void_p(device.int_ptr)
    status = loader.clGetDeviceInfo(handle, query, ctypes.c_size_t(len(answer)), answer, ctypes.byref(size))
    return b"" if status else answer.raw[: size.value]


def _vector_registers(lanes: int) -> int:
    """How many vector registers this CPU has: 16 with SSE and AVX2, and 32 with AVX-512 and NEON."""
    is_x86 = machine().lower() in ("x86_64", "amd64")
    return 16 if is_x86 and lanes < 16 else 32


def translate(error: Any, doing: str) -> Error:
    """The library's error for one of pyopencl's."""
    out_of_memory = error.code in (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
    return OutOfMemory(f"{doing}: {error}") if out_of_memory else _with_code(DeviceError, error, doing)


def translate_refusal(error: Any, doing: str, source: str = "", build_log: str = "") -> Error:
    """As `translate`, for a build or a launch. Only there does a lack of resources mean that a kernel is too big."""
    from primlib.cl.codegen.plugin_errors import explain_build_log  # it loads Mako, which only a failure needs here

    status = cl.status_code
    refusals = status.OUT_OF_RESOURCES, status.INVALID_WORK_GROUP_SIZE, status.INVALID_WORK_ITEM_SIZE
    is_too_big = error.code in refusals or _TOO_BIG.search(str(error))
    result = _with_code(Refused, error, doing) if is_too_big else translate(error, doing)
    if isinstance(result, DeviceError):
        result.source = source
        result.build_log = build_log
        if not is_too_big and (mistakes := explain_build_log(source, build_log)):
            result.args = (f"{doing} failed:\n{mistakes}",)
    return result


def _with_code(kind: type[DeviceError], error: Any, doing: str) -> DeviceError:
    result = kind(f"{doing}: {error}")
    result.code = int(error.code)
    return result


def build_log(program: Any, context: Any) -> str:
    with contextlib.suppress(cl.Error):
        return program.get_build_info(context.devices[0], cl.program_build_info.LOG).strip()
    return ""
