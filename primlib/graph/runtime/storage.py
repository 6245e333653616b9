"""How programs allocate device memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from primlib.errors import OutOfMemory
from primlib.layout import MemoryDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

ALIGNMENT = 128  # bytes, of each tensor in a buffer
PAGE = 4096  # bytes
MAX_BUFFER = 2**40  # bytes, where the device states no limit


def aligned(nbytes: int) -> int:
    """The number of bytes, rounded up to a multiple of ALIGNMENT."""
    return nbytes + -nbytes % ALIGNMENT


def allocate(nbytes: int, engine: Engine) -> Memory:
    """A memory of bytes. For a CPU device it lies in a NumPy array.

    The host reaches such an array with no call to the driver, and NumPy asks the system for huge pages.
    """
    is_cpu_device = engine.backend.device is not None and engine.shares_host_memory
    if not is_cpu_device or not 0 < nbytes <= (engine.max_allocation or MAX_BUFFER) - PAGE:
        return Memory(MemoryDesc((nbytes,), "u8"), engine)
    try:
        room = np.zeros(nbytes + PAGE, np.uint8)
    except MemoryError as error:
        raise OutOfMemory(f"allocating {nbytes} bytes for {engine.name}: {error}") from None
    start = -room.ctypes.data % PAGE
    return Memory.from_numpy(room[start : start + nbytes], engine, copy=False)


def side_by_side(descs: Sequence[MemoryDesc], engine: Engine, limit: int) -> list[Memory]:
    """A memory for each descriptor, in few buffers. Only a buffer with a single memory may exceed `limit` bytes."""
    groups: list[list[tuple[MemoryDesc, int]]] = []  # for each buffer, its descriptors and their offsets
    end = 0
    for desc in descs:
        start = aligned(end)
        if not groups or start + desc.nbytes > limit:
            groups.append([])
            start = 0
        groups[-1].append((desc, start))
        end = start + desc.nbytes
    memories = []
    for group in groups:
        last, last_start = group[-1]
        buffer = allocate(last_start + last.nbytes, engine)
        memories += [buffer.view(desc, start) for desc, start in group]
    return memories


class GrowingBuffers:
    """Buffers that runs of all sizes take turns with. One is replaced only by a larger, which starts without contents.

    `before_growth` is called first, to let go of the old buffer, so that the old and the new need not fit together.
    """

    def __init__(self, engine: Engine, before_growth: Callable[[], None]) -> None:
        self._engine = engine
        self._before_growth = before_growth
        self._buffers: dict[Hashable, Memory] = {}

    def get(self, key: Hashable, nbytes: int) -> Memory:
        """The whole buffer of this key, which has at least `nbytes`."""
        if key in self._buffers and self._buffers[key].desc.nbytes < nbytes:
            self._before_growth()
            del self._buffers[key]
        if key not in self._buffers:
            self._buffers[key] = allocate(nbytes, self._engine)
        return self._buffers[key]

    @property
    def sizes(self) -> list[int]:
        """The bytes of each buffer."""
        return [buffer.desc.nbytes for buffer in self._buffers.values()]
