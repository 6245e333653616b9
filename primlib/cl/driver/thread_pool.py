"""The threads that help with direct calls, on PoCL's CPU device. thread_pool.cl is their code.

They are threads of the C library, which never enter Python. They last as long as the process, and so does all they use.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import platform
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from primlib.cl.calls import KernelCall
from primlib.cl.device import Device
from primlib.cl.driver import tasks
from primlib.cl.driver.buffer import OpenCLBuffer, is_complete
from primlib.cl.driver.compiler import Compiler
from primlib.cl.driver.opencl import cl, keep_in_forks
from primlib.cl.driver.program import KernelProgram
from primlib.errors import Error
from primlib.runtime.plan import Location
from primlib.runtime.threads import start_thread

MAX_ARGUMENTS = 256  # of one kernel
TASKS_PER_THREAD = 64  # at most, in one step; a kernel with more work-groups has several in each task
SPINS = 6000  # rounds of a wait before the thread sleeps, about 100 microseconds
C_FUNCTIONS = ("sched_getcpu", "sched_getaffinity", "sched_setaffinity", "sem_wait", "sem_post")  # as in `Pool`
POOL_ALIGNMENT = 128
ATTRIBUTE_BYTES = 64  # enough for a pthread_attr_t


class _Answer(NamedTuple):
    run: int
    work: int
    pool_bytes: int
    share_bytes: int
    memory: int


class ThreadPool:
    """The workers of one device. They start in the background when they are first asked for."""

    # These exist once the pool is ready.
    address: int  # of the `Pool`
    run: Callable[[bytes], bool]  # the function `run` of thread_pool.cl
    calling_thread: _CallingThread

    def __init__(self, context: Any, handle: Any, compiler: Compiler, threads: int, may_compile: bool) -> None:
        self.is_ready = False
        self._cores = os.sched_getaffinity(0)
        self.threads = min(threads, len(self._cores))
        self._new_queue = functools.partial(cl.CommandQueue, context, handle)
        self._compiler = compiler
        self._may_compile = may_compile
        self._has_begun = threading.Lock()  # never released
        keep_in_forks(self)

    @staticmethod
    def suits(device: Device, handle: Any) -> bool:
        """The pool sets x86's floating-point mode, and calls Linux's C library."""
        return tasks.has_task_functions(device, handle) and sys.platform == "linux" and platform.machine() == "x86_64"

    def begin(self) -> None:
        """Start the workers in the background, unless that has been tried."""
        if self._has_begun.acquire(blocking=False):
            start_thread(self._start, "compiler")

    def _start(self) -> None:
        if not self._may_compile and not self._compiler.has_stored(pool_call()):
            return
        with contextlib.suppress(Error, cl.Error, OSError):  # every call then keeps its launches
            os.sched_setaffinity(0, self._cores)  # the workers inherit them; the thread that asked may be pinned
            self._program = self._compiler.program(pool_call())
            self._program.prepare()
            self._queue = self._new_queue()
            if tasks.held_address(self._program, lambda: self._ask(None).run):
                self._start_workers(self._ask(None))

    def _start_workers(self, answer: _Answer) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # not even the exit may unload the workers' code
        self.address = _new_pool(answer, self.threads)
        for _ in range(self.threads - 1):  # the others do the share of a worker that fails to start
            _start_worker(answer.work, self.address)
        self.run = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)(answer.run)
        self.calling_thread = _CallingThread()
        self.is_ready = True

    def find_task(self, program: KernelProgram, call: KernelCall) -> bool:
        """Look for a program's task function, which waits for two launches. The result is whether it has one."""
        tasks.find_task(program, call, self._queue)
        return bool(program.task)

    def locate(self, buffer: OpenCLBuffer) -> bool:
        """Set a buffer's `host_address`, which waits for a launch. The result is False if that is not possible now."""
        with contextlib.suppress(Error, cl.Error):
            if all(map(is_complete, buffer.pending())):  # the launch might have to wait for another stream
                buffer.host_address = self._ask(buffer.handle).memory + buffer.start
        return bool(buffer.host_address)

    def _ask(self, memory: Any) -> _Answer:
        queue = self._queue
        words = np.zeros(len(_Answer._fields), np.uint64)
        answer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, words.nbytes)
        self._program.launch(queue, (1,), [answer, 0, memory, 0])
        cl.enqueue_copy(queue, words, answer)
        return _Answer(*words.tolist())


@functools.cache
def pool_call() -> KernelCall:
    constants = f"-DMAX_ARGUMENTS={MAX_ARGUMENTS} -DTASKS_PER_THREAD={TASKS_PER_THREAD} -DSPINS={SPINS}"
    return KernelCall(
        name="thread_pool",
        source=Path(__file__).with_name("thread_pool.cl").read_text(encoding="utf-8"),
        options=f"-cl-std=CL1.2 -w {constants}",
        locations=(Location("answer"), Location("memory")),
        tensor_bytes=(8 * len(_Answer._fields), 0),
        scalars=(),
        scalar_type="uint64",
        global_size=(1,),
        local_size=(1,),
        aligned=False,
        writes_output=True,
    )


def _new_pool(answer: _Answer, threads: int) -> int:
    """The address of a `Pool`, which is never freed."""
    library = tasks.c_library()
    nbytes = answer.pool_bytes + threads * answer.share_bytes
    pool = ctypes.c_void_p()
    if error := library.posix_memalign(ctypes.byref(pool), ctypes.c_size_t(POOL_ALIGNMENT), ctypes.c_size_t(nbytes)):
        raise OSError(error, os.strerror(error))
    functions = [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in C_FUNCTIONS]
    contents = np.array([*functions, threads], np.uint64).tobytes().ljust(nbytes, b"\0")
    address = ctypes.memmove(pool, contents, nbytes)
    for share in range(address + answer.pool_bytes, address + nbytes, answer.share_bytes):
        library.sem_init(ctypes.c_void_p(share), 0, 0)  # a `Share` starts with its semaphore
    return address


def _start_worker(function: int, pool: int) -> None:
    thread = ctypes.c_ulong()
    tasks.c_library().pthread_create(ctypes.byref(thread), None, ctypes.c_void_p(function), ctypes.c_void_p(pool))


class _CallingThread(threading.local):
    """Kernels keep large arrays on the stack, and count on the default size, which the driver's threads have."""

    def __init__(self) -> None:
        library = tasks.c_library()
        thread = ctypes.c_ulong(threading.get_ident())
        own = _stack_bytes(functools.partial(library.pthread_getattr_np, thread))
        default = _stack_bytes(library.pthread_attr_init)
        self.has_usual_stack = own >= 0.9 * default > 0  # the first thread's stack also holds the environment


def _stack_bytes(fill_attributes: Callable[[Any], int]) -> int:
    library = tasks.c_library()
    attributes = ctypes.create_string_buffer(ATTRIBUTE_BYTES)
    nbytes = ctypes.c_size_t()
    if fill_attributes(attributes) == 0:
        library.pthread_attr_getstacksize(attributes, ctypes.byref(nbytes))
        library.pthread_attr_destroy(attributes)
    return nbytes.value
