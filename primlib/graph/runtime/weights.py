"""The constants of programs, on the device and in the layouts that their kernels read."""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from primlib.errors import check_type
from primlib.graph.ir import Value
from primlib.graph.packed import PackedMatrix
from primlib.graph.runtime.schedule import Slot
from primlib.graph.runtime.storage import side_by_side
from primlib.layout import MemoryDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.threads import unlock_in_forks


class Weights:
    """Holds each constant on the engine once for each layout, for all the programs that are compiled with it.

    Constants are recognised by their contents, so the programs may come from different graphs. Those that one
    program adds share a buffer, which is freed when no program uses any of them. Threads may share weights.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = check_type("engine", engine, Engine)
        self._memories = weakref.WeakValueDictionary[tuple[Hashable, MemoryDesc], Memory]()
        self._lock = threading.Lock()
        unlock_in_forks(self)

    @property
    def nbytes(self) -> int:
        """The bytes of the constants that programs are using."""
        with self._lock:
            return sum(memory.desc.nbytes for memory in self._memories.values())

    def pack(self, slots: Mapping[Slot, Value], arrays: Mapping[Value, np.ndarray], limit: int) -> dict[str, Memory]:
        """The memory for each slot, by the slot's name. The caller keeps them alive.

        Those that are new are laid out from `arrays`, in buffers of at most `limit` bytes.
        """
        identities = {value: self._identity(value, arrays[value]) for value in set(slots.values())}
        keys = {slot: (identities[value], slot.desc) for slot, value in slots.items()}
        with self._lock:
            held = dict(self._memories.items())
            missing = {key: slot for slot, key in keys.items() if key not in held}
            memories = side_by_side([slot.desc for slot in missing.values()], self.engine, limit)
            for (key, slot), memory in zip(missing.items(), memories):
                memory.write(np.atleast_1d(arrays[slots[slot]]))
                held[key] = self._memories[key] = memory
        return {slot.name: held[key] for slot, key in keys.items()}

    def digests(self, memories: Sequence[Memory]) -> list[Hashable]:
        """The hash by which each of these memories' constants is recognised."""
        with self._lock:
            found = {id(memory): identity for (identity, _), memory in self._memories.items()}
        return [found[id(memory)] for memory in memories]

    def adopt(self, digests: Sequence[Hashable], memories: Sequence[Memory]) -> None:
        """Let later programs share memories that came from the disk, where they were stored with their `digests`."""
        with self._lock:
            for digest, memory in zip(digests, memories):
                self._memories.setdefault((digest, memory.desc), memory)

    def _identity(self, value: Value, array: np.ndarray | PackedMatrix) -> Hashable:
        """What two constants of one descriptor have in common exactly when they are the same."""
        if isinstance(array, PackedMatrix):
            return f"{self._identity(value, array.packed)} of {array.bits} bits less {array.bias}"
        return hashlib.sha256(array.ravel().view(np.uint8).data).hexdigest()


class PrivateWeights(Weights):
    """The weights of a single program. Its constants are all of one graph, so their contents need not be read."""

    def _identity(self, value: Value, array: np.ndarray | PackedMatrix) -> Hashable:
        return value
