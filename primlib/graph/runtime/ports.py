"""The memories that a program owns for its inputs and outputs, and the checks of those that a caller brings."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping

import numpy as np

from primlib.dtypes import FOUR_BITS
from primlib.errors import InvalidArgument, check_type
from primlib.graph.runtime.binding import MemoryKey
from primlib.graph.runtime.storage import GrowingBuffers
from primlib.layout import MemoryDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory


class OwnPorts:
    """A buffer for each input and output, which serves every size. `before_growth` is that of `GrowingBuffers`."""

    def __init__(self, engine: Engine, before_growth: Callable[[], None]) -> None:
        self.buffers: dict[MemoryKey, Memory] = {}  # whole, so that they are the same objects at every size
        self.tensors: dict[MemoryKey, Memory] = {}  # the start of each buffer, with the dims that it has at present
        self._arrays: dict[MemoryKey, np.ndarray] = {}  # views of the tensors that lie in the host's memory
        self._storage = GrowingBuffers(engine, before_growth)

    def resize(self, key: MemoryKey, desc: MemoryDesc) -> Memory:
        """Give an input or an output this descriptor, and return its memory. Its contents may be lost."""
        self.tensors.pop(key, None)
        self.buffers.pop(key, None)
        self._arrays.pop(key, None)
        self.buffers[key] = self._storage.get(key, desc.nbytes)
        self.tensors[key] = self.buffers[key].view(desc)
        return self.tensors[key]

    def array(self, key: MemoryKey) -> np.ndarray | None:
        """A view of an input or an output, once no queued work uses it, or None if NumPy cannot have one."""
        memory = self.tensors.get(key)
        if memory is None:
            return None
        if key not in self._arrays:
            if memory.buffer.host is None or memory.desc.dtype in FOUR_BITS:
                return None
            self._arrays[key] = memory.to_numpy(copy=False)
        memory.buffer.wait()
        return self._arrays[key]


def padded(array: np.ndarray, dims: tuple[object, ...]) -> np.ndarray:
    """The array filled up with zeros along the dims that are fixed, or as it is if it exceeds one of them."""
    if array.ndim != len(dims):
        return array
    shape = [full if isinstance(full, int) else size for size, full in zip(array.shape, dims)]
    if any(size > full for size, full in zip(array.shape, shape)):
        return array
    result = np.zeros_like(array, shape=shape)
    result[tuple(map(slice, array.shape))] = array
    return result


def check_memories(kind: str, memories: Mapping[str, Memory], engine: Engine) -> None:
    """Raise unless `memories` maps names to memories on the engine. Errors call it `kind`."""
    if not isinstance(memories, Mapping):
        raise InvalidArgument(f"{kind} has type {type(memories).__name__}; it must map names to memories")
    for name, memory in memories.items():
        if check_type(f"{kind}[{name!r}]", memory, Memory).engine != engine:
            raise InvalidArgument(f"{kind}[{name!r}] is on {memory.engine}; it must be on the program's {engine}")


def check_apart(written: Mapping[str, Memory], read: Mapping[str, Memory]) -> None:
    """Raise if a memory that is written overlaps any other. The keys are what errors call the memories."""
    by_address = sorted(written.items(), key=lambda item: item[1].address)
    pairs = itertools.chain(
        itertools.pairwise(item for item in by_address if item[1].desc.size),
        itertools.product(written.items(), read.items()),
    )
    for (name, memory), (other_name, other) in pairs:
        if memory.overlaps(other):
            raise InvalidArgument(f"{name} overlaps {other_name}; each needs memory of its own")
