"""What stays on the device between runs of a model: some inputs and outputs, or a language model's cache."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument, check_int
from primlib.graph import Graph, Program
from primlib.graph.runtime.storage import MAX_BUFFER, side_by_side
from primlib.interop.onnx.header import Port
from primlib.interop.onnx.mapped import MappedWeights
from primlib.layout import MemoryDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream


class KeptCache:
    """The keys and values that all the programs of a language model share, with room for `capacity` tokens.

    Such a model is mostly weights, so its external files are mapped and not read.
    """

    def __init__(self, capacity: int, engine: Engine) -> None:
        self.capacity = check_int("cache", capacity, 1)
        self.weights = MappedWeights()
        self._engine = engine
        self._memories: dict[str, Memory] = {}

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


def run_on_memories(
    program: Program, stream: Stream, inputs: Mapping[str, Any], kept: Collection[str]
) -> dict[str, Any]:
    """Run the program on arrays and memories. The outputs in `kept` are memories, and the others arrays."""
    memories = dict(inputs)
    for name, given in inputs.items():
        if not isinstance(given, Memory):
            array = np.atleast_1d(given)
            memories[name] = Memory.from_numpy(
                array, stream.engine, MemoryDesc(array.shape, program.inputs[name].dtype)
            )
    results: dict[str, Any] = program.enqueue(stream, memories)
    for name, value in program.outputs.items():
        if name not in kept:
            array = results[name].to_numpy()
            results[name] = array if value.dims else array.reshape(())
    return results
