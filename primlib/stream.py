"""Streams: in-order queues of work on an engine."""

from __future__ import annotations

import threading

from primlib.engine import Engine
from primlib.errors import check_type
from primlib.layout import MemoryDesc
from primlib.memory import Memory


class Stream:
    """Primitives run in the order of their `execute` calls. Two streams are not ordered: `wait` between them."""

    def __init__(self, engine: Engine) -> None:
        self.engine = check_type("engine", engine, Engine)
        self._queue = engine.backend.queue()
        self._lock = threading.Lock()
        self._scratch: Memory | None = None

    def wait(self) -> None:
        """Return when everything executed on this stream has finished."""
        self._queue.finish()

    def _scratchpad(self, nbytes: int) -> Memory:
        """The scratch that this stream's primitives take turns with. It only grows."""
        if self._scratch is None or self._scratch.desc.nbytes < nbytes:
            self._scratch = Memory(MemoryDesc((nbytes,), "u8"), self.engine)
        return self._scratch
