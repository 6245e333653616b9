"""Blocks of device memory, cut from a few large buffers.

All work on a pool's blocks goes to one stream, in order. So a block that is dropped can be given out again at once,
even if kernels that use it are still queued.
"""

from __future__ import annotations

import bisect
import itertools
import threading
from collections import deque

from primlib.errors import OutOfMemory
from primlib.graph.runtime.storage import MAX_BUFFER, PAGE, allocate
from primlib.runtime.backend import Buffer
from primlib.runtime.engine import Engine

ALIGNMENT = 256  # bytes
MIB = 2**20
SMALL = 2**16  # bytes. Smaller blocks have segments of their own, so that they do not split the large holes.
SMALL_SEGMENT = 2 * MIB
HOST_SEGMENT = 1024 * MIB  # the host's pages cost nothing until they are touched
DEVICE_SEGMENTS = (32 * MIB, 512 * MIB)  # between these, a new one is a quarter of what the pool has
# Segments have addresses of their own, which no pointer on the host can equal. The high bits number the segment.
_OFFSET_BITS = MAX_BUFFER.bit_length()
_SEGMENT_NUMBERS = itertools.count(2**62 >> _OFFSET_BITS)


class Block:
    """`nbytes` of a buffer from `offset` on. They go back to the pool when the last reference to this object does."""

    __slots__ = ("_dropped", "address", "buffer", "nbytes", "offset")

    def __init__(self, buffer: Buffer, address: int, nbytes: int, dropped: deque[tuple[int, int]]) -> None:
        self.buffer = buffer
        self.address = address
        self.offset = address % 2**_OFFSET_BITS
        self.nbytes = nbytes
        self._dropped = dropped

    def __del__(self) -> None:
        self._dropped.append((self.address, self.nbytes))  # this can run anywhere, so it must take no lock


class _Holes:
    """Free ranges of addresses. Neighbours are merged."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []  # the size and the start of each, sorted
        self.size_from: dict[int, int] = {}  # by start
        self._start_of: dict[int, int] = {}  # by end

    def add(self, start: int, size: int) -> None:
        if start + size in self.size_from:
            size += self.remove(start + size)
        if start in self._start_of:
            start = self._start_of[start]
            size += self.remove(start)
        bisect.insort(self._by_size, (size, start))
        self.size_from[start] = size
        self._start_of[start + size] = start

    def remove(self, start: int) -> int:
        """Remove the hole that starts here, and return its size."""
        size = self.size_from.pop(start)
        del self._start_of[start + size]
        del self._by_size[bisect.bisect_left(self._by_size, (size, start))]
        return size

    def take(self, size: int) -> int | None:
        """The address of `size` bytes, which are cut from the smallest hole that has them."""
        place = bisect.bisect_left(self._by_size, (size, 0))
        if place == len(self._by_size):
            return None
        available, start = self._by_size[place]
        self.remove(start)
        if available > size:
            self.add(start + size, available - size)
        return start


class BlockPool:
    """An engine's memory. Its segments together never exceed `limit` bytes."""

    def __init__(self, engine: Engine) -> None:
        self.limit = engine.backend.total_memory or MAX_BUFFER
        self.reserved = 0  # bytes in segments
        self.peak = 0  # of `allocated`
        self._allocated = 0
        self._engine = engine
        self._segments: dict[int, Buffer] = {}  # by number
        self._small = _Holes()
        self._large = _Holes()
        self._dropped: deque[tuple[int, int]] = deque()
        self._lock = threading.RLock()

    @property
    def allocated(self) -> int:
        """The bytes of the blocks that are in use."""
        with self._lock:
            self._take_back()
            return self._allocated

    def allocate(self, nbytes: int) -> Block:
        size = (nbytes + -nbytes % ALIGNMENT) or ALIGNMENT
        holes = self._small if size < SMALL else self._large
        with self._lock:
            self._take_back()
            address = holes.take(size)
            if address is None:
                self._add_segment(holes, size)
                address = holes.take(size)
                assert address is not None
            self._allocated += size
            self.peak = max(self.peak, self._allocated)
            return Block(self._segments[address >> _OFFSET_BITS], address, size, self._dropped)

    def locate(self, address: int) -> tuple[Buffer, int]:
        """The buffer that an address lies in, and its offset there."""
        number, offset = divmod(address, 2**_OFFSET_BITS)
        return self._segments[number], offset

    def release_unused(self) -> None:
        """Give the segments that hold no block back to the driver."""
        with self._lock:
            self._take_back()
            for (number, buffer), holes in itertools.product(list(self._segments.items()), (self._small, self._large)):
                if holes.size_from.get(number << _OFFSET_BITS) == buffer.nbytes:
                    self.reserved -= holes.remove(number << _OFFSET_BITS)
                    del self._segments[number]

    def _take_back(self) -> None:
        while self._dropped:
            address, size = self._dropped.popleft()
            self._allocated -= size
            (self._small if size < SMALL else self._large).add(address, size)

    def _add_segment(self, holes: _Holes, needed: int) -> None:
        try:
            buffer = self._new_buffer(max(needed, self._segment_size(needed)))
        except OutOfMemory:
            self.release_unused()
            buffer = self._new_buffer(needed)
        number = next(_SEGMENT_NUMBERS)
        self._segments[number] = buffer
        self.reserved += buffer.nbytes
        holes.add(number << _OFFSET_BITS, buffer.nbytes)

    def _segment_size(self, needed: int) -> int:
        """The size of a new segment. It leaves half of what is free, so that the other kind of segment has room too."""
        if needed < SMALL:
            wanted = SMALL_SEGMENT
        elif self._engine.shares_host_memory:
            wanted = HOST_SEGMENT
        else:
            wanted = min(max(self.reserved // 4, DEVICE_SEGMENTS[0]), DEVICE_SEGMENTS[1])
        size = min(wanted, (self.limit - self.reserved) // 2, (self._engine.max_allocation or MAX_BUFFER) - PAGE)
        return size - size % ALIGNMENT

    def _new_buffer(self, nbytes: int) -> Buffer:
        if self.reserved + nbytes > self.limit:
            usage = f"{self._allocated} bytes are in use, {self.reserved} are reserved, and the limit is {self.limit}"
            raise OutOfMemory(f"{self._engine.name} has no room for {nbytes} bytes: {usage}")
        return allocate(nbytes, self._engine).buffer
