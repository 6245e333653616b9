"""Compiling for PoCL in other processes.

PoCL compiles one program at a time in a process, whatever the threads and contexts, and generates a kernel's code only
at its first launch. So a rehearser builds a program, launches a corner of its grid on zeros, and hands back the binary.
Where PoCL keeps its own cache, the code is found there instead. A rehearsal that fails costs only time.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

import numpy as np

from primlib.cl.driver import pocl
from primlib.cl.driver.opencl import cl, find_devices
from primlib.cl.driver.program import Job

MAX_BYTES = 256 * 2**20  # larger problems are not worth their memory in every process
_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class CompilerProcesses:
    """Processes that start on demand, one for each thread that is in `run` at a time."""

    def __init__(self, device_index: int) -> None:
        self._command = [sys.executable, "-c", _MAIN, str(device_index), *map(str, sys.path)]
        self._idle: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self.running = False

    def run(self, job: Job) -> bytes:
        """The binary; empty if there is none."""
        if sum(job.sizes) > MAX_BYTES:
            return b""
        binary = None
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            with self._lock:
                self.running = True
                process = self._idle.pop() if self._idle else self._start()
            assert process.stdin and process.stdout
            try:
                pickle.dump(job, process.stdin)
                process.stdin.flush()
                binary = pickle.load(process.stdout)
            finally:
                with self._lock:
                    if binary is not None and self.running:
                        self._idle.append(process)
                    else:
                        _end(process)
        return binary or b""

    def stop(self) -> None:
        with self._lock:
            self.running = False
            while self._idle:
                _end(self._idle.pop())

    def _start(self) -> subprocess.Popen[bytes]:
        settings = {"POCL_AFFINITY": "0", "OPENBLAS_NUM_THREADS": "1", "POCL_KERNEL_CACHE": "0" if pocl.folder else "1"}
        pipe = subprocess.PIPE
        return subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=os.environ | settings
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()
    if pocl.folder:
        pocl.remove_abandoned(pocl.folder.parents[1])


def serve(device_index: int) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a kernel may print
    queue = cl.CommandQueue(cl.Context([find_devices()[device_index]]))
    with contextlib.suppress(EOFError):
        while True:
            job, binary = pickle.load(sys.stdin.buffer), b""
            with contextlib.suppress(cl.Error):
                binary = _perform(job, queue)
            pickle.dump(binary, answers)
            answers.flush()


def _perform(job: Job, queue: Any) -> bytes:
    program = cl.Program(queue.context, job.source).build(job.options)
    arguments = []
    for size in job.sizes:
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(1, size))
        cl.enqueue_fill_buffer(queue, buffer, np.uint8(0), 0, buffer.size)
        arguments += [buffer, np.uint64(0)]
    cl.Kernel(program, job.name)(queue, job.items, job.group, *arguments, *job.scalars).wait()
    if not pocl.folder:
        return b""
    pocl.skip_generic_code(job.name)
    return program.binaries[0]
