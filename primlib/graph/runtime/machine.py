"""A graph's steps, compiled and bound to memories."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from primlib.graph.ir import Graph
from primlib.graph.runtime.arena import ALIGNMENT, plan_arena
from primlib.graph.runtime.lowering import Lowering
from primlib.graph.runtime.reuse import run_in_place, write_through
from primlib.graph.runtime.steps import Place
from primlib.layout import MemoryDesc
from primlib.planning.primitive import Primitive
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

MAX_BUFFER = 2**40  # bytes, where the device states no limit
PAGE = 4096  # bytes


class Machine:
    """Runs the nodes as they are. It adopts the memories in `shared`, and makes those of the other state."""

    def __init__(
        self, graph: Graph, engine: Engine, shared: Mapping[str, Memory], max_buffer: int = MAX_BUFFER
    ) -> None:
        descs = {name: shared[name].desc if name in shared else value.desc for name, value in graph.states.items()}
        lowering = Lowering(graph, engine, descs)
        self.steps = run_in_place(write_through(lowering.steps, lowering.deliveries))
        limit = min(max_buffer, getattr(engine.backend.device, "max_allocation", MAX_BUFFER))
        self.arena = plan_arena(self.steps, limit)
        blocks = lowering.constants
        self._constants = dict(zip((b.name for b in blocks), _side_by_side([b.desc for b in blocks], engine, limit)))
        with ThreadPoolExecutor(1) as packer:  # NumPy lays the weights out while Python renders the kernels
            packed = [packer.submit(_fill, self._constants[b.name], graph.constants[x]) for b, x in blocks.items()]
            primitive = functools.cache(Primitive)
            self.primitives = [primitive(step.pd) for step in self.steps]  # they all compile from here on
        for future in packed:
            future.result()
        self.stream = Stream(engine)
        self.inputs = {name: _allocate(value.desc, engine) for name, value in graph.inputs.items()}
        self.outputs = {name: _allocate(value.desc, engine) for name, value in graph.outputs.items()}
        self.state = {
            name: shared.get(name) or _fill(Memory(x.desc, engine), graph.initial[x])
            for name, x in graph.states.items()
        }
        self._buffers = [_allocate(MemoryDesc((size,), "u8"), engine) for size in self.arena.buffers]
        self.arguments = [{name: self._memory(place) for name, place in step.places.items()} for step in self.steps]
        self._has_run = False

    def _memory(self, place: Place) -> Memory:
        block = place.block
        if block.kind == "temporary":
            buffer, offset = self.arena.positions[block]
            return self._buffers[buffer].view(place.desc, offset + place.offset)
        named = {"input": self.inputs, "output": self.outputs, "state": self.state, "constant": self._constants}
        whole = named[block.kind][block.name]
        return whole if (place.desc, place.offset) == (whole.desc, 0) else whole.view(place.desc, place.offset)

    def execute(self) -> None:
        """After the first run, the launches are only replayed. On a CPU, Python's time is taken from the kernels."""
        try:
            if self._has_run:
                for launch in self._launches:
                    launch()
            else:
                for primitive, arguments in zip(self.primitives, self.arguments):
                    primitive.execute(self.stream, **arguments)
                self._has_run = True
        finally:
            self.stream.wait()

    @functools.cached_property
    def _launches(self) -> list[Callable[[], None]]:
        return [primitive._bound(self.stream, own) for primitive, own in zip(self.primitives, self.arguments)]


def _allocate(desc: MemoryDesc, engine: Engine) -> Memory:
    """For a CPU device, in NumPy's memory: the host reaches that with no call to the driver, and it has huge pages."""
    device = engine.backend.device
    if not getattr(device, "is_cpu", False) or not 0 < desc.nbytes <= device.max_allocation - PAGE:
        return Memory(desc, engine)
    room = np.zeros(desc.nbytes + PAGE, np.uint8)
    return Memory.from_numpy(room[-room.ctypes.data % PAGE :][: desc.nbytes], engine, copy=False).view(desc)


def _side_by_side(descs: Sequence[MemoryDesc], engine: Engine, limit: int) -> Iterator[Memory]:
    """Memories in few buffers, of which only one with a single memory may exceed `limit` bytes."""
    groups: list[list[tuple[MemoryDesc, int]]] = []
    end = limit + 1
    for desc in descs:
        if (start := end + -end % ALIGNMENT) + desc.nbytes > limit:
            groups.append([])
            start = 0
        groups[-1].append((desc, start))
        end = start + desc.nbytes
    for group in groups:
        last, start = group[-1]
        buffer = _allocate(MemoryDesc((start + last.nbytes,), "u8"), engine)
        yield from (buffer.view(desc, start) for desc, start in group)


def _fill(memory: Memory, values: np.ndarray) -> Memory:
    memory.write(np.broadcast_to(values, memory.desc.dims))
    return memory
