"""The graph of one operator, lowered and ready to launch.

A `primlib.graph.Program` is built to run many steps again on the same memories. Here a few steps run on other memories
each time, so nothing is bound: the temporaries come from the pool, and no argument is checked again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from primlib.errors import Unimplemented
from primlib.graph import Graph
from primlib.graph.passes import integers
from primlib.graph.passes.pipeline import run_passes
from primlib.graph.runtime.binding import Binding
from primlib.graph.runtime.lowering import lower
from primlib.graph.runtime.schedule import Place, PortDescs
from primlib.graph.runtime.storage import MAX_BUFFER
from primlib.graph.runtime.weights import PrivateWeights
from primlib.interop.torch.device.devices import TorchDevice
from primlib.interop.torch.device.sharing import with_shared_kernels
from primlib.interop.torch.device.tensors import Position
from primlib.planning.primitive import Primitive
from primlib.runtime.backend import Region
from primlib.runtime.scratch import SCRATCHPAD


class _Argument(NamedTuple):
    name: str
    region: int  # the place among a run's regions of the one that it lies in
    offset: int


class OperatorProgram:
    """A graph of fixed dims, which is rewritten. A run has a region for each of `ports`, in their order."""

    def __init__(self, graph: Graph, ports: PortDescs, device: TorchDevice) -> None:
        engine = device.engine
        if integers.make_exact(graph, engine):
            raise Unimplemented(f"without f64, {engine.name} cannot compute a formula on s32 exactly")
        run_passes(graph)
        schedule, constants, planned = lower(graph, engine, {}, {}, ports=ports)
        limit = engine.max_allocation or MAX_BUFFER
        packed = PrivateWeights(engine).pack(constants, graph.constants, limit)
        choices = [step.choice for step in schedule.steps]
        primitives = [Primitive(with_shared_kernels(planned[choice], choice.op, choice.attr)) for choice in choices]
        binding = Binding({}, schedule.steps, primitives, {}, limit)

        keys: list[Any] = [*ports, *(("constant", name) for name in packed)]

        def locate(name: str, place: Place) -> _Argument:
            slot, offset = place.slot, int(place.offset)
            if slot.kind != "temporary":
                return _Argument(name, keys.index((slot.kind, slot.name)), offset)
            buffer, start = binding.arena.positions[slot]
            return _Argument(name, len(keys) + buffer, start + offset)

        self._device = device
        self._constants = list(packed.values())
        self._temporaries = binding.arena.buffers
        arguments = [[locate(name, place) for name, place in step.places.items()] for step in binding.steps]
        self._steps = list(zip(primitives, arguments))

    def run(self, ports: Sequence[Region]) -> None:
        """Enqueue the steps on the device's stream."""
        device = self._device
        regions = [*ports, *self._constants, *map(device.allocate, self._temporaries)]
        for primitive, arguments in self._steps:
            memories: dict[str, Any] = {}
            for name, number, offset in arguments:
                region = regions[number]
                memories[name] = Position(region.buffer, region.offset + offset) if offset else region
            primitive.enqueue_unchecked(device.stream, memories, memories.pop(SCRATCHPAD, None))
