"""A user's own pyopencl contexts, queues, buffers and arrays, without a copy."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from primlib.cl.driver.backend import OpenCLBackend, backend_in
from primlib.cl.driver.buffer import BorrowedBuffer, OpenCLBuffer, OpenCLQueue
from primlib.cl.driver.opencl import check_process, cl, translate
from primlib.dtypes import DTYPES, INT4, dtype_of
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.layout import MemoryDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

Array = importlib.import_module("pyopencl.array").Array  # after the driver module, which sets pyopencl up

# One record for each OpenCL buffer, so that overlaps and pending work show through every memory over it.
_BUFFERS: weakref.WeakValueDictionary[int, OpenCLBuffer] = weakref.WeakValueDictionary()


def engine(context: Any) -> Engine:
    """The engine that computes in a `pyopencl.Context` of one device."""
    return Engine._on(backend_in(check_type("context", context, cl.Context)))


def stream(queue: Any) -> Stream:
    """A stream whose work goes into an in-order `pyopencl.CommandQueue`, in order with the user's own."""
    properties = cl.command_queue_properties
    if check_type("queue", queue, cl.CommandQueue).properties & properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise InvalidArgument("queue runs out of order; a stream needs one that runs in order")
    result = Stream(engine(queue.context))
    result._queue = OpenCLQueue(queue.context, queue.device, handle=queue)
    return result


def queue(of: Stream) -> Any:
    """A stream's `pyopencl.CommandQueue`. Its `context` is the engine's."""
    _backend(check_type("stream", of, Stream).engine)
    return of._queue.handle


def wait_for(waiting: Stream, events: Iterable[Any]) -> None:
    """Make the stream's later work start after these events. The host does not wait."""
    handle = queue(waiting)
    if listed := [check_type("an event", event, cl.Event) for event in events]:
        try:
            for event in listed:  # OpenCL asks for this before one queue waits for another
                if event.command_type != cl.command_type.USER:
                    event.command_queue.flush()
            cl.enqueue_barrier(handle, wait_for=listed)
        except cl.Error as error:
            raise translate(error, "waiting for events") from None


def marker(of: Stream) -> Any:
    """An event that completes with the work that the stream has been given so far."""
    try:
        event = cl.enqueue_marker(queue(of))
        queue(of).flush()
    except cl.Error as error:
        raise translate(error, "marking a stream") from None
    return event


def memory(data: Any, desc: MemoryDesc | None = None, offset: int = 0, *, after: Stream | None = None) -> Memory:
    """A `pyopencl.array.Array`, or `desc` from byte `offset` of a `pyopencl.Buffer`.

    The array's pending events are waited for: by the stream `after`, or else now.
    """
    if not isinstance(data, Array):
        return _over(check_type("data", data, cl.Buffer), check_type("desc", desc, MemoryDesc), offset)
    if desc is not None or offset:
        raise InvalidArgument(f"desc is {desc} and offset is {offset}; an array has its own")
    own = _desc_of(data)
    result = _over(data.base_data, own, data.offset) if own.size else Memory(own, engine(data.context))
    if after is None:
        data.finish()
    else:
        wait_for(after, data.events)
        result._buffer.record(after._queue, marker(after))  # type: ignore[attr-defined]
    return result


def array(of: Memory, on: Any = None) -> Any:
    """A `pyopencl.array.Array` on the queue `on`, over the memory. Its `events` are the work that is queued on that."""
    desc, backend = check_type("memory", of, Memory).desc, _backend(of.engine)
    if desc.is_blocked or desc.dtype in INT4:
        raise InvalidArgument(f"memory is {desc}; an array needs strides, and elements of whole bytes")
    if on is not None and check_type("queue", on, cl.CommandQueue).context != backend.context:
        raise InvalidArgument(f"queue is of another context; it must be of the memory's, on {backend.name}")
    buffer, dtype = of._buffer, DTYPES[desc.dtype].numpy
    assert isinstance(buffer, OpenCLBuffer)
    _BUFFERS[buffer.handle.int_ptr] = buffer
    strides = [stride * dtype.itemsize for stride in desc.strides]
    place = {"data": buffer.handle, "offset": buffer.start + of._offset, "strides": strides}
    return Array(on or backend._transfers.handle, desc.dims, dtype, events=buffer.pending(), **place)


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
    return MemoryDesc(data.shape or (1,), dtype, strides=[stride // size for stride in data.strides] or (1,))


def _over(handle: Any, desc: MemoryDesc, offset: int) -> Memory:
    owner, offset = engine(check_type("the array's data", handle, cl.Buffer).context), check_int("offset", offset, 0)
    whole = handle.associated_memobject or handle
    if (buffer := _BUFFERS.get(whole.int_ptr)) is None:
        kind = BorrowedBuffer if whole.flags & cl.mem_flags.USE_HOST_PTR else OpenCLBuffer
        buffer = kind(_backend(owner)._transfers, whole, whole.size)
        buffer.writable = not whole.flags & cl.mem_flags.READ_ONLY
        buffer = _BUFFERS.setdefault(whole.int_ptr, buffer)
    start = handle.offset - buffer.start
    return Memory._over(buffer, start, MemoryDesc((handle.size,), "u8"), owner).view(desc, offset)
