"""Compiling for PoCL in other processes.

PoCL compiles one program at a time in a process, whatever the threads and contexts, and generates a kernel's code only
at its first launch. So a rehearser builds a program and launches a corner of its grid on zeros. That leaves the code
in PoCL's cache, where the process that needs it finds it. A rehearsal that fails costs only time.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlib.cl.driver import cl, find_devices
from primlib.cl.plan import Launch
from primlib.cl.render import kernel_name

WIDE = 65535  # work-items along one axis from which PoCL generates different code
_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


@dataclass(frozen=True)
class Rehearsal:
    source: str
    options: str
    name: str
    sizes: tuple[int, ...]  # each tensor's bytes
    scalars: tuple[Any, ...]
    items: tuple[int, ...]
    group: tuple[int, ...]
    wants_binary: bool

    @classmethod
    def of(cls, launch: Launch, source: str, options: str, wants_binary: bool) -> Rehearsal:
        index = np.uint32 if launch.index_type == "uint" else np.uint64
        sizes = tuple(tensor.desc.nbytes for tensor in launch.tensors)
        scalars = tuple(map(index, launch.scalars.values()))
        axes = zip(launch.grid, launch.group)
        items = tuple(size if groups * size < WIDE else WIDE + -WIDE % size for groups, size in axes)
        return cls(source, options, kernel_name(launch), sizes, scalars, items, launch.group, wants_binary)

    def perform(self, queue: Any) -> None:
        program = cl.Program(queue.context, self.source).build(self.options)
        arguments = []
        for size in self.sizes:
            buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(1, size))
            cl.enqueue_fill_buffer(queue, buffer, np.uint8(0), 0, buffer.size)
            arguments += [buffer, np.uint64(0)]
        cl.Kernel(program, self.name)(queue, self.items, self.group, *arguments, *self.scalars).wait()
        if self.wants_binary:
            program.get_info(cl.program_info.BINARIES)


class Rehearsers:
    """Processes that start on demand, one for each thread that is in `run` at a time."""

    MAX_BYTES = 256 * 2**20  # larger problems are not worth their memory in every process

    def __init__(self, device_index: int) -> None:
        self._command = [sys.executable, "-c", _MAIN, str(device_index), *map(str, sys.path)]
        self._idle: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self.running = False

    def run(self, rehearsal: Rehearsal) -> None:
        if sum(rehearsal.sizes) > self.MAX_BYTES:
            return
        with contextlib.suppress(OSError):
            with self._lock:
                self.running = True
                process = self._idle.pop() if self._idle else self._start()
            assert process.stdin and process.stdout
            done = b""
            try:
                process.stdin.write(pickle.dumps(rehearsal))
                process.stdin.flush()
                done = process.stdout.read(1)
            finally:
                with self._lock:
                    if done and self.running:
                        self._idle.append(process)
                    else:
                        _end(process)

    def stop(self) -> None:
        with self._lock:
            self.running = False
            while self._idle:
                _end(self._idle.pop())

    def _start(self) -> subprocess.Popen[bytes]:
        settings = {"POCL_AFFINITY": "0", "OPENBLAS_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        return subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=os.environ | settings
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()


def serve(device_index: int) -> None:
    queue = cl.CommandQueue(cl.Context([find_devices()[device_index]]))
    with contextlib.suppress(EOFError):
        while True:
            rehearsal = pickle.load(sys.stdin.buffer)
            with contextlib.suppress(cl.Error):
                rehearsal.perform(queue)
            os.write(sys.stdout.fileno(), b".")
