"""One kernel's source, and the driver's objects for it."""

from __future__ import annotations

import contextlib
import functools
import linecache
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlib.cl.calls import KernelCall
from primlib.cl.driver import dry_run, pocl
from primlib.cl.driver.buffer import is_complete
from primlib.cl.driver.opencl import build_log, cl, keep_in_forks, translate, translate_refusal
from primlib.errors import BuildFailed, DeviceError, Error, Refused
from primlib.runtime.threads import start_thread

MAX_SIGNATURES = 1024


def _remember_generated_python() -> None:
    """Make pyopencl generate its Python for a kernel once for each name and parameters, and not twice for each object.

    That takes a millisecond each time, and pyopencl's own cache of it is off, as that is on the disk.
    """
    from pyopencl import invoker  # only now, as `opencl` sets pyopencl up

    generate = invoker._generate_enqueue_and_set_args_module
    invoker._generate_enqueue_and_set_args_module = functools.lru_cache(MAX_SIGNATURES)(generate)


_remember_generated_python()


@dataclass
class Build:
    """A program as the driver has built it."""

    handle: Any
    compile_ms: float | None = None  # None if it came from a cache
    store: Callable[[], None] | None = None  # puts it in the disk cache; None once it is there
    from_source: Callable[[], Build] | None = None  # builds it again, if it came from a stored binary
    binary_has_task: bool = False  # whether that binary has a task function; see outlining.py


