"""Direct calls: short plans that the calling thread runs itself, on PoCL's CPU device.

A launch wakes the driver's threads, and gives each work-group to whichever of them is free. For a short kernel, the
waking takes as long as the work, and the data moves between the cores' caches. A direct call runs the kernels' task
functions on the thread pool instead. It returns when they have finished, so the stream must have no work queued.
"""

from __future__ import annotations

import struct
import time
from collections.abc import Sequence

import numpy as np

from primlib.cl.calls import KernelCall
from primlib.cl.driver import outlining
from primlib.cl.driver.buffer import OpenCLBuffer, OpenCLQueue
from primlib.cl.driver.program import KernelProgram
from primlib.cl.driver.thread_pool import MAX_ARGUMENTS, ThreadPool
from primlib.runtime import settings
from primlib.runtime.backend import Regions

LAUNCHED_RUNS = 8  # of a plan, before direct calls are worth setting up
LAUNCHED_USES = 3  # of a buffer, before its address is worth a launch that finds it
MAX_BYTES = 64 * 2**20  # of the tensors of any one kernel
MAX_SECONDS = 0.002  # a longer call gains little, and its caller may have other things to do
USUAL_KERNELS = 8  # a plan with more has more launches to save, and may take longer in proportion
TIMED_RUNS = 3  # if its first so many direct calls are all longer, a plan goes back to launches

Kernels = Sequence[tuple[KernelCall, KernelProgram]]


class DirectCalls:
    """Decides which runs of a plan are direct calls, and makes them."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._runs = 0
        self._long_runs = 0
        self._is_short = False
        self._is_ruled_out = False
        self._table: _StepTable | None = None

    def try_to_run(self, queue: OpenCLQueue, memories: Regions) -> bool:
        """The caller holds the stream's lock. The result is False if the kernels have not run, and need launches."""
        if queue.pool is None or self._is_ruled_out:
            return False
        table = self._table or self._set_up(queue)
        if table is None or not queue.is_idle():
            return False
        return table.run(memories) if self._is_short else self._run_timed(table, memories)

    def _set_up(self, queue: OpenCLQueue) -> _StepTable | None:
        self._runs += 1
        if self._runs <= LAUNCHED_RUNS or not queue.is_idle():
            return None
        pool = queue.pool
        if not settings.records_runs() or not all(_may_be_short(call) for call, _ in self._kernels):
            self._is_ruled_out = True
        elif not pool.is_ready:
            pool.begin()
        elif all(pool.find_task(program, call) for call, program in self._kernels):
            self._table = _StepTable(self._kernels, pool)
        else:
            self._is_ruled_out = True
        return self._table

    def _run_timed(self, table: _StepTable, memories: Regions) -> bool:
        start = time.perf_counter()
        if not table.run(memories):
            return False
        longest = MAX_SECONDS * max(1, len(self._kernels) / USUAL_KERNELS)
        self._is_short = time.perf_counter() - start <= longest
        self._long_runs += not self._is_short
        self._is_ruled_out = self._long_runs >= TIMED_RUNS
        return True


def _may_be_short(call: KernelCall) -> bool:
    arguments = 2 * len(call.locations) + len(call.scalars)
    return outlining.may_be_outlined(call) and arguments <= MAX_ARGUMENTS and sum(call.tensor_bytes) <= MAX_BYTES


class _StepTable:
    """A plan's steps as thread_pool.cl declares them. Each call brings the addresses of its memories."""

    def __init__(self, kernels: Kernels, pool: ThreadPool) -> None:
        self._pool = pool
        self._names = list(dict.fromkeys(name for call, _ in kernels for name, _ in call.locations))
        words = [len(kernels)]
        for call, program in kernels:
            assert program.task
            words += [program.task, *(*call.global_size, 1, 1)[:3], 2 * len(call.locations) + len(call.scalars)]
            for name, start in call.locations:
                words += [self._names.index(name) + 1, 0, 0, start]
            for scalar in call.scalars:
                words += [0, scalar]
        self._words = np.array(words, np.uint64)
        self._start_of_call = [pool.address, self._words.ctypes.data, 0]
        self._pack_call = struct.Struct(f"{len(self._start_of_call) + len(self._names)}Q").pack

    def run(self, memories: Regions) -> bool:
        """The result is False if nothing has run."""
        call = self._start_of_call.copy()
        for name in self._names:
            memory = memories[name]
            start = memory.buffer.host_address
            if not start:
                return self._locate({memories[name].buffer for name in self._names}) and self.run(memories)
            call.append(start + memory.offset)
        return self._pool.calling_thread.has_usual_stack and self._pool.run(self._pack_call(*call))

    def _locate(self, buffers: set[OpenCLBuffer]) -> bool:
        """Find the buffers' addresses, if all of them have come several times. The result is whether they are known."""
        unknown = [buffer for buffer in buffers if not buffer.host_address]
        for buffer in unknown:
            buffer.uses_without_address += 1
        if any(buffer.uses_without_address <= LAUNCHED_USES for buffer in unknown):
            return False
        return all(self._pool.locate(buffer) for buffer in unknown)
