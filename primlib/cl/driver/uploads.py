"""Copies to a GPU that the host does not wait for.

A driver can only queue a copy from memory that it has pinned. So the data goes into one of a few pinned chunks first,
and the caller's array is free again at once.
"""

from __future__ import annotations

import itertools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlib.cl.driver.opencl import cl, keep_in_forks

CHUNK_BYTES = 4 * 2**20
CHUNKS = 4  # the host fills one while the device takes the others


@dataclass
class _PinnedChunk:
    host: np.ndarray  # a buffer that the driver allocated, mapped for good
    last_copy: Any = None  # the event after which it may be filled again


class Uploads:
    """The queued copies to the buffers of one context. They run in order on the command queue `handle`."""

    def __init__(self, handle: Any) -> None:
        self.last: Any = None  # the event of the latest copy. Every other queue waits for it before its next command.
        self._handle = handle
        self._chunks: dict[int, _PinnedChunk] = {}
        self._turns = itertools.cycle(range(CHUNKS))
        self._lock = threading.Lock()
        keep_in_forks(self)

    def write(self, target: Any, offset: int, data: np.ndarray) -> Any:
        """Queue a copy of the bytes `data` to a buffer, and return its event."""
        with self._lock:
            for start in range(0, data.size, CHUNK_BYTES):
                part = data[start : start + CHUNK_BYTES]
                chunk = self._free_chunk()
                pinned = chunk.host[: part.size]
                pinned[:] = part
                event = cl.enqueue_copy(self._handle, target, pinned, dst_offset=offset + start, is_blocking=False)
                self._handle.flush()  # OpenCL asks for this before another queue waits for the event
                chunk.last_copy = self.last = event
            return self.last

    def _free_chunk(self) -> _PinnedChunk:
        turn = next(self._turns)
        if turn not in self._chunks:
            buffer = cl.Buffer(self._handle.context, cl.mem_flags.ALLOC_HOST_PTR, CHUNK_BYTES)
            host, _ = cl.enqueue_map_buffer(self._handle, buffer, cl.map_flags.WRITE, 0, (CHUNK_BYTES,), np.uint8)
            self._chunks[turn] = _PinnedChunk(host)
        chunk = self._chunks[turn]
        if chunk.last_copy is not None:
            chunk.last_copy.wait()
        return chunk
