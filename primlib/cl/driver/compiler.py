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
from typing import Any, NamedTuple

from primlib.cl.calls import KernelCall
from primlib.cl.driver import dry_run, outlining, pocl, pocl_unloading, prelude, processor
from primlib.cl.driver.compiler_processes import CompilerProcesses
from primlib.cl.driver.opencl import build_log, check_process, cl, describe, find_devices, usable_cores
from primlib.cl.driver.program import Build, KernelProgram, translate_build_error
from primlib.errors import DeviceError, Error, Refused
from primlib.runtime.backend import COMPILES_APART
from primlib.runtime.diskcache import DiskCache
from primlib.runtime.threads import start_thread

FORMAT = "programs-v1"  # an entry is the driver's binary, or empty for a program that was left to PoCL's own cache
MAX_PROGRAMS = 512  # kept in memory, besides those that primitives hold
MAX_SOURCE = 4 * 2**20  # characters of one kernel
MAX_WORKERS = 8
MAX_RETRIES = 3  # of a build that a signal has spoilt
MIN_QUEUE_FOR_PROCESSES = 5  # waiting programs from which it pays to start other processes
_FORCED_OPTIONS = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")  # they join every build

warnings.filterwarnings("ignore", category=cl.CompilerWarning)


class _Key(NamedTuple):
    """Everything that a binary depends on, besides the driver."""

    source: str
    options: str
    forced_options: tuple[str | None, ...]
    specialisation: tuple[bool, str | None] | None  # what decides the code that PoCL generates at the first launch
    outlining: str  # the version of the frame that PoCL's build may get, or ""


