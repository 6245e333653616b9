"""A graph's steps, compiled and bound to memories."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from primlib.engine import Engine
from primlib.graph.arena import plan_arena
from primlib.graph.layouts import Lowering
from primlib.graph.nodes import Graph, Value
from primlib.graph.reuse import run_in_place, write_through
from primlib.graph.steps import Place
from primlib.layout import MemoryDesc
from primlib.memory import Memory
from primlib.primitive import Primitive
from primlib.stream import Stream

MAX_BUFFER = 2**40  # bytes, where the device states no limit


class Machine:
    """Runs the nodes as they are. It adopts the memories in `shared`, and makes those of the other state."""

    def __init__(
        self, graph: Graph, engine: Engine, shared: Mapping[str, Memory], max_buffer: int = MAX_BUFFER
    ) -> None:
        descs = {name: shared[name].desc if name in shared else value.desc for name, value in graph.states.items()}
        lowering = Lowering(graph, engine, descs)
        self.steps = run_in_place(write_through(lowering.steps, lowering.deliveries))
        largest = getattr(engine.backend.device, "max_allocation", MAX_BUFFER)
        self.arena = plan_arena(self.steps, min(max_buffer, largest))

        def holding(array: np.ndarray, value: Value, desc: MemoryDesc) -> Memory:
            return Memory.from_numpy(np.broadcast_to(array, value.desc.dims), engine, desc)

        with ThreadPoolExecutor(1) as packer:  # NumPy lays the weights out while Python renders the kernels
            packed = {
                block.name: packer.submit(holding, graph.constants[x], x, block.desc)
                for block, x in lowering.constants.items()
            }
            primitive = functools.cache(Primitive)
            self.primitives = [primitive(step.pd) for step in self.steps]  # they all compile from here on
        self._constants = {name: future.result() for name, future in packed.items()}
        self.stream = Stream(engine)
        self.inputs = {name: Memory(value.desc, engine) for name, value in graph.inputs.items()}
        self.outputs = {name: Memory(value.desc, engine) for name, value in graph.outputs.items()}
        self.state = {
            name: shared.get(name) or holding(graph.initial[x], x, x.desc) for name, x in graph.states.items()
        }
        self._buffers = [Memory(MemoryDesc((size,), "u8"), engine) for size in self.arena.buffers]
        self.arguments = [{name: self._memory(place) for name, place in step.places.items()} for step in self.steps]

    def _memory(self, place: Place) -> Memory:
        block = place.block
        if block.kind == "temporary":
            buffer, offset = self.arena.positions[block]
            return self._buffers[buffer].view(place.desc, offset + place.offset)
        named = {"input": self.inputs, "output": self.outputs, "state": self.state, "constant": self._constants}
        whole = named[block.kind][block.name]
        return whole if (place.desc, place.offset) == (whole.desc, 0) else whole.view(place.desc, place.offset)

    def execute(self) -> None:
        try:
            for primitive, arguments in zip(self.primitives, self.arguments):
                primitive.execute(self.stream, **arguments)
        finally:
            self.stream.wait()
