"""The extension cl_khr_command_buffer, by which a driver records launches and then repeats them all in one call.

pyopencl has no binding for it, so its functions are called through ctypes.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

from primlib.cl.driver import opencl as driver
from primlib.cl.driver.opencl import cl

EXTENSION = "cl_khr_command_buffer"
SUCCESS = 0


class _Functions(NamedTuple):
    create: Callable[..., int]
    add_launch: Callable[..., int]
    finalize: Callable[..., int]
    enqueue: Callable[..., int]
    release: Callable[..., int]


_PROTOTYPES = {  # in the order of `_Functions`; c_void_p stands for every handle and pointer
    "clCreateCommandBufferKHR": (c_void_p, c_uint32, c_void_p, c_void_p, c_void_p),
    "clCommandNDRangeKernelKHR": (c_int32, *[c_void_p] * 4, c_uint32, *[c_void_p] * 3, c_uint32, *[c_void_p] * 3),
    "clFinalizeCommandBufferKHR": (c_int32, c_void_p),
    "clEnqueueCommandBufferKHR": (c_int32, c_uint32, c_void_p, c_void_p, c_uint32, c_void_p, c_void_p),
    "clReleaseCommandBufferKHR": (c_int32, c_void_p),
}


@functools.cache
def _functions(platform: Any) -> _Functions | None:
    """The platform's functions, by way of the loader that pyopencl is linked with. None if any is out of reach."""
    look_up = getattr(ctypes.CDLL(cl._cl.__file__), "clGetExtensionFunctionAddressForPlatform", None)
    if look_up is None:  # Windows does not search a library's dependencies
        return None
    look_up.restype, look_up.argtypes = c_void_p, [c_void_p, ctypes.c_char_p]
    addresses = [look_up(platform.int_ptr, name.encode()) for name in _PROTOTYPES]
    if not all(addresses):
        return None
    return _Functions(*(ctypes.CFUNCTYPE(*types)(address) for types, address in zip(_PROTOTYPES.values(), addresses)))


class CommandBuffer:
    """Launches that the driver has recorded for one queue."""

    def __init__(self, functions: _Functions, handle: int, queue: Any) -> None:
        self.queue = queue
        self._functions = functions
        self._handle = handle
        weakref.finalize(self, _release, functions, handle, queue).atexit = False

    def enqueue(self) -> Any:
        """The event of the whole run, or None if the driver refuses it. It may while the last run is pending."""
        event = c_void_p()
        if self._functions.enqueue(0, None, self._handle, 0, None, byref(event)) != SUCCESS:
            return None
        return cl.Event.from_int_ptr(event.value, retain=False)


def _release(functions: _Functions, handle: int, queue: Any) -> None:
    if not driver.forked:
        functions.release(handle)


def record(launches: Sequence[tuple[Any, tuple[int, ...], tuple[int, ...]]], queue: Any) -> CommandBuffer | None:
    """A command buffer of these kernels, with the arguments that they have now. None if the driver makes none."""
    functions = _functions(queue.device.platform) if EXTENSION in queue.device.extensions.split() else None
    if functions is None:
        return None
    status = c_int32()
    handle = functions.create(1, byref(c_void_p(queue.int_ptr)), None, byref(status))
    if status.value != SUCCESS:
        return None
    buffer = CommandBuffer(functions, handle, queue)
    earlier: list[int] = []  # early versions of the extension order launches only by their sync points
    for kernel, global_size, local_size in launches:
        point = c_uint32()
        sizes = len(global_size), None, _array(c_size_t, global_size), _array(c_size_t, local_size)
        order = len(earlier), _array(c_uint32, earlier), byref(point)
        if functions.add_launch(handle, None, None, kernel.int_ptr, *sizes, *order, None) != SUCCESS:
            return None
        earlier = [point.value]
    return buffer if functions.finalize(handle) == SUCCESS else None


def _array(kind: Any, values: Sequence[int]) -> Any:
    return (kind * len(values))(*values) if values else None
