"""Programs from sources: built in the background, and cached in memory and on disk."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
import warnings
import weakref
from collections import OrderedDict, deque
from dataclasses import replace
from typing import Any

from primlib.cl.driver import pocl, prelude
from primlib.cl.driver.compiler_processes import CompilerProcesses
from primlib.cl.driver.opencl import build_log, cl, find_devices, translate_refusal, usable_cores
from primlib.cl.driver.program import Build, Job, KernelProgram, start_thread
from primlib.cl.plan import Launch
from primlib.errors import DeviceError, Refused
from primlib.runtime.diskcache import DiskCache

FORMAT = "programs-v1"  # an entry is the driver's binary, or empty for a program that was left to PoCL's own cache
MAX_PROGRAMS = 512  # kept in memory, besides those that primitives hold
MAX_SOURCE = 4 * 2**20  # characters of one kernel
MAX_WORKERS = 8
MIN_QUEUE_FOR_PROCESSES = 5  # waiting programs from which it pays to start other processes
_FORCED_OPTIONS = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")  # they join every build

warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def build_options(launch: Launch) -> str:
    return f"-cl-std=CL1.2 -w {launch.options}"


class Compiler:
    """Builds for `context`, whose device is `root` or a part of it."""

    def __init__(self, context: Any, root: Any) -> None:
        self._context, self._disk, platform = context, DiskCache(FORMAT), root.platform
        self._identity = platform.name, platform.version, root.name, root.version, root.driver_version
        self._programs: OrderedDict[str, KernelProgram] = OrderedDict()  # the most recently used last
        self._alive: weakref.WeakValueDictionary[str, KernelProgram] = weakref.WeakValueDictionary()  # held by anything
        self._waiting: deque[KernelProgram] = deque(maxlen=MAX_PROGRAMS)
        self._lock, self._workers = threading.Lock(), 0
        self._is_simulated = platform.name == "Oclgrind"  # it is not thread-safe, and its reports quote the source
        self._max_workers = 0 if self._is_simulated else min(MAX_WORKERS, usable_cores())
        is_pocl = self._is_pocl = self._trims_prelude = platform.name == pocl.PLATFORM
        self._in_pocl_folder = is_pocl and pocl.folder is not None
        self._keeps_binaries = self._in_pocl_folder or not is_pocl
        rehearses = is_pocl and self._max_workers > 1 and root in find_devices()
        self._rehearsers = CompilerProcesses(find_devices().index(root)) if rehearses else None

    def program(self, source: str, launch: Launch) -> KernelProgram:
        """Start to build the source that `launch` rendered, unless that is done or under way."""
        job = Job.of(launch, source, build_options(launch))
        key = repr((self._identity, job.options, [os.environ.get(name) for name in _FORCED_OPTIONS], source))
        if self._in_pocl_folder:
            key += repr((max(job.items) >= pocl.WIDE, os.environ.get("POCL_WORK_GROUP_METHOD")))
        with self._lock:
            if (program := self._alive.get(key)) is None:
                program = self._alive[key] = KernelProgram(job, functools.partial(self._build, key, job))
                self._schedule(program)
            self._programs[key] = program
            self._programs.move_to_end(key)
            if len(self._programs) > MAX_PROGRAMS:
                self._programs.popitem(last=False)
            return program

    def _schedule(self, program: KernelProgram) -> None:
        if self._workers < self._max_workers:
            self._workers += start_thread(self._work)
        if self._workers:
            self._waiting.append(program)

    def _work(self) -> None:
        while program := self._next():
            with contextlib.suppress(Exception):  # the caller builds it again, and gets the error
                program.built()

    def _next(self) -> KernelProgram | None:
        """A worker's next program. Workers stop when there is none, and do not hold up the process's exit."""
        with self._lock:
            if self._waiting and threading.main_thread().is_alive():
                return self._waiting.popleft()
            self._workers -= 1
            if self._rehearsers and not self._workers:
                self._rehearsers.stop()
            return None

    def _build(self, key: str, job: Job) -> Build:
        if len(job.source) > MAX_SOURCE:
            raise Refused(f"the source of {job.name} has {len(job.source)} characters; the limit is {MAX_SOURCE}")
        if self._is_pocl:
            pocl.check_room()
        if self._is_simulated or prelude.INCLUDE.search(job.source):  # the key cannot tell that a header has changed
            return Build(self._compile(job))
        start, entry = time.perf_counter(), self._disk.load(key)
        if entry and (handle := self._load(key, job, entry)):
            return Build(handle)
        if entry == b"":
            return Build(self._compile(job))
        if (binary := self._rehearse(job)) and (handle := self._load(key, job, binary)):
            self._disk.store(key, binary)
            return Build(handle, (time.perf_counter() - start) * 1e3)
        handle = self._compile(job)
        return Build(handle, (time.perf_counter() - start) * 1e3, functools.partial(self._store, key, job, handle))

    def _store(self, key: str, job: Job, handle: Any) -> None:
        if self._in_pocl_folder:
            pocl.skip_generic_code(job.name)
        self._disk.store(key, handle.binaries[0] if self._keeps_binaries else b"")

    def _load(self, key: str, job: Job, binary: bytes) -> Any:
        """None if the driver rejects it."""
        binary = pocl.renamed(binary, f"{id(self)} {key}") if self._in_pocl_folder else binary
        with contextlib.suppress(cl.Error):
            return cl.Program(self._context, self._context.devices, [binary]).build(job.options)

    def _rehearse(self, job: Job) -> bytes:
        if self._rehearsers and (self._rehearsers.running or len(self._waiting) >= MIN_QUEUE_FOR_PROCESSES):
            return self._rehearsers.run(self._trimmed(job) or job)
        return b""

    def _trimmed(self, job: Job) -> Job | None:
        source = self._trims_prelude and prelude.with_prelude(job.source)
        return replace(job, source=source, options=f"{job.options} {prelude.OPTION}") if source else None

    def _compile(self, job: Job) -> Any:
        if trimmed := self._trimmed(job):
            with contextlib.suppress(DeviceError):  # an error that counts comes from the source as it was written
                return self._compile_as_is(trimmed)
        handle = self._compile_as_is(job)
        if trimmed:
            self._trims_prelude = False  # so it was the prelude's fault
        return handle

    def _compile_as_is(self, job: Job) -> Any:
        handle = cl.Program(self._context, job.source)
        try:
            return handle.build(job.options)
        except cl.Error as error:
            log = build_log(handle, self._context)
            raise translate_refusal(error, f"building {job.name}", job.source, log) from None
