"""Finds the task function of a compiled kernel in this process's memory. outlining.py says what that function is.

PoCL loads each kernel as a shared library, and may unload one that no launch holds. So whoever keeps the address of a
function must hold its library open too.
"""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from primlib.cl.calls import KernelCall
from primlib.cl.device import Device
from primlib.cl.driver import outlining, pocl
from primlib.cl.driver.opencl import cl
from primlib.cl.driver.program import KernelProgram
from primlib.errors import Error

NO_TASK = 0


class _SymbolInfo(ctypes.Structure):
    """The C library's `Dl_info`."""

    _fields_ = [("library", ctypes.c_char_p)] + [(name, ctypes.c_void_p) for name in ("base", "symbol", "address")]


@functools.cache
def c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def has_task_functions(device: Device, handle: Any) -> bool:
    """Whether the device's kernels can have task functions, which takes the CPU kernels on PoCL."""
    return device.is_cpu and device.family == "cpu" and bool(handle.platform.name == pocl.PLATFORM)


def find_task(program: KernelProgram, call: KernelCall, queue: Any) -> None:
    """Set `program.task` to the address of its task function, or to NO_TASK. This waits for the compile."""
    if program.task is not None:
        return
    address = NO_TASK
    with contextlib.suppress(Error, cl.Error, OSError):  # the kernel then keeps a launch of its own
        program.prepare()
        if _is_outlined(program):
            address = held_address(program, functools.partial(_ask_for_address, program, call, queue))
    program.task = address


def _is_outlined(program: KernelProgram) -> bool:
    build = program.built()
    if build.from_source is not None:
        return build.binary_has_task
    return outlining.TASK in build.handle.get_info(cl.program_info.SOURCE)


def held_address(program: KernelProgram, ask: Callable[[], int]) -> int:
    """The address of a function, which `ask` gets from a launch. It stays valid for as long as the program lives."""
    address = ask()
    info = _SymbolInfo()
    if not c_library().dladdr(ctypes.c_void_p(address), ctypes.byref(info)):
        return NO_TASK
    library = _ctypes.dlopen(os.fsdecode(info.library), os.RTLD_NOW | os.RTLD_NOLOAD)
    weakref.finalize(program, _ctypes.dlclose, library).atexit = False
    has_stayed = ask() == address  # PoCL might have unloaded it in between
    return address if has_stayed else NO_TASK


def _ask_for_address(program: KernelProgram, call: KernelCall, queue: Any) -> int:
    answer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 8)
    program.launch(queue, call.global_size, [answer, outlining.SKIP] * len(call.locations) + list(call.scalars)).wait()
    address = np.zeros(1, np.uint64)
    cl.enqueue_copy(queue, address, answer)
    program.try_store()
    return int(address[0])
