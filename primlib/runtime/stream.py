"""Streams: in-order queues of work on an engine."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from typing import Any

from primlib.errors import InvalidArgument, check_type
from primlib.layout import MemoryDesc
from primlib.runtime.backend import Queue, Timer
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.profiling import KernelTime
from primlib.runtime.threads import unlock_in_forks


class Stream:
    """Primitives run in the order of their `execute` calls. Two streams are not ordered: `wait` between them.

    With `profile`, the stream keeps each kernel's time on the device until `timings` is called.
    """

    def __init__(self, engine: Engine, *, profile: bool = False) -> None:
        check_type("engine", engine, Engine)
        check_type("profile", profile, bool)
        self._open(engine, engine.backend.queue(profile), profile)

    @classmethod
    def from_queue(cls, engine: Engine, queue: Queue) -> Stream:
        """The stream over a queue that the engine's back end already has."""
        stream = cls.__new__(cls)
        stream._open(engine, queue, False)
        return stream

    def _open(self, engine: Engine, queue: Queue, profile: bool) -> None:
        self.engine = engine
        self.queue: Any = queue
        self.is_profiling = profile
        # Whoever enqueues holds the lock, so that no other thread's kernel gets between two that share the scratch.
        self.lock = threading.RLock()
        self._scratch: Memory | None = None
        self._timers: list[tuple[object, Timer]] = []
        unlock_in_forks(self)

    def wait(self) -> None:
        """Return when everything executed on this stream has finished."""
        self.queue.finish()

    def run_after(self, other: Stream) -> None:
        """Make this stream's later work start after all that `other` has been given so far. The host does not wait."""
        if check_type("other", other, Stream).engine != self.engine:
            raise InvalidArgument(f"other is on {other.engine}; it must be on this stream's {self.engine}")
        if other is not self:
            with self.lock:
                self.queue.run_after(other.queue)

    def timings(self) -> list[KernelTime]:
        """Wait, and give the time of each kernel since the last call, in order."""
        if not self.is_profiling:
            raise InvalidArgument("this stream keeps no times; create it with profile=True")
        with self.lock:
            timers = self._timers
            self._timers = []
        self.wait()
        return [KernelTime(primitive, timer.kernel, timer.read_ms()) for primitive, timer in timers]

    def keep_timers(self, primitive: object, timers: Iterable[Timer]) -> None:
        """Keep the timers of a primitive's kernels for `timings`. The caller holds the lock."""
        self._timers += [(primitive, timer) for timer in timers]

    def scratchpad(self, nbytes: int) -> Memory:
        """The scratch that this stream's primitives take turns with. It only grows. The caller holds the lock."""
        if self._scratch is None or self._scratch.desc.nbytes < nbytes:
            self._scratch = None  # so that the old and the new need not fit together
            self._scratch = Memory(MemoryDesc((nbytes,), "u8"), self.engine)
        return self._scratch

    def drop_scratchpad(self) -> None:
        """Let go of the scratch, after the driver has found at its first use that it does not fit."""
        self._scratch = None

    @functools.cached_property
    def profiling_twin(self) -> Stream:
        """A stream that times its kernels. PRIMLIB_VERBOSE=profile runs on it in place of one that does not."""
        return Stream(self.engine, profile=True)
