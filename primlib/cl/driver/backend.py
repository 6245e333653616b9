"""An OpenCL device as an engine's back end."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from primlib.cl import registry
from primlib.cl.calls import kernel_calls
from primlib.cl.driver import compiled_folder
from primlib.cl.driver.buffer import OpenCLBuffer, OpenCLQueue, SharedBuffer
from primlib.cl.driver.compiler import Compiler
from primlib.cl.driver.executable import OpenCLExecutable
from primlib.cl.driver.opencl import INSTALL_HINT, check_process, cl, describe, find_devices, keep_in_forks, translate
from primlib.cl.driver.plan_cache import OpenCLPlanCache
from primlib.cl.driver.recording import OpenCLRecorder
from primlib.cl.driver.thread_pool import ThreadPool
from primlib.errors import DeviceError, InvalidArgument, OutOfMemory
from primlib.op import Op
from primlib.planning.implementation import Implementation
from primlib.runtime import settings
from primlib.runtime.plan import Plan


class _OpenDevice(NamedTuple):
    """What the back ends of the two kernel families share on one device."""

    handle: Any
    context: Any
    compiler: Compiler


_opening = threading.Lock()
_opened: dict[Any, _OpenDevice] = {}  # by context


class OpenCLBackend:
    """A device in a context, running the kernels of `family`."""

    def __init__(self, handle: Any, context: Any, compiler: Compiler, family: str) -> None:
        self.handle = handle
        self.context = context
        self.compiler = compiler
        self.device = dataclasses.replace(describe(handle), family=family, fault=self._why_unsupported)
        self.name = f"{self.device.name} ({self.device.compute_units} units, {family} kernels)"
        self.total_memory = handle.global_mem_size
        self.transfers = OpenCLQueue(context, handle)  # for copies to and from the host
        self.plan_cache = OpenCLPlanCache(self.device, compiler)
        is_compiled = compiled_folder.has_note() and compiled_folder.is_compiled_for(self.plan_cache.identity)
        self.may_compile_ahead = not is_compiled
        self.recorder = OpenCLRecorder(context, handle, compiler, self.device, lambda: self.may_compile_ahead)
        self.pool = None
        if ThreadPool.suits(self.device, handle):
            self.pool = ThreadPool(context, handle, compiler, self.device.compute_units, self.may_compile_ahead)
        self.probe_results: dict[str, str] = {}  # by feature
        self._probing = threading.RLock()
        keep_in_forks(self)

    def _why_unsupported(self, feature: str) -> str:
        """Probe a feature once. Other threads wait for the answer."""
        if feature not in self.probe_results:
            from primlib.cl.driver import probes  # it loads the matmul family, which many programs never need

            check_process()
            with self._probing:
                if feature not in self.probe_results:
                    self.probe_results[feature] = probes.probe(self, feature)
        return self.probe_results[feature]

    def allocate(self, nbytes: int) -> OpenCLBuffer:
        check_process()
        self._check_size(nbytes)
        try:
            handle = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(1, nbytes))
        except cl.Error as error:
            raise translate(error, f"allocating {nbytes} bytes") from None
        return OpenCLBuffer(self.transfers, handle, nbytes)

    def share(self, data: np.ndarray) -> OpenCLBuffer:
        check_process()
        if not self.device.is_cpu:
            raise InvalidArgument(f"copy is False, but {self.name} is not a CPU device and cannot share host memory")
        # Drivers copy a pointer that is not aligned, so the buffer starts a little before the array.
        start = data.ctypes.data % (self.handle.mem_base_addr_align // 8)
        self._check_size(start + data.size)
        region = (ctypes.c_char * max(1, start + data.size)).from_address(data.ctypes.data - start)
        vars(region)["owner"] = data  # the handle holds the region, and may outlive the memory in a pyopencl array
        try:
            handle = cl.Buffer(self.context, cl.mem_flags.USE_HOST_PTR, hostbuf=region)
        except cl.Error as error:
            raise translate(error, f"sharing {data.size} bytes") from None
        return SharedBuffer(self.transfers, handle, start, data)

    def _check_size(self, nbytes: int) -> None:
        limit = self.device.max_allocation
        if nbytes > limit:
            raise OutOfMemory(f"{nbytes} bytes exceed the {limit} that {self.name} allows a buffer")

    def queue(self, profile: bool = False) -> OpenCLQueue:
        queue = OpenCLQueue(self.context, self.handle, profile)
        queue.pool = self.pool
        return queue

    def implementations(self, op: Op) -> Sequence[Implementation]:
        check_process()
        return registry.implementations(op)

    def sources(self, plan: Plan) -> tuple[str, ...]:
        return tuple(call.source for call in kernel_calls(plan, self.device))

    def build(self, plan: Plan) -> OpenCLExecutable:
        check_process()
        return OpenCLExecutable(kernel_calls(plan, self.device), self.compiler)


def open_backend(kind: str, index: int, threads: int | None) -> OpenCLBackend:
    """The back end of the device at `index` among those of `kind`, which is "gpu", "opencl-cpu" or "opencl"."""
    found = {handle: describe(handle) for handle in find_devices(threads)}
    matching = list(found)
    if kind != "opencl":
        wants_cpu = kind == "opencl-cpu"
        matching = [handle for handle in found if found[handle].is_cpu == wants_cpu]
    if index >= len(matching):
        names = ", ".join(f"{device.name} ({'CPU' if device.is_cpu else 'GPU'})" for device in found.values())
        raise DeviceError(f"there is no {kind} device {index}; OpenCL has {names or 'no device'}; {INSTALL_HINT}")
    handle = matching[index]
    is_limited = found[handle].is_cpu and threads is not None and threads < found[handle].compute_units
    with _opening:
        return _backend(_open_device(handle, threads if is_limited else None))


def backend_in(context: Any) -> OpenCLBackend:
    """The back end in one of our own contexts or in a user's, which is then kept for as long as the process lives."""
    check_process()
    with _opening:
        if context not in _opened:
            if len(context.devices) != 1:
                raise InvalidArgument(f"context has {len(context.devices)} devices; it needs exactly 1")
            handle = context.devices[0]
            _opened[context] = _OpenDevice(handle, context, Compiler(context, _root_device(handle), handle))
        return _backend(_opened[context])


def _root_device(handle: Any) -> Any:
    """The whole device that a sub-device is a part of."""
    while handle not in find_devices() and handle.parent_device:
        handle = handle.parent_device
    return handle


def _backend(device: _OpenDevice) -> OpenCLBackend:
    family = settings.kernel_family() or describe(device.handle).family
    return _backend_of_family(device, family)


@functools.cache
def _backend_of_family(device: _OpenDevice, family: str) -> OpenCLBackend:
    """The one back end of this device and family. Engines are equal when they have the same."""
    return OpenCLBackend(device.handle, device.context, device.compiler, family)


@functools.cache
def _open_device(root: Any, threads: int | None) -> _OpenDevice:
    """Open the whole device, or a sub-device of `threads` compute units."""
    try:
        handle = root
        if threads is not None:
            handle = root.create_sub_devices([cl.device_partition_property.EQUALLY, threads])[0]
        context = cl.Context([handle])
    except cl.Error as error:
        limit = f" with {threads} threads" if threads else ""
        raise translate(error, f"opening {root.name}{limit}") from None
    _opened[context] = _OpenDevice(handle, context, Compiler(context, root, handle))
    return _opened[context]
