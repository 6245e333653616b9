"""Streams: in-order queues of work on an engine."""

from __future__ import annotations

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from primlib.errors import InvalidArgument, check_type
from primlib.layout import MemoryDesc
from primlib.runtime.backend import Executable
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.profiling import KernelTime

if TYPE_CHECKING:
    from primlib.planning.primitive import Primitive

Timer = tuple[str, Callable[[], float]]  # a kernel's name, and a call that gives its milliseconds once it has run


class Stream:
    """Primitives run in the order of their `execute` calls. Two streams are not ordered: `wait` between them.

    With `profile`, the stream keeps each kernel's time on the device until `timings` is called.
    """

    def __init__(self, engine: Engine, *, profile: bool = False) -> None:
        self.engine = check_type("engine", engine, Engine)
        self._profile = check_type("profile", profile, bool)
        queue: Any = engine.backend.queue()
        self._queue = queue.with_timers() if profile and engine.backend.device else queue
        self._lock = threading.Lock()
        self._scratch: Memory | None = None
        self._timers: list[tuple[Primitive, Timer]] = []
        _STREAMS.add(self)

    def wait(self) -> None:
        """Return when everything executed on this stream has finished."""
        self._queue.finish()

    def timings(self) -> list[KernelTime]:
        """Wait, and give the time of each kernel since the last call, in order."""
        if not self._profile:
            raise InvalidArgument("this stream keeps no times; create it with profile=True")
        with self._lock:
            timers, self._timers = self._timers, []
        self.wait()
        return [KernelTime(primitive, kernel, read()) for primitive, (kernel, read) in timers]

    def _run_timed(self, primitive: Primitive, executable: Executable, memories: Mapping[str, Memory]) -> list[Timer]:
        """The NumPy engine is synchronous, so the host's clock times it."""
        timers: list[Timer] = []
        start = time.perf_counter()
        if self.engine.backend.device:
            self._queue.timers = timers
            executable.run(self._queue, memories)
        else:
            executable.run(self._queue, memories)
            timers.append(("numpy", functools.partial(float, (time.perf_counter() - start) * 1e3)))
        self._timers += [(primitive, timer) for timer in timers]
        return timers

    @functools.cached_property
    def _twin(self) -> Stream:
        """What PRIMLIB_VERBOSE=profile runs on, in place of a stream that does not profile."""
        return Stream(self.engine, profile=True)

    def _scratchpad(self, nbytes: int) -> Memory:
        """The scratch that this stream's primitives take turns with. It only grows."""
        if self._scratch is None or self._scratch.desc.nbytes < nbytes:
            self._scratch = None  # so that the old and the new need not fit together
            self._scratch = Memory(MemoryDesc((nbytes,), "u8"), self.engine)
        return self._scratch


_STREAMS: weakref.WeakSet[Stream] = weakref.WeakSet()


def _unlock_streams() -> None:
    """A forked child lacks the threads that were executing, so it would wait for them for ever."""
    for stream in _STREAMS:
        stream._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_streams)
