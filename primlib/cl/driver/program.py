"""One kernel's source, and the driver's objects for it."""

from __future__ import annotations

import contextlib
import linecache
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlib.cl.codegen.render import kernel_name
from primlib.cl.driver.opencl import build_log, cl, keep_in_forks, translate_refusal
from primlib.cl.driver.pocl import WIDE
from primlib.cl.plan import Launch
from primlib.errors import Refused


@dataclass(frozen=True)
class Job:
    """What a build needs, and a trial launch in another process."""

    source: str
    options: str
    name: str
    sizes: tuple[int, ...]  # each tensor's bytes
    scalars: tuple[Any, ...]
    items: tuple[int, ...]  # one group along each axis, or enough to be wide where the grid is
    group: tuple[int, ...]

    @classmethod
    def of(cls, launch: Launch, source: str, options: str) -> Job:
        index = np.uint32 if launch.index_type == "uint" else np.uint64
        sizes = tuple(tensor.desc.nbytes for tensor in launch.tensors)
        scalars = tuple(map(index, launch.scalars.values()))
        axes = zip(launch.grid, launch.group)
        items = tuple(size if groups * size < WIDE else WIDE + -WIDE % size for groups, size in axes)
        return cls(source, options, kernel_name(launch), sizes, scalars, items, launch.group)


@dataclass
class Build:
    handle: Any
    compile_ms: float | None = None  # None if it came from a cache
    store: Callable[[], None] | None = None  # puts it in the disk cache, unless it is there


class KernelProgram:
    """The first thread to need the build runs it: a worker, or the caller if no worker has got to it yet.

    Every primitive with this source launches the same kernel object. Setting its arguments and enqueueing it are two
    calls, which the lock keeps together.
    """

    def __init__(self, job: Job, build: Callable[[], Build]) -> None:
        self._job, self._make, self._lock = job, build, threading.RLock()
        self._build: Build | None = None
        self._kernel: Any = None
        self._launches: dict[Any, Any] = {}  # until the build is stored: the last event on each queue
        keep_in_forks(self)

    def built(self) -> Build:
        with self._lock:
            if self._build is None:
                self._build = self._make()
            return self._build

    def prepare(self) -> float | None:
        """Make it ready to launch. The first caller learns how long it took to compile; for the rest it was cached."""
        with self._lock:
            if self._kernel is not None:
                return None
            self._kernel = self._new_kernel()
            return self.built().compile_ms

    def own_kernel(self) -> Any:
        """A kernel object for a caller that launches it without `launch`, and so must not run into `_store`."""
        with self._lock:
            self._store()
        return self._new_kernel()

    def _new_kernel(self) -> Any:
        job = self._job
        try:
            kernel = cl.Kernel(self.built().handle, job.name)
            kernel.set_scalar_arg_dtypes([None, np.uint64] * len(job.sizes) + [type(each) for each in job.scalars])
            needed, device = _memory(kernel)[0], kernel.context.devices[0]
        except cl.Error as error:
            raise translate_refusal(error, f"creating {job.name}", job.source, self.log) from None
        finally:
            _forget_generated_python()
        # A GPU's driver refuses too much local memory by itself; PoCL aborts. The group size is left to the launch:
        # NVIDIA reports a limit of 256 for kernels that run with more.
        if needed > device.local_mem_size and not device.type & cl.device_type.GPU:
            refusal = Refused(
                f"{job.name} needs {needed} bytes of local memory; the device has {device.local_mem_size}"
            )
            refusal.source = job.source
            raise refusal
        return kernel

    def launch(self, queue: Any, items: tuple[int, ...], arguments: Sequence[Any]) -> Any:
        """After `prepare`. It gives the launch's event."""
        with self._lock:
            try:
                event = self._kernel(queue, items, self._job.group, *arguments)
            except cl.Error as error:
                raise translate_refusal(error, f"launching {self._job.name}", self._job.source, self.log) from None
            if self._build and self._build.store:
                if not self._launches:
                    start_thread(self._store)
                self._launches[queue] = event
        return event

    def _store(self) -> None:
        """Store the build once it has run, and while it is not running.

        PoCL generates a kernel's code only at its first launch, and 3.1 may abort if asked for the binary during one.
        """
        done = cl.command_execution_status.COMPLETE
        with contextlib.suppress(cl.Error):
            while True:
                with self._lock:
                    running = [event for event in self._launches.values() if event.command_execution_status != done]
                    if not running:
                        if self._launches and self._build and (store := self._build.store):
                            self._build.store, self._launches = None, {}
                            store()
                        return
                running[0].wait()

    @property
    def memory(self) -> tuple[int, int]:
        """After `prepare`: the local bytes of a work-group, and the private bytes of a work-item."""
        return _memory(self._kernel)

    @property
    def log(self) -> str:
        handle = self.built().handle
        return build_log(handle, handle.context)


def start_thread(work: Callable[[], None]) -> bool:
    """One that the process's exit waits for. Python starts none while it shuts down."""
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=work, name="primlib-compiler", daemon=False).start()
        return True
    return False


def _memory(kernel: Any) -> tuple[int, int]:
    ask, kinds, device = kernel.get_work_group_info, cl.kernel_work_group_info, kernel.context.devices[0]
    return ask(kinds.LOCAL_MEM_SIZE, device), ask(kinds.PRIVATE_MEM_SIZE, device)


def _forget_generated_python() -> None:
    """pyopencl generates Python for each kernel object. It keeps the text for ever, and searches it each time."""
    for name in list(linecache.cache):
        if "pyopencl invoker" in name:
            linecache.cache.pop(name, None)
