"""Compiling ahead of time: putting programs in the disk cache that have not run, and may never run in this process."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from typing import Any

from primlib.cl.driver.backend import OpenCLBackend
from primlib.cl.driver.program import KernelProgram
from primlib.errors import BuildFailed, Refused


class ProgramKeeper:
    """Sees to it that each program which a back end has been asked for is in the disk cache."""

    def __init__(self, backend: OpenCLBackend) -> None:
        self._compiler = backend.compiler
        self._queue = backend.queue()
        self._kept: weakref.WeakSet[KernelProgram] = weakref.WeakSet()
        self._with_second_build: set[str] = set()  # sources
        self._disk_keys: set[str] = set()

    def keep(self, executables: Iterable[Any]) -> None:
        """Store all programs so far. A GPU's kernels among the `executables` get their builds for unaligned views."""
        for executable in executables:
            for call in executable.calls:
                if call.aligned and call.source not in self._with_second_build:
                    self._with_second_build.add(call.source)
                    self._compiler.program(call.for_unaligned_tensors())
        for key, program in self._compiler.programs():
            if program not in self._kept:
                self._kept.add(program)
                with contextlib.suppress(Refused, BuildFailed):  # a run falls back on another plan
                    program.store_now(self._queue.handle)
                    self._disk_keys.add(self._compiler.disk_key(key))

    @property
    def count(self) -> int:
        return len(self._disk_keys)

    def missing(self) -> int:
        """How many of the programs the cache does not have after all, because it or its disk was full."""
        return sum(not self._compiler.has_on_disk(key) for key in self._disk_keys)
