"""A user's own pyopencl contexts, queues, buffers and arrays, without a copy."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from primlib.cl.driver.backend import OpenCLBackend, backend_in
from primlib.cl.driver.buffer import BorrowedBuffer, OpenCLBuffer, OpenCLQueue
from primlib.cl.driver.opencl import check_process, cl, translate
from primlib.dtypes import DTYPES, FOUR_BITS, dtype_of
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.layout import MemoryDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

# isort: split
from pyopencl.array import Array  # after `driver.opencl`, which sets pyopencl up

# One record for each OpenCL buffer, so that overlaps and pending work show through every memory over it.
_BUFFERS: weakref.WeakValueDictionary[int, OpenCLBuffer] = weakref.WeakValueDictionary()


def engine(context: Any) -> Engine:
    """The engine that computes in a `pyopencl.Context` of one device."""
    return Engine.from_backend(backend_in(check_type("context", context, cl.Context)))


def stream(queue: Any) -> Stream:
    """A stream whose work goes into an in-order `pyopencl.CommandQueue`, in order with the user's own."""
    properties = cl.command_queue_properties
    if check_type("queue", queue, cl.CommandQueue).properties & properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise InvalidArgument("queue runs out of order; a stream needs one that runs in order")
    return Stream.from_queue(engine(queue.context), OpenCLQueue(queue.context, queue.device, handle=queue))


def queue(of: Stream) -> Any:
    """A stream's `pyopencl.CommandQueue`. Its `context` is the engine's."""
    _backend(check_type("stream", of, Stream).engine)
    of.queue.pool = None  # a direct call would not know to wait for the user's commands
    return of.queue.handle


def wait_for(waiting: Stream, events: Iterable[Any]) -> None:
    """Make the stream's later work start after these events. The host does not wait."""
    handle = queue(waiting)
    listed = [check_type("an event", event, cl.Event) for event in events]
    if not listed:
        return
    try:
        for event in listed:
            if event.command_type != cl.command_type.USER:
                event.command_queue.flush()  # OpenCL asks for this before one queue waits for another
        cl.enqueue_barrier(handle, wait_for=listed)
    except cl.Error as error:
        raise translate(error, "waiting for events") from None


def marker(of: Stream) -> Any:
    """An event that completes with the work that the stream has been given so far."""
    _backend(check_type("stream", of, Stream).engine)
    return of.queue.marker()


def memory(data: Any, desc: MemoryDesc | None = None, offset: int = 0, *, after: Stream | None = None) -> Memory:
    """The memory over a `pyopencl.array.Array`, or over `desc` from byte `offset` of a `pyopencl.Buffer`.

    The array's pending events are waited for: by the stream `after`, or else now.
    """
    if not isinstance(data, Array):
        return _memory_over(check_type("data", data, cl.Buffer), check_type("desc", desc, MemoryDesc), offset)
    if desc is not None or offset:
        raise InvalidArgument(f"desc is {desc} and offset is {offset}; an array has its own")
    own = _desc_of(data)
    result = _memory_over(data.base_data, own, data.offset) if own.size else Memory(own, engine(data.context))
    if after is None:
        data.finish()
    else:
        wait_for(after, data.events)
        result.buffer.record(after.queue, marker(after))  # type: ignore[attr-defined]
    return result


def array(of: Memory, on: Any = None) -> Any:
    """A `pyopencl.array.Array` on the queue `on`, over the memory. Its `events` are the work that is queued on that."""
    desc = check_type("memory", of, Memory).desc
    backend = _backend(of.engine)
    if desc.is_blocked or desc.dtype in FOUR_BITS:
        raise InvalidArgument(f"memory is {desc}; an array needs strides, and elements of whole bytes")
    if on is not None and check_type("queue", on, cl.CommandQueue).context != backend.context:
        raise InvalidArgument(f"queue is of another context; it must be of the memory's, on {backend.name}")
    buffer = of.buffer
    assert isinstance(buffer, OpenCLBuffer)
    _BUFFERS[buffer.handle.int_ptr] = buffer
    buffer.is_with_user = True
    dtype = DTYPES[desc.dtype].numpy
    return Array(
        on or backend.transfers.handle,
        desc.dims,
        dtype,
        data=buffer.handle,
        offset=buffer.start + of.offset,
        strides=[stride * dtype.itemsize for stride in desc.strides],
        events=buffer.pending(),
    )


def _backend(of: Engine) -> OpenCLBackend:
    if not isinstance(of.backend, OpenCLBackend):
        raise InvalidArgument(f"the engine is {of.name}; it must be an OpenCL one")
    check_process()
    return of.backend


def _desc_of(data: Any) -> MemoryDesc:
    size = data.dtype.itemsize
    if not data.dtype.isnative or any(stride < 0 or stride % size for stride in data.strides):
        rule = "it must be native, and step forwards by whole elements"
        raise InvalidArgument(f"the array has dtype {data.dtype} and strides {data.strides}; {rule}")
    dtype = "f64" if data.dtype == np.float64 else dtype_of(data)
    if not data.shape:  # a scalar
        return MemoryDesc((1,), dtype, strides=(1,))
    return MemoryDesc(data.shape, dtype, strides=[stride // size for stride in data.strides])


def _memory_over(handle: Any, desc: MemoryDesc, offset: int) -> Memory:
    """The memory at byte `offset` of a user's buffer. A sub-buffer becomes an offset into its parent."""
    owner = engine(check_type("the array's data", handle, cl.Buffer).context)
    offset = check_int("offset", offset, 0)
    whole = handle.associated_memobject or handle
    buffer = _BUFFERS.get(whole.int_ptr)
    if buffer is None:
        kind = BorrowedBuffer if whole.flags & cl.mem_flags.USE_HOST_PTR else OpenCLBuffer
        buffer = kind(_backend(owner).transfers, whole, whole.size)
        buffer.is_with_user = True
        buffer.writable = not whole.flags & cl.mem_flags.READ_ONLY
        buffer = _BUFFERS.setdefault(whole.int_ptr, buffer)
    start = handle.offset - buffer.start
    return Memory.from_buffer(buffer, start, MemoryDesc((handle.size,), "u8"), owner).view(desc, offset)
