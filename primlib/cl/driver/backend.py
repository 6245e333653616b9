"""An OpenCL device as an engine's back end."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlib.cl import registry
from primlib.cl.driver import probes
from primlib.cl.driver.buffer import OpenCLBuffer, OpenCLQueue, SharedBuffer
from primlib.cl.driver.compiler import Compiler
from primlib.cl.driver.executable import OpenCLExecutable
from primlib.cl.driver.opencl import INSTALL_HINT, check_process, cl, describe, find_devices, keep_in_forks, translate
from primlib.cl.steps import steps
from primlib.errors import DeviceError, InvalidArgument, OutOfMemory, check_choice
from primlib.op import Op
from primlib.runtime.backend import Implementation, Plan

_opening = threading.Lock()
_opened: dict[Any, tuple[Any, Any, Compiler]] = {}  # by context


class OpenCLBackend:
    """A device in a context, running the kernels of `family`."""

    def __init__(self, handle: Any, context: Any, compiler: Compiler, family: str) -> None:
        self.handle, self.context, self.compiler = handle, context, compiler
        self.device = dataclasses.replace(describe(self.handle), family=family, fault=self._fault)
        self.name = f"{self.device.name} ({self.device.compute_units} units, {family} kernels)"
        self._transfers = OpenCLQueue(self.context, self.handle)
        self._faults: dict[str, str] = {}
        self._probing = threading.RLock()
        keep_in_forks(self)

    def _fault(self, feature: str) -> str:
        """Probe a feature once. Other threads wait for the answer."""
        if feature not in self._faults:
            check_process()
            with self._probing:
                if feature not in self._faults:
                    self._faults[feature] = probes.fault(self, feature)
        return self._faults[feature]

    def allocate(self, nbytes: int) -> OpenCLBuffer:
        check_process()
        self._check_size(nbytes)
        try:
            return OpenCLBuffer(
                self._transfers, cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(1, nbytes)), nbytes
            )
        except cl.Error as error:
            raise translate(error, f"allocating {nbytes} bytes") from None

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
        return SharedBuffer(self._transfers, handle, start, data)

    def _check_size(self, nbytes: int) -> None:
        limit = self.device.max_allocation
        if nbytes > limit:
            raise OutOfMemory(f"{nbytes} bytes exceed the {limit} that {self.name} allows a buffer")

    def queue(self) -> OpenCLQueue:
        return OpenCLQueue(self.context, self.handle)

    def implementations(self, op: Op) -> Sequence[Implementation]:
        check_process()
        return registry.implementations(op)

    def build(self, plan: Plan) -> OpenCLExecutable:
        check_process()
        return OpenCLExecutable(steps(plan, self.device), self.compiler)


def open_backend(kind: str, index: int, threads: int | None) -> OpenCLBackend:
    found = {handle: describe(handle) for handle in find_devices(threads)}
    matching = [
        handle for handle, device in found.items() if kind in ("opencl", "opencl-cpu" if device.is_cpu else "gpu")
    ]
    if index >= len(matching):
        names = ", ".join(f"{device.name} ({'CPU' if device.is_cpu else 'GPU'})" for device in found.values())
        raise DeviceError(f"there is no {kind} device {index}; OpenCL has {names or 'no device'}; {INSTALL_HINT}")
    device = found[matching[index]]
    limited = device.is_cpu and threads is not None and threads < device.compute_units
    with _opening:
        return _backend(*_open_device(matching[index], threads if limited else None))


def backend_in(context: Any) -> OpenCLBackend:
    """For one of our own contexts or a user's, which is then kept for as long as the process lives."""
    check_process()
    with _opening:
        if context not in _opened:
            if len(context.devices) != 1:
                raise InvalidArgument(f"context has {len(context.devices)} devices; it needs exactly 1")
            root = handle = context.devices[0]
            while root not in find_devices() and root.parent_device:
                root = root.parent_device
            _opened[context] = handle, context, Compiler(context, root)
        return _backend(*_opened[context])


def _backend(handle: Any, context: Any, compiler: Compiler) -> OpenCLBackend:
    family = os.environ.get("PRIMLIB_KERNELS", "").strip().lower() or describe(handle).family
    return _with_family(handle, context, compiler, check_choice("PRIMLIB_KERNELS", family, ("cpu", "gpu")))


_with_family = functools.cache(OpenCLBackend)


@functools.cache
def _open_device(root: Any, threads: int | None) -> tuple[Any, Any, Compiler]:
    """The device's handle, context and compiler, which both kernel families share."""
    try:
        handle = (
            root if threads is None else root.create_sub_devices([cl.device_partition_property.EQUALLY, threads])[0]
        )
        context = cl.Context([handle])
    except cl.Error as error:
        raise translate(error, f"opening {root.name}" + (f" with {threads} threads" if threads else "")) from None
    return _opened.setdefault(context, (handle, context, Compiler(context, root)))
