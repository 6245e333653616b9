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
from primlib.runtime.threads import start_thread

SPARE_SECONDS = 30
_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class CompilerProcesses:
    """Processes that start on demand, one for each thread that is in `compile` at a time."""

    def __init__(self, device_index: int) -> None:
        self._command = [sys.executable, "-c", _MAIN, str(device_index), *map(str, sys.path)]
        self._idle: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self.running = False
        self._spare: subprocess.Popen[bytes] | None = None  # started ahead of need; `stop` leaves it

    @property
    def are_at_hand(self) -> bool:
        """Whether a call would find a process that has been started already."""
        return self.running or self._spare is not None

    def compile(self, call: KernelCall) -> bytes:
        """The binary of the call's program, or no bytes if a child could not give one."""
        try:
            return self._ask(self._take_process(), call)
        except (OSError, EOFError, pickle.UnpicklingError):
            return b""

    def _take_process(self) -> subprocess.Popen[bytes]:
        with self._lock:
            self.running = True
            if self._idle:
                return self._idle.pop()
            spare, self._spare = self._spare, None
            return spare or self._start()

    def start_spare(self) -> None:
        """Start a process for the first call that needs one. It is ended if none comes soon."""
        with self._lock, contextlib.suppress(OSError):
            is_wanted = not self.are_at_hand and threading.main_thread().is_alive()
            if is_wanted and start_thread(self._end_spare_later, "spare"):
                self._spare = self._start()

    def _end_spare_later(self) -> None:
        threading.main_thread().join(SPARE_SECONDS)
        with self._lock:
            if self._spare is not None:
                _end(self._spare)
                self._spare = None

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
    dry_run.build_nothing(queue.context)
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
