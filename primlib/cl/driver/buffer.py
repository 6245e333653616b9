"""Device allocations and queues."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primlib.cl.driver import opencl as driver
from primlib.cl.driver.opencl import check_process, cl, keep_in_forks, translate
from primlib.cl.driver.uploads import Uploads
from primlib.errors import Error
from primlib.runtime.backend import Region

# Device buffers get ranges of their own, above every host address, so that one comparison finds any overlap.
_ADDRESSES = itertools.count(1 << 64, 1 << 64)
_FINISHED = object()  # stands for an event that is known to be complete


class OpenCLQueue:
    """An in-order command queue: a new one, or the user's `handle`."""

    def __init__(self, context: Any, device: Any, profile: bool = False, handle: Any = None) -> None:
        check_process()
        properties = cl.command_queue_properties.PROFILING_ENABLE if profile else 0
        try:
            # The device is named, because PoCL lists a sub-device as its parent in `context`.
            self._handle = handle or cl.CommandQueue(context, device, properties)
            self.uploads = _uploads_to(context, device) if queues_uploads(device) else None
        except cl.Error as error:
            raise translate(error, "creating a stream") from None
        self.pool: Any = None  # the `ThreadPool` for direct calls, unless the user's own code can reach the queue
        # The event of the last command, or None if it is unknown. Taking `handle` clears it, and a launch sets it.
        self.last_event: Any = None
        self._awaited_upload = None
        self._writes: list[Any] = []  # their events keep the host's bytes alive, and would wait if they were dropped
        weakref.finalize(keep_in_forks(self), _drain, self._handle)

    @property
    def handle(self) -> Any:
        """The command queue. What is given to it from now on starts after the copies to the device so far."""
        self.last_event = None
        return self._after_uploads()

    def _after_uploads(self) -> Any:
        if self.uploads is not None and (upload := self.uploads.last) is not self._awaited_upload:
            cl.enqueue_barrier(self._handle, wait_for=[upload])
            self._awaited_upload = upload
        return self._handle

    def is_idle(self) -> bool:
        """Whether all the queued work is known to have finished. The caller holds the stream's lock."""
        event = self.last_event
        if event is _FINISHED:
            return True
        if event is None or not is_complete(event):
            return False
        self.last_event = _FINISHED
        return True

    def replay(self, executables: Sequence[Any]) -> None:
        """Launch the kernels of each `BoundKernels`. The queue is in order, so the last event stands for them all."""
        check_process()
        enqueue, queue = cl.enqueue_nd_range_kernel, self.handle
        used: set[OpenCLBuffer] = set()
        event = None
        try:
            for bound in executables:
                used |= bound.buffers
                for kernel, global_size, local_size in bound.launches:
                    event = enqueue(queue, kernel, global_size, local_size)
        except cl.Error as error:
            raise translate(error, f"launching {kernel.function_name}") from None
        finally:
            if event is not None:
                for buffer in used:
                    buffer.record(self, event)
        self.last_event = event
        self.flush()

    def write(self, target: Region, data: np.ndarray) -> None:
        check_process()
        start = target.buffer.start + target.offset
        try:
            event = cl.enqueue_copy(self.handle, target.buffer.handle, data, dst_offset=start, is_blocking=False)
            self._writes = [*itertools.dropwhile(is_complete, self._writes), event]
        except cl.Error as error:
            raise translate(error, f"copying {data.size} bytes") from None
        target.buffer.record(self, event)
        self.flush()

    def copy(self, target: Region, source: Region, nbytes: int) -> None:
        check_process()
        starts = {"dst_offset": target.buffer.start + target.offset, "src_offset": source.buffer.start + source.offset}
        try:
            event = cl.enqueue_copy(
                self.handle, target.buffer.handle, source.buffer.handle, byte_count=nbytes, **starts
            )
        except cl.Error as error:
            raise translate(error, f"copying {nbytes} bytes") from None
        target.buffer.record(self, event)
        source.buffer.record(self, event)
        self.flush()

    def flush(self) -> None:
        """Submit the queued work. Until then, a driver need not start it."""
        try:
            self._after_uploads().flush()
        except cl.Error as error:
            raise translate(error, "submitting a stream's work") from None

    def marker(self) -> Any:
        """An event that completes with the work queued so far. It is submitted, so another queue may wait for it."""
        check_process()
        try:
            event = cl.enqueue_marker(self.handle)
            self.handle.flush()
        except cl.Error as error:
            raise translate(error, "marking a stream") from None
        return event

    def run_after(self, other: OpenCLQueue) -> None:
        marker = other.marker()
        try:
            cl.enqueue_barrier(self.handle, wait_for=[marker])
        except cl.Error as error:
            raise translate(error, "waiting for another stream") from None

    def finish(self) -> None:
        check_process()
        try:
            self._after_uploads().finish()
            self._writes = list(itertools.dropwhile(is_complete, self._writes))
        except cl.Error as error:
            raise translate(error, "waiting for a stream") from None


