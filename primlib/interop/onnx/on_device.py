"""What stays on the device between runs of a model: some inputs and outputs, or a language model's cache."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from primlib.dims import evaluate
from primlib.errors import InvalidArgument, check_int
from primlib.graph import Graph, Program, Value
from primlib.graph.runtime.ports import OwnPorts
from primlib.graph.runtime.storage import MAX_BUFFER, side_by_side
from primlib.interop.onnx.header import Port
from primlib.interop.onnx.mapped import MappedWeights
from primlib.layout import MemoryDesc
from primlib.primitives.cached_attention import MAX_CAPACITY
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.runtime.threads import unlock_in_forks


class KeptCache:
    """The keys and values that all the programs of a language model share, with room for `capacity` tokens.

    Such a model is mostly weights, so its external files are mapped and not read.
    """

    def __init__(self, capacity: int, engine: Engine) -> None:
        self.capacity = check_int("cache", capacity, 1, MAX_CAPACITY)
        self.weights = MappedWeights()
        self.unpadded_mask: str | None = None  # the input that holds the mask, if the model takes no padding
        self._engine = engine
        self._memories: dict[str, Memory] = {}

    def check_padding(self, arrays: Mapping[str, np.ndarray], memories: Mapping[str, Memory]) -> None:
        """Refuse a padded mask if the model would count the padding as tokens."""
        name = self.unpadded_mask
        if name is None:
            return
        mask = memories[name].to_numpy() if name in memories else arrays[name]
        if mask.ndim == 2 and mask.size and not mask[:, -1].any():
            rule = "a model without position_ids, or with a subgraph, needs one column for each token and no padding"
            raise InvalidArgument(f"the last of the {mask.shape[1]} columns of {name!r} has only zeros; {rule}")

    @contextlib.contextmanager
    def state_for(self, graph: Graph) -> Iterator[dict[str, Memory]]:
        """The memories to compile the graph with. The first program decides their batch.

        New ones are filled afterwards, when the weights' pages have been given back, which lowers the peak of memory.
        """
        missing = {name: value.desc for name, value in graph.states.items() if name not in self._memories}
        limit = self._engine.max_allocation or MAX_BUFFER
        new = dict(zip(missing, side_by_side(list(missing.values()), self._engine, limit)))
        state = {name: (self._memories | new)[name] for name in graph.states}
        for name, value in graph.states.items():
            held = state[name].desc.dims
            if held != value.dims:
                raise InvalidArgument(f"the inputs need dims {value.dims} for {name!r}; the kept cache has {held}")
        yield state
        self.weights.release()
        for name, memory in new.items():
            memory.write(np.broadcast_to(graph.initial[graph.states[name]], memory.desc.dims))
        self._memories |= new


def stand_in(memory: Memory, port: Port) -> np.ndarray:
    """An array with the shape that the memory has as this input. It takes no room, and its values mean nothing."""
    is_scalar = not port.dims and memory.desc.dims == (1,)
    return np.broadcast_to(np.zeros((), port.dtype), () if is_scalar else memory.desc.dims)


def as_memory(array: np.ndarray, engine: Engine) -> Memory:
    """An output that the host has computed, in the type in which a program would have stored it."""
    from primlib.interop.onnx.types import as_stored, storage_of  # which imports onnx, as a warm start seldom must

    desc = MemoryDesc(array.shape or (1,), storage_of(array.dtype))
    return Memory.from_numpy(np.atleast_1d(as_stored(array)), engine, desc)


class MixedRuns:
    """Runs programs of which some inputs or outputs are memories. The others pass through buffers that are kept."""

    def __init__(self, engine: Engine) -> None:
        self._stream = Stream(engine)
        self._ports = OwnPorts(engine, before_growth=lambda: None)
        self._lock = threading.Lock()
        unlock_in_forks(self)

    def run(
        self, program: Program, sizes: Mapping[str, int], inputs: Mapping[str, Any], kept: Collection[str]
    ) -> dict[str, Any]:
        """The program's outputs, of which those in `kept` are memories, and the others arrays."""
        with self._lock:
            memories = dict(inputs)
            for name, given in inputs.items():
                if not isinstance(given, Memory):
                    memories[name] = self._memory(("input", name), program.inputs[name], sizes)
                    self._write(("input", name), np.atleast_1d(given))
            read = {name: value for name, value in program.outputs.items() if name not in kept}
            outputs = {name: self._memory(("output", name), value, sizes) for name, value in read.items()}
            results: dict[str, Any] = program._enqueue(self._stream, memories, outputs, may_wait=not kept)
            for name, value in read.items():
                view = self._ports.array(("output", name))
                array = outputs[name].to_numpy() if view is None else view.copy()
                results[name] = array if value.dims else array.reshape(())
            return results

    def _memory(self, key: tuple[str, str], value: Value, sizes: Mapping[str, int]) -> Memory:
        dims = tuple(evaluate(size, sizes) for size in value.desc.dims)
        memory = self._ports.tensors.get(key)
        if memory is None or (memory.desc.dims, memory.desc.dtype) != (dims, value.dtype):
            memory = self._ports.resize(key, MemoryDesc(dims, value.dtype))
        return memory

    def _write(self, key: tuple[str, str], array: np.ndarray) -> None:
        view = self._ports.array(key)
        if view is None:
            self._ports.tensors[key].write(array)
        else:
            view[...] = array
