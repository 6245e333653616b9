"""One launch for a run of kernels, on PoCL's CPU device.

A launch costs the driver several microseconds, in which its threads fall asleep and are woken again. That is as long as
many of a language model's kernels take. So one kernel, scheduler.cl, stays on the cores and calls the others' task
functions itself. It reads them from a table, with their grids and arguments, so one compile serves every program.
"""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from primlib.cl.calls import KernelCall
from primlib.cl.driver.buffer import OpenCLBuffer, OpenCLQueue, is_complete
from primlib.cl.driver.executable import BoundKernels
from primlib.cl.driver.opencl import cl, keep_in_forks
from primlib.cl.driver.program import KernelProgram
from primlib.cl.driver.tasks import c_library
from primlib.runtime.plan import Location

MAX_BUFFERS = 62  # with the table and the counters, they fill the 1,024 bytes of arguments that every device allows
MAX_ARGUMENTS = 256  # of one kernel
TASKS_PER_THREAD = 64  # at most, in one step; a kernel with more work-groups has several in each task
LINE = 128  # bytes of `Counters` before its shares, and of each `Share`
BRIEF_ROUNDS = 32  # of a wait, before a thread looks for a share whose owner has not come
SPINS = 1000  # rounds of a wait, about 30 microseconds
YIELDS = 1000  # further rounds, which offer the core to other threads; later ones sleep
NAP_MICROSECONDS = 50
C_FUNCTIONS = (  # in the order of the `Header`
    "sched_getcpu",
    "sched_yield",
    "usleep",
    "clock_gettime",
    "pthread_self",
    "pthread_getcpuclockid",
    "pthread_getaffinity_np",
    "pthread_setaffinity_np",
)


class ChangingMemory(NamedTuple):
    """An argument of a kernel that gets other memories. The scheduler takes it with its offset, as the kernel would."""

    owner: BoundKernels
    name: str


class TaskStep(NamedTuple):
    """A kernel that has a task function, with the arguments and buffers of its own launch."""

    program: KernelProgram
    grid: tuple[int, ...]
    arguments: Sequence[Any]  # a handle and an offset for each buffer, and then the scalars
    buffers: Sequence[OpenCLBuffer | ChangingMemory]
    takes_early_calls: bool

    @property
    def passed_buffers(self) -> set[OpenCLBuffer | ChangingMemory]:
        """Those that must be arguments of the scheduler, as they change or only the driver knows their addresses."""
        return {buffer for buffer in self.buffers if isinstance(buffer, ChangingMemory) or buffer.host is None}


@functools.cache
def scheduler_call(threads: int) -> KernelCall:
    names = [f"buffer{number}" for number in range(MAX_BUFFERS)]
    source = Path(__file__).with_name("scheduler.cl").read_text(encoding="utf-8")
    parameters = [f"global char *{name}, ulong {name}_offset" for name in names]
    source = source.replace("BUFFER_PARAMETERS", ",\n  ".join(parameters))
    source = source.replace("BUFFER_STARTS", ", ".join(f"(ulong){name} + {name}_offset" for name in names))
    constants = f"-DMAX_ARGUMENTS={MAX_ARGUMENTS} -DBRIEF_ROUNDS={BRIEF_ROUNDS} -DSPINS={SPINS} -DYIELDS={YIELDS}"
    constants += f" -DNAP_MICROSECONDS={NAP_MICROSECONDS}"
    locations = tuple(Location(name, 0) for name in ("table", "counters", *names))
    return KernelCall(
        name="scheduler",
        source=source,
        options=f"-cl-std=CL1.2 -w {constants}",
        locations=locations,
        tensor_bytes=(0,) * len(locations),
        scalars=(),
        scalar_type="uint64",
        global_size=(threads,),
        local_size=(1,),
        aligned=False,
        writes_output=True,
    )


class SharedLaunch:
    """The scheduler, bound to these steps. They have at most MAX_BUFFERS `passed_buffers`."""

    def __init__(self, steps: Sequence[TaskStep], scheduler: KernelProgram, threads: int, queue: OpenCLQueue) -> None:
        context = queue.handle.context
        buffers = list({buffer for step in steps for buffer in step.passed_buffers})
        table = _buffer_with(_table(steps, buffers, threads), context)
        zeros = np.zeros(LINE * (1 + threads), np.uint8)
        counters = OpenCLBuffer(queue, _buffer_with(zeros, context), zeros.size)
        self._handles = [table, counters.handle]
        self._handles += [buffer.handle if isinstance(buffer, OpenCLBuffer) else None for buffer in buffers]
        self._changing = {place: each for place, each in enumerate(buffers, 2) if isinstance(each, ChangingMemory)}

        kernel = scheduler.new_kernel()
        unused = [None] * (MAX_BUFFERS - len(buffers))
        kernel.set_args(*(argument for handle in self._handles + unused for argument in (handle, 0)))
        self.launch = kernel, (threads,), (1,)
        self.counters = counters

        _release_finished()
        programs = {scheduler, *(step.program for step in steps)}
        weakref.finalize(keep_in_forks(self), _dropped.append, _Dropped(counters, programs)).atexit = False

    def follow_memories(self) -> None:
        """Set the changing arguments. A launch that is queued keeps those that it had."""
        kernel = self.launch[0]
        for place, (owner, name) in self._changing.items():
            memory = owner.memories[name]
            kernel.set_arg(2 * place, memory.buffer.handle)
            kernel.set_arg(2 * place + 1, np.uint64(memory.buffer.start + memory.offset))


def _buffer_with(data: np.ndarray, context: Any) -> Any:
    return cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)


def _table(steps: Sequence[TaskStep], buffers: Sequence[OpenCLBuffer | ChangingMemory], threads: int) -> np.ndarray:
    """The words of a `Header`, and of each `Step` with its `Argument`s, as scheduler.cl declares them."""
    numbers = {buffer: number for number, buffer in enumerate(buffers, 1)}
    functions = [getattr(c_library(), name) for name in C_FUNCTIONS]
    words = [*(ctypes.cast(function, ctypes.c_void_p).value for function in functions), len(steps)]
    for step in steps:
        tasks = min(math.prod(step.grid), TASKS_PER_THREAD * threads)
        words += [step.program.task, *(*step.grid, 1, 1)[:3], tasks, step.takes_early_calls, len(step.arguments)]
        for buffer, offset in zip(step.buffers, step.arguments[1::2]):
            if isinstance(buffer, OpenCLBuffer) and buffer.host is not None:
                words += [0, buffer.address - buffer.start, 0, offset]
            else:
                words += [numbers[buffer], 0, 0, offset]
        for scalar in step.arguments[2 * len(step.buffers) :]:
            words += [0, scalar]
    return np.array(words, np.uint64)


class _Dropped(NamedTuple):
    """What is left of a shared launch that may still be queued. The driver does not know that it needs the programs."""

    counters: OpenCLBuffer
    programs: set[KernelProgram]


_dropped: deque[_Dropped] = deque()


def _release_finished() -> None:
    for _ in range(len(_dropped)):
        try:
            dropped = _dropped.popleft()
        except IndexError:  # another thread is doing the same
            return
        if not all(map(is_complete, dropped.counters.pending())):
            _dropped.append(dropped)