class Compiler:
    """Builds programs for `context`, whose `device` is `root` or a part of it.

    A program is looked for in memory, then on disk, and is otherwise compiled. Worker threads do that in the
    background. PoCL compiles one program at a time in a process, so a long queue is shared with other processes.
    """

    def __init__(self, context: Any, root: Any, device: Any = None) -> None:
        platform = root.platform
        self._context = context
        self._device = device or root
        described = describe(root)
        driver = platform.name, platform.version, root.name, root.version, root.driver_version
        self.driver_identity = (*driver, *processor.instruction_sets()) if described.is_cpu else driver
        self._device_options = described.build_options
        self._disk = DiskCache(FORMAT)

        self._lock = threading.Lock()
        self._recent: OrderedDict[_Key, KernelProgram] = OrderedDict()  # the most recently used last
        self._alive: weakref.WeakValueDictionary[_Key, KernelProgram] = weakref.WeakValueDictionary()  # held anywhere
        self._waiting: deque[KernelProgram] = deque(maxlen=MAX_PROGRAMS)

        self._is_simulated = platform.name == "Oclgrind"  # it is not thread-safe, and its reports quote the source
        self._workers = 0
        self._max_workers = 0 if self._is_simulated else min(MAX_WORKERS, usable_cores())

        self._is_pocl = platform.name == pocl.PLATFORM
        self._trims_prelude = self._is_pocl
        self._in_pocl_folder = self._is_pocl and pocl.folder is not None
        self._keeps_binaries = self._in_pocl_folder or not self._is_pocl  # otherwise PoCL's own cache has them
        self._unloads = self._in_pocl_folder and pocl_unloading.is_needed(root)
        self._is_warm = False
        self._processes = None
        self._compilers = threading.Semaphore(self._max_workers)  # this process and the others
        self._own_compiler = threading.Lock()
        if self._is_pocl and self._max_workers > 1 and root in find_devices():
            self._processes = CompilerProcesses(find_devices().index(root))

    def program(self, call: KernelCall) -> KernelProgram:
        """The program for a call's source. Its build starts, unless that is done or under way."""
        check_process()
        call = self._with_device_options(call)
        key = self._key(call)
        loads_at_once = False
        with self._lock:
            program = self._alive.get(key)
            if program is None:
                call = call.without_launch()
                program = KernelProgram(call, functools.partial(self._build, key, call, COMPILES_APART.get()))
                self._alive[key] = program
                # PoCL loads a binary in less time than it takes to pass Python's lock to a worker and back.
                loads_at_once = self._unloads and self._disk.has(self.disk_key(key))
                if not loads_at_once:
                    self._schedule(program)
            self._recent[key] = program
            self._recent.move_to_end(key)
            if len(self._recent) > MAX_PROGRAMS:
                self._recent.popitem(last=False)
        if loads_at_once:
            with contextlib.suppress(Error):  # the first launch meets it again
                program.built()
        return program

    def programs(self) -> list[tuple[_Key, KernelProgram]]:
        """All the programs that are in memory, in the order in which they were first asked for."""
        with self._lock:
            return list(self._alive.items())

    def has_stored(self, call: KernelCall) -> bool:
        """Whether the disk has the program for a call's source."""
        return self._disk.has(self.disk_key(self._key(self._with_device_options(call))))

    def has(self, call: KernelCall) -> bool:
        """Whether the call's program is in memory or on disk."""
        return self._key(self._with_device_options(call)) in self._alive or self.has_stored(call)

    def _with_device_options(self, call: KernelCall) -> KernelCall:
        return replace(call, options=f"{call.options} {self._device_options}") if self._device_options else call

    def has_on_disk(self, disk_key: str) -> bool:
        return bool(self._disk.load(disk_key))

    def _key(self, call: KernelCall) -> _Key:
        specialisation = None
        if self._in_pocl_folder:
            specialisation = pocl.is_wide(call.global_size), os.environ.get("POCL_WORK_GROUP_METHOD")
        frame = outlining.VERSION if self._is_pocl and outlining.may_be_outlined(call) else ""
        return _Key(call.source, call.options, tuple(map(os.environ.get, _FORCED_OPTIONS)), specialisation, frame)

    def disk_key(self, key: _Key) -> str:
        common = repr((self.driver_identity, key.options, list(key.forced_options), key.source)) + key.outlining
        return common if key.specialisation is None else common + repr(key.specialisation)

    def _schedule(self, program: KernelProgram) -> None:
        """Queue a program for the workers. If there can be none, it is built when it is first needed."""
        if self._workers < self._max_workers and start_thread(self._work, "compiler"):
            self._workers += 1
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
            if self._processes and not self._workers:
                self._processes.stop()
            return None

    def _build(self, memory_key: _Key, call: KernelCall, is_apart: bool) -> Build:
        if len(call.source) > MAX_SOURCE:
            raise Refused(f"the source of {call.name} has {len(call.source)} characters; the limit is {MAX_SOURCE}")
        if self._is_pocl:
            pocl.check_room()
        includes_header = prelude.INCLUDE.search(call.source)  # the key cannot tell that a header has changed
        if self._is_simulated or includes_header:
            return Build(self._compile(call))

        key = self.disk_key(memory_key)
        entry = self._disk.load(key)
        if entry == b"":  # PoCL's own cache has the code, so this is quick
            return Build(self._compile(call))
        build = self._load(key, call, entry)
        if build is not None:
            return build

        uses_processes = self._has_backlog() or (is_apart and self._processes is not None)
        if uses_processes and dry_run.is_cheap(self._for_quick_build(call) or call):
            return self._build_in_backlog(key, call, is_apart)
        return self._build_from_source(key, call)

    def _has_backlog(self) -> bool:
        processes = self._processes
        return processes is not None and (processes.are_at_hand or len(self._waiting) >= MIN_QUEUE_FOR_PROCESSES)

    def _build_in_backlog(self, key: str, call: KernelCall, is_apart: bool) -> Build:
        """Build the program and generate its code: here, or in another process if this one is busy with another.

        PoCL launches no kernel while it generates code, so a build that no run waits for is always kept apart.
        """
        with self._compilers:
            start = time.perf_counter()
            if not is_apart and self._own_compiler.acquire(blocking=False):
                try:
                    build = self._build_with_code(key, call)
                finally:
                    self._own_compiler.release()
            else:
                build = self._build_in_another_process(key, call) or self._build_from_source(key, call)
            build.compile_ms = _ms_since(start)
            return build

    def _build_with_code(self, key: str, call: KernelCall) -> Build:
        build = self._build_from_source(key, call)
        with contextlib.suppress(cl.Error):  # the first real launch meets it again
            if dry_run.generate_code(build.handle, call, cl.CommandQueue(self._context, self._device)):
                self._store(key, call, build.handle)
                build.store = None
        return build

    def _build_in_another_process(self, key: str, call: KernelCall) -> Build | None:
        assert self._processes
        binary = self._processes.compile(self._for_quick_build(call) or call)
        build = self._load(key, call, binary)
        if build is not None:
            self._disk.store(key, binary)
        return build

    def _build_from_source(self, key: str, call: KernelCall) -> Build:
        start = time.perf_counter()
        name = None
        if self._unloads:
            handle, name = pocl_unloading.build_under_new_name(functools.partial(self._compile, call))
        else:
            handle = self._compile(call)
        return self._watched(Build(handle, _ms_since(start), functools.partial(self._store, key, call, handle)), name)

    def _watched(self, build: Build, name: str | None) -> Build:
        if self._unloads and name is not None:
            pocl_unloading.unload_after(build, name)
        return build

    def _store(self, key: str, call: KernelCall, handle: Any) -> None:
        if self._in_pocl_folder:
            pocl.skip_generic_code(call.name)
        self._disk.store(key, handle.binaries[0] if self._keeps_binaries else b"")

    def _load(self, key: str, call: KernelCall, binary: bytes | None) -> Build | None:
        """The program made from a binary, or None if there is no binary or the driver rejects it."""
        if not binary:
            return None
        name = None
        if self._in_pocl_folder:
            binary, name = pocl.renamed(pocl.with_bitcode_hidden(binary) if self._unloads else binary)
        try:
            handle = cl.Program(self._context, self._context.devices, [binary]).build(call.options)
        except cl.Error:
            return None
        from_source = functools.partial(self._build_from_source, key, call)
        return self._watched(
            Build(handle, from_source=from_source, binary_has_task=outlining.TASK.encode() in binary), name
        )

    def warm_up(self, with_process: bool) -> None:
        """Make PoCL get ready for its first build in the background, and if asked in one other process too."""

        def warm_up_here() -> None:
            with contextlib.suppress(cl.Error, DeviceError):
                pocl.check_room()
                pocl_unloading.build_under_new_name(functools.partial(dry_run.build_nothing, self._context))
                if with_process and self._processes:
                    self._processes.start_spare()

        if self._in_pocl_folder and self._max_workers > 1 and not self._is_warm:
            self._is_warm = start_thread(warm_up_here, "compiler") is not None

    def _for_quick_build(self, call: KernelCall) -> KernelCall | None:
        """The call with a source that PoCL compiles sooner, or None if it has to be built as it is."""
        source = prelude.with_prelude(outlining.outlined(call)) if self._trims_prelude else None
        if source is None:
            return None
        return replace(call, source=source, options=f"{call.options} {prelude.OPTION}")

    def _compile(self, call: KernelCall) -> Any:
        quick = self._for_quick_build(call)
        if quick is None:
            return self._compile_as_is(call)
        with contextlib.suppress(DeviceError):  # an error that counts comes from the source as it was written
            return self._compile_as_is(quick)
        handle = self._compile_as_is(call)
        self._trims_prelude = False  # the source is sound, so rewriting it was at fault
        return handle

    def _compile_as_is(self, call: KernelCall, retries: int = MAX_RETRIES) -> Any:
        handle = cl.Program(self._context, call.source)
        try:
            return handle.build(call.options)
        except cl.Error as error:
            log = build_log(handle, self._context)
            if retries and pocl.INTERRUPTED in log:
                return self._compile_as_is(call, retries - 1)
            raise translate_build_error(error, f"building {call.name}", call, log) from None


def _ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e3