def queues_uploads(device: Any) -> bool:
    """A CPU device gains nothing from pinned memory, which would only add a copy."""
    return bool(device.type & cl.device_type.GPU)


@functools.cache
def _uploads_to(context: Any, device: Any) -> Uploads:
    handle = cl.CommandQueue(context, device)
    uploads = Uploads(handle)
    weakref.finalize(uploads, _drain, handle)
    return uploads


def is_complete(event: Any) -> bool:
    return event.command_execution_status == cl.command_execution_status.COMPLETE


def elapsed_ms(event: Any) -> float:
    try:
        return (event.profile.end - event.profile.start) * 1e-6
    except cl.Error as error:
        raise translate(error, "reading a kernel's time") from None


def _drain(queue: Any) -> None:
    """Finish a queue that is being dropped. A driver crashes if the process exits while it is still working."""
    if not driver.forked:
        with contextlib.suppress(cl.Error):
            queue.finish()


class OpenCLBuffer:
    """The `nbytes` of the OpenCL buffer `handle` from byte `start` on.

    It remembers its last use on each queue, so that the host waits for no more than it must. Copies to and from the
    host go through the queue `transfers`, and block. Only a write to a GPU is queued, unless the user's own OpenCL code
    can reach the buffer, as that would not know to wait.
    """

    def __init__(self, transfers: OpenCLQueue, handle: Any, nbytes: int) -> None:
        self.handle = handle
        self.nbytes = nbytes
        self.start = 0
        self.address = next(_ADDRESSES)
        self.writable = True
        self.is_with_user = False  # whether the user's own OpenCL code has `handle`
        self.host: np.ndarray | None = None
        self.host_address = 0  # where a CPU device keeps the bytes, once a direct call has needed to know
        self.uses_without_address = 0
        self._transfers = transfers
        self._last_use: dict[OpenCLQueue, Any] = {}
        self._lock = threading.Lock()
        keep_in_forks(self)

    def record(self, queue: OpenCLQueue, event: Any) -> None:
        """Note that `event` uses the buffer. Meeting a new queue, it forgets those that have finished with it."""
        with self._lock:
            if queue not in self._last_use:
                self._last_use = {other: last for other, last in self._last_use.items() if not is_complete(last)}
            self._last_use[queue] = event

    def pending(self) -> list[Any]:
        """The events of the buffer's last use on each queue, submitted so that other queues can wait for them."""
        uses = dict(self._last_use)
        for queue in uses:
            queue.flush()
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
        uploads = self._transfers.uploads
        if uploads is None or self.is_with_user or not data.size:
            self._copy(self.handle, data, data.size, dst_offset=self.start + offset)
            return
        self.wait()
        try:
            self.record(self._transfers, uploads.write(self.handle, self.start + offset, data))
        except cl.Error as error:
            raise translate(error, f"copying {data.size} bytes") from None

    def _copy(self, target: Any, source: Any, nbytes: int, **offset: int) -> None:
        self.wait()
        try:
            if nbytes:  # a blocking write may return before other queues can see it; its event tells when they can
                cl.enqueue_copy(self._transfers.handle, target, source, **offset).wait()
        except cl.Error as error:
            raise translate(error, f"copying {nbytes} bytes") from None


class BorrowedBuffer(OpenCLBuffer):
    """A buffer over host memory that lives only as long as the Python object `handle`.

    A queued kernel does not hold that object, so the buffer waits for its kernels before it goes.
    """

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # every queue has been drained by then, and this module's names may be gone
            return
        with contextlib.suppress(Error):
            self.wait()


class SharedBuffer(BorrowedBuffer):
    """A host array that a CPU device uses in place."""

    def __init__(self, transfers: OpenCLQueue, handle: Any, start: int, data: np.ndarray) -> None:
        super().__init__(transfers, handle, data.size)
        self.start = start
        self.host = data
        self.address = self.host_address = data.ctypes.data
        self.writable = data.flags.writeable
        self._data = data

    def read(self, offset: int, nbytes: int) -> np.ndarray:
        self.wait()
        return self._data[offset : offset + nbytes].copy()

    def write(self, offset: int, data: np.ndarray) -> None:
        self.wait()
        self._data[offset : offset + data.size] = data  # unlike a driver's copy, it allows `data` to overlap