class KernelProgram:
    """The program of all kernel calls that have one source. `call` is the first of them.

    The first thread to need the build runs it: a worker, or the caller if no worker has got to it yet.

    Every primitive with this source launches the same kernel object. Setting its arguments and enqueueing it are two
    calls, which the lock keeps together.

    A new build is stored in the disk cache only after it has run, and while it is not running. PoCL generates a
    kernel's code at its first launch, and version 3.1 may abort if it is asked for the binary during one.
    """

    def __init__(self, call: KernelCall, build: Callable[[], Build]) -> None:
        self.is_done = False  # whether a build has ended, even in an error
        self.task: int | None = None  # the address of its task function, once tasks.py has looked for it
        self._call = call
        self._make_build = build
        self._lock = threading.RLock()
        self._build: Build | None = None
        self._kernel: Any = None
        self._launches: dict[Any, Any] = {}  # until the build is stored: the last event on each queue
        keep_in_forks(self)

    def built(self) -> Build:
        """Build the program, or wait for the thread that is doing so."""
        with self._lock:
            if self._build is None:
                try:
                    self._build = self._make_build()
                finally:
                    self.is_done = True
            return self._build

    def prepare(self) -> float | None:
        """Make the program ready to launch. Only the first caller is told the milliseconds that its compile took."""
        with self._lock:
            if self._kernel is not None:
                return None
            build = self.built()
            try:
                kernel = self.new_kernel()
            except DeviceError:
                if build.from_source is None:
                    raise
                self._build = build.from_source()  # the driver took the binary, but finds no kernel in it
                kernel = self.new_kernel()
            self._check_local_memory(kernel)
            self._check_group(kernel)
            self._kernel = kernel
            return self.built().compile_ms

    def new_kernel(self) -> Any:
        """A new kernel object. Whoever launches it without `launch` must first have seen `try_store` succeed."""
        call = self._call
        tensor_types = [None, np.uint64] * len(call.locations)  # a buffer and its offset
        scalar_types = [np.dtype(call.scalar_type).type] * len(call.scalars)
        try:
            kernel = cl.Kernel(self.built().handle, call.name)
            kernel.set_scalar_arg_dtypes(tensor_types + scalar_types)
        except cl.Error as error:
            raise translate_build_error(error, f"creating {call.name}", call, self.log) from None
        finally:
            _forget_generated_python()
        return kernel

    def _check_local_memory(self, kernel: Any) -> None:
        """Refuse a kernel with too much local memory. A GPU's driver does so by itself, but PoCL aborts."""
        needed, _ = _memory(kernel)
        device = kernel.context.devices[0]
        if needed > device.local_mem_size and not device.type & cl.device_type.GPU:
            raise self._refusal(f"needs {needed} bytes of local memory; the device has {device.local_mem_size}")

    def _check_group(self, kernel: Any) -> None:
        """Refuse a group that the device allows but the kernel does not, as its registers leave no room for so many.

        Two drivers are left to refuse the launch, as they report a limit that kernels run above: NVIDIA's 256, and
        rusticl's the size of a sub-group.
        """
        device = kernel.context.devices[0]
        group = math.prod(self._call.local_size)
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        understates = "cl_nv_device_attribute_query" in device.extensions or device.platform.name == "rusticl"
        if limit < group <= device.max_work_group_size and not understates:
            refusal = self._refusal(f"has groups of {group} work-items; the driver allows it {limit}")
            refusal.group = group
            raise refusal

    def _refusal(self, reason: str) -> Refused:
        refusal = Refused(f"{self._call.name} {reason}")
        refusal.source = self._call.source
        return refusal

    def _launch_error(self, error: Any, queue: Any) -> Error:
        """The library's error for a failed launch.

        NVIDIA's driver reports a lack of resources for a kernel that is too big, but also for every call after a fault
        or a time-out. No other plan can help then.
        """
        doing = f"launching {self._call.name}"
        if error.code == cl.status_code.OUT_OF_RESOURCES and not _responds(queue):
            return translate(error, f"the device has failed, perhaps in an earlier kernel; {doing}")
        result = translate_refusal(error, doing, self._call.source, self.log)
        if isinstance(result, Refused):
            result.group = math.prod(self._call.local_size)
        return result

    def launch(self, queue: Any, global_size: tuple[int, ...], arguments: Sequence[Any]) -> Any:
        """Enqueue the prepared kernel, and return the launch's event."""
        with self._lock:
            try:
                event = self._kernel(queue, global_size, self._call.local_size, *arguments)
            except cl.Error as error:
                raise self._launch_error(error, queue) from None
            if self._build and self._build.store:
                if not self._launches:
                    start_thread(self._store_when_idle, "compiler")
                self._launches[queue] = event
        return event

    def try_store(self) -> bool:
        """Store the build if that can be done without waiting for a launch. The result is whether it is stored."""
        with self._lock:
            build = self.built()
            if build.store and self._launches and all(map(is_complete, self._launches.values())):
                store = build.store
                build.store = None
                self._launches = {}
                with contextlib.suppress(cl.Error):  # a binary that the driver withholds is only a later miss
                    store()
            return build.store is None

    def store_now(self, queue: Any) -> None:
        """Store the build whether or not it has run. `queue` is for the launch that PoCL needs first."""
        with self._lock:
            self.prepare()
            build = self.built()
            if build.store is None:
                return
            try:
                for event in self._launches.values():
                    event.wait()
                if not self._launches and queue.device.platform.name == pocl.PLATFORM:
                    dry_run.generate_code(build.handle, self._call, queue)
                build.store()
            except cl.Error as error:
                raise self._launch_error(error, queue) from None
            build.store = None

    def _store_when_idle(self) -> None:
        with contextlib.suppress(cl.Error):
            while not self.try_store():
                with self._lock:
                    events = list(self._launches.values())
                for event in events:
                    event.wait()

    @property
    def memory(self) -> tuple[int, int]:
        """The prepared kernel's local bytes for a work-group, and its private bytes for a work-item."""
        return _memory(self._kernel)

    @property
    def log(self) -> str:
        handle = self.built().handle
        return build_log(handle, handle.context)


def translate_build_error(error: Any, doing: str, call: KernelCall, log: str) -> Error:
    """The library's error for a kernel that does not build. A plug-in's is for its author, and has no fallback."""
    result = translate_refusal(error, doing, call.source, log)
    if type(result) is not DeviceError or call.name.startswith("plugin_"):
        return result
    failure = BuildFailed(*result.args)
    vars(failure).update(vars(result))  # its code, source and log
    return failure


def _responds(queue: Any) -> bool:
    """Whether the device still takes the smallest of copies, on a queue of its own."""
    try:
        word = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)
        cl.enqueue_copy(cl.CommandQueue(queue.context, queue.device), word, bytes(4)).wait()
    except cl.Error:
        return False
    return True


def _memory(kernel: Any) -> tuple[int, int]:
    device = kernel.context.devices[0]
    local = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
    private = kernel.get_work_group_info(cl.kernel_work_group_info.PRIVATE_MEM_SIZE, device)
    return local, private


def _forget_generated_python() -> None:
    """Drop the Python that pyopencl generates for each kernel object. It would keep it, and search it each time."""
    for name in list(linecache.cache):
        if "pyopencl invoker" in name:
            linecache.cache.pop(name, None)
