"""Compiling for PoCL in other processes.

PoCL compiles one program at a time in a process, whatever the threads and contexts, and generates a kernel's code only
at its first launch. So a child process builds a program, launches it for a dry run, and hands back the binary.
Where PoCL keeps its own cache, the code is found there instead. A child that fails costs only time.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from primlib.cl.calls import KernelCall
from primlib.cl.driver import dry_run, pocl
from primlib.cl.driver.opencl import cl, find_devices

_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class CompilerProcesses:
    """Processes that start on demand, one for each thread that is in `compile` at a time."""

    def __init__(self, device_index: int) -> None:
        self._command = [sys.executable, "-c", _MAIN, str(device_index), *map(str, sys.path)]
        self._idle: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self.running = False

    def compile(self, call: KernelCall) -> bytes:
        """The binary of the call's program, or no bytes if a child could not give one."""
        try:
            return self._ask(self._take_process(), call)
        except (OSError, EOFError, pickle.UnpicklingError):
            return b""

    def _take_process(self) -> subprocess.Popen[bytes]:
        with self._lock:
            self.running = True
            return self._idle.pop() if self._idle else self._start()

    def _ask(self, process: subprocess.Popen[bytes], call: KernelCall) -> bytes:
        """Send the call and read the answer. The process is kept for the next call only if it answered."""
        assert process.stdin and process.stdout
        binary = None
        try:
            pickle.dump(call, process.stdin)
            process.stdin.flush()
            binary = pickle.load(process.stdout)
        finally:
            with self._lock:
                if binary is not None and self.running:
                    self._idle.append(process)
                else:
                    _end(process)
        return binary

    def stop(self) -> None:
        with self._lock:
            self.running = False
            while self._idle:
                _end(self._idle.pop())

    def _start(self) -> subprocess.Popen[bytes]:
        settings = {"POCL_AFFINITY": "0", "OPENBLAS_NUM_THREADS": "1", "POCL_KERNEL_CACHE": "0" if pocl.folder else "1"}
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | settings,
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()
    if pocl.folder:
        pocl.remove_abandoned(pocl.folder.parents[1])


def serve(device_index: int) -> None:
    """A child's main loop: read a pickled call from standard input, and write its pickled binary."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a kernel may print
    queue = cl.CommandQueue(cl.Context([find_devices()[device_index]]))
    with contextlib.suppress(EOFError):
        while True:
            call = pickle.load(sys.stdin.buffer)
            try:
                binary = _build_and_launch(call, queue)
            except cl.Error:
                binary = b""
            pickle.dump(binary, answers)
            answers.flush()


def _build_and_launch(call: KernelCall, queue: Any) -> bytes:
    program = cl.Program(queue.context, call.source).build(call.options)
    if not dry_run.generate_code(program, call, queue) or not pocl.folder:
        return b""
    pocl.skip_generic_code(call.name)
    return program.binaries[0]
