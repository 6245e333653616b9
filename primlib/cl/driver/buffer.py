"""Device allocations and queues."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from typing import Any

import numpy as np

from primlib.cl.driver import opencl as driver
from primlib.cl.driver.opencl import check_process, cl, keep_in_forks, translate
from primlib.errors import Error

# Device buffers get ranges of their own, above every host address, so that one comparison finds any overlap.
_ADDRESSES = itertools.count(1 << 64, 1 << 64)


class OpenCLQueue:
    def __init__(self, context: Any, device: Any, properties: int = 0, handle: Any = None) -> None:
        check_process()
        self._context, self._device = context, device  # PoCL lists a sub-device as its parent in `context`
        self.timers: list[Any] | None = None  # if set, each launch adds its name and a call that gives its time
        try:
            self.handle = handle or cl.CommandQueue(context, device, properties)
        except cl.Error as error:
            raise translate(error, "creating a stream") from None
        weakref.finalize(keep_in_forks(self), _drain, self.handle)

    def with_timers(self) -> OpenCLQueue:
        return OpenCLQueue(self._context, self._device, cl.command_queue_properties.PROFILING_ENABLE)

    def finish(self) -> None:
        check_process()
        try:
            self.handle.finish()
        except cl.Error as error:
            raise translate(error, "waiting for a stream") from None


def elapsed_ms(event: Any) -> float:
    try:
        return (event.profile.end - event.profile.start) * 1e-6
    except cl.Error as error:
        raise translate(error, "reading a kernel's time") from None


def _drain(queue: Any) -> None:
    """A driver crashes if the process exits while it is still working."""
    if not driver.forked:
        with contextlib.suppress(cl.Error):
            queue.finish()


class OpenCLBuffer:
    """`nbytes` of `handle`, from byte `start` on. Copies go through `transfers`, and block."""

    def __init__(self, transfers: OpenCLQueue, handle: Any, nbytes: int) -> None:
        self.handle, self.nbytes, self.start = handle, nbytes, 0
        self.address, self.writable = next(_ADDRESSES), True
        self.host: np.ndarray | None = None
        self._transfers = transfers
        self._last_use: dict[OpenCLQueue, Any] = {}
        self._lock = threading.Lock()
        keep_in_forks(self)

    def record(self, queue: OpenCLQueue, event: Any) -> None:
        """Note a use. A new queue makes it forget those that have finished with it."""
        with self._lock:
            if queue not in self._last_use:
                done = cl.command_execution_status.COMPLETE
                self._last_use = {
                    q: last for q, last in self._last_use.items() if last.command_execution_status != done
                }
            self._last_use[queue] = event

    def pending(self) -> list[Any]:
        """The events of its last use on each queue, submitted so that other queues can wait for them."""
        uses = dict(self._last_use)
        for queue in uses:
            queue.handle.flush()
        return list(uses.values())

    def wait(self) -> None:
        check_process()
        try:
            for event in list(self._last_use.values()):
                event.wait()
        except cl.Error as error:
            raise translate(error, "waiting for a memory") from None

    def read(self, offset: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        self._copy(data, self.handle, nbytes, src_offset=self.start + offset)
        return data

    def write(self, offset: int, data: np.ndarray) -> None:
        self._copy(self.handle, data, data.size, dst_offset=self.start + offset)

    def _copy(self, target: Any, source: Any, nbytes: int, **offset: int) -> None:
        self.wait()
        try:
            if nbytes:  # a blocking write may return before other queues can see it; its event tells when they can
                cl.enqueue_copy(self._transfers.handle, target, source, **offset).wait()
        except cl.Error as error:
            raise translate(error, f"copying {nbytes} bytes") from None


class BorrowedBuffer(OpenCLBuffer):
    """Over host memory that lives as long as the Python object `handle`. A queued kernel does not hold that."""

    def __del__(self) -> None:
        with contextlib.suppress(Error):
            self.wait()


class SharedBuffer(BorrowedBuffer):
    """A host array that a CPU device uses in place."""

    def __init__(self, transfers: OpenCLQueue, handle: Any, start: int, data: np.ndarray) -> None:
        super().__init__(transfers, handle, data.size)
        self.start, self.host, self.address, self.writable = start, data, data.ctypes.data, data.flags.writeable
        self._data = data

    def read(self, offset: int, nbytes: int) -> np.ndarray:
        self.wait()
        return self._data[offset : offset + nbytes].copy()

    def write(self, offset: int, data: np.ndarray) -> None:
        self.wait()
        self._data[offset : offset + data.size] = data  # unlike a driver's copy, it allows `data` to overlap
