"""Programs from sources: built in the background, and cached in memory and on disk."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
import warnings
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from primlib.cl import prelude
from primlib.cl.diskcache import DiskCache, chosen_folder
from primlib.cl.driver import build_log, cl, find_devices, translate_refusal, usable_cores
from primlib.cl.plan import Launch
from primlib.cl.rehearsal import Rehearsal, Rehearsers
from primlib.errors import DeviceError

MAX_PROGRAMS = 512  # kept in memory, besides those that primitives hold
MAX_WORKERS = 8
CROWD = 5  # waiting programs from which it pays to start other processes
_FORCED_OPTIONS = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")  # they join every build

warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def build_options(launch: Launch) -> str:
    return f"-cl-std=CL1.2 -w {launch.options}"


def claim_compile_ms(program: Any) -> float | None:
    """How long a built program took to compile. For all but its first user, it came from a cache."""
    return vars(program).pop("compile_ms", None)


class Program:
    """A build that the first thread to need it runs: a worker, or the caller if no worker has got to it yet."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build, self._lock = build, threading.Lock()
        self._handle: Any = None

    def result(self) -> Any:
        with self._lock:
            if self._handle is None:
                self._handle = self._build()
            return self._handle


class Compiler:
    """Builds for `context`, whose device is `root` or a part of it."""

    def __init__(self, context: Any, root: Any) -> None:
        self._context, self._disk, platform = context, DiskCache(), root.platform
        self._identity = platform.name, platform.version, root.name, root.version, root.driver_version
        self._programs: OrderedDict[str, Program] = OrderedDict()
        self._waiting: deque[Program] = deque()
        self._lock, self._workers = threading.Lock(), 0
        simulated = platform.name == "Oclgrind"  # it is not thread-safe, and its reports quote the source
        self._max_workers = 0 if simulated else min(MAX_WORKERS, usable_cores())
        # PoCL has a cache of its own, and generates a kernel's code a second time when asked for its binary.
        pocl = platform.name == "Portable Computing Language" and os.environ.get("POCL_KERNEL_CACHE") != "0"
        self._keeps_binaries = not simulated and (not pocl or bool(chosen_folder()))
        self._trims_prelude = platform.name == "Portable Computing Language"
        self._rehearsers = Rehearsers(find_devices().index(root)) if pocl and self._max_workers > 1 else None

    def program(self, source: str, launch: Launch) -> Program:
        """Start to build the source that `launch` rendered, unless that is done or under way."""
        options = build_options(launch)
        key = repr((self._identity, options, [os.environ.get(name) for name in _FORCED_OPTIONS], source))
        with self._lock:
            if key not in self._programs:
                rehearsal = Rehearsal.of(launch, source, options, self._keeps_binaries)
                self._programs[key] = Program(functools.partial(self._build, key, rehearsal))
                self._schedule(self._programs[key])
                if len(self._programs) > MAX_PROGRAMS:
                    self._programs.popitem(last=False)
            self._programs.move_to_end(key)
            return self._programs[key]

    def _schedule(self, program: Program) -> None:
        if self._workers < self._max_workers:
            with contextlib.suppress(RuntimeError):  # Python starts no thread while it shuts down
                threading.Thread(target=self._work, name="primlib-compiler", daemon=False).start()
                self._workers += 1
        if self._workers:
            self._waiting.append(program)

    def _work(self) -> None:
        while program := self._next():
            with contextlib.suppress(Exception):  # the caller builds it again, and gets the error
                program.result()

    def _next(self) -> Program | None:
        """A worker's next program. Workers stop when there is none, and do not hold up the process's exit."""
        with self._lock:
            if self._waiting and threading.main_thread().is_alive():
                return self._waiting.popleft()
            self._workers -= 1
            if self._rehearsers and not self._workers:
                self._rehearsers.stop()
            return None

    def _build(self, key: str, job: Rehearsal) -> Any:
        binary = self._disk.load(key)  # empty for a program that was left to the driver's cache
        if binary:
            with contextlib.suppress(cl.Error):
                return cl.Program(self._context, self._context.devices, [binary]).build(job.options)
        program, start = None, time.perf_counter()
        if self._trims_prelude and (text := prelude.with_prelude(job.source)):
            with contextlib.suppress(DeviceError):  # an error that counts comes from the source as it was written
                program = self._compile(replace(job, source=text, options=f"{job.options} {prelude.OPTION}"), binary)
            if program is None:
                program, self._trims_prelude = self._compile(job, binary), False  # so it was the prelude's fault
        program = program or self._compile(job, binary)
        if binary != b"":
            program.compile_ms = (time.perf_counter() - start) * 1e3
        if self._keeps_binaries or binary != b"":
            with contextlib.suppress(cl.Error):
                self._disk.store(key, program.binaries[0] if self._keeps_binaries else b"")
        return program

    def _compile(self, job: Rehearsal, binary: bytes | None) -> Any:
        if binary is None and self._rehearsers and (self._rehearsers.running or len(self._waiting) >= CROWD):
            self._rehearsers.run(job)
        program = cl.Program(self._context, job.source)
        try:
            return program.build(job.options)
        except cl.Error as error:
            log = build_log(program, self._context)
            raise translate_refusal(error, f"building {job.name}", job.source, log) from None
