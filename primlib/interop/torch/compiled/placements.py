"""Where a graph's tensors lie, and how a program reaches their bytes."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from primlib.graph import Weights
from primlib.graph.runtime.binding import MemoryKey
from primlib.graph.runtime.schedule import PortKey, Sizes
from primlib.graph.strided import SharedArena, StridedProgram
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.compiled.recycling import NewTensor, Recycler
from primlib.interop.torch.device import tensors as on_device
from primlib.interop.torch.device.devices import DEVICES, TorchDevice
from primlib.layout import MemoryDesc
from primlib.runtime.backend import Region
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

CPU = torch.device("cpu")
_FLAG = MemoryDesc((1,), "u8")
_RANDOM_STATE = MemoryDesc((2,), "s32")


class SizedPort(NamedTuple):
    """An input, an output or a state of a program, at one set of sizes."""

    key: PortKey
    desc: MemoryDesc


@dataclass
class Connection:
    """A program, with what a placement keeps from one of its runs to the next."""

    program: StridedProgram
    checks: Mapping[PortKey, Exception]  # the outputs that show a fault, each with the error to raise
    random_states: Sequence[str]  # the names of their inputs
    trains: bool
    memories: dict[MemoryKey, Memory] = field(default_factory=dict)
    temporaries: dict[MemoryKey, Memory] = field(default_factory=dict)  # if they are borrowed


class Placement:
    """Runs programs for the tensors of one of PyTorch's devices. All the programs share one arena."""

    def __init__(self, stream: Stream) -> None:
        self.engine = stream.engine
        self.arena = SharedArena(stream)
        self.weights = Weights(self.engine)
        self._recycler = Recycler()

    def new_results(self, connection: Connection, wanted: Sequence[NewTensor]) -> list[Any]:
        """The tensors for a run's outputs. The caller holds the arena's lock."""
        return self._recycler.results(connection.program, wanted, recycles=connection.trains)

    def run(self, connection: Connection, sizes: Sizes, ports: Sequence[SizedPort], tensors: Sequence[Any]) -> None:
        """Run a program with a tensor at each port. The caller holds the arena's lock."""
        raise NotImplementedError

    def _run_and_check(self, connection: Connection, sizes: Sizes) -> None:
        memories = connection.memories
        for key in connection.checks.keys() - memories.keys():
            memories[key] = Memory(_FLAG, self.engine)
        connection.program.run(sizes, memories, wait=True)
        for key, error in connection.checks.items():
            if memories[key].to_numpy().any():
                raise type(error)(*error.args)

    def _own_memory(self, connection: Connection, port: SizedPort) -> Memory:
        """A memory of the engine that is large enough for the port, and stays with it."""
        memory = connection.memories.get(port.key)
        if memory is None or memory.desc.nbytes < port.desc.nbytes:
            memory = connection.memories[port.key] = Memory(MemoryDesc((port.desc.nbytes,), "u8"), self.engine)
        return memory


class SharedWithHost(Placement):
    """CPU tensors on an engine that computes in the host's memory. Nothing is copied.

    A memory does not keep its tensor alive, or the last step's activations would outlive it. It is used again only for
    a tensor at the same address, and no run is under way once a call has returned.
    """

    def run(self, connection: Connection, sizes: Sizes, ports: Sequence[SizedPort], tensors: Sequence[Any]) -> None:
        memories = connection.memories
        for (key, desc), x in zip(ports, tensors):
            last = memories.get(key)
            if last is None or last.address != x.data_ptr() or not _has_desc(last, desc):
                buffer = self.engine.backend.share(_bytes_of(x, desc.nbytes))
                memories[key] = Memory.from_buffer(buffer, 0, desc, self.engine)
        self._run_and_check(connection, sizes)


class CopiedFromHost(Placement):
    """CPU tensors on an engine with memory of its own. Each call copies its inputs there, and its results back."""

    def run(self, connection: Connection, sizes: Sizes, ports: Sequence[SizedPort], tensors: Sequence[Any]) -> None:
        for port, x in zip(ports, tensors):
            memory = self._own_memory(connection, port)
            if port.key[0] != "output":
                memory.buffer.write(0, _bytes_of(x, port.desc.nbytes))
        self._run_and_check(connection, sizes)
        for (key, desc), x in zip(ports, tensors):
            if key[0] != "input":
                _bytes_of(x, desc.nbytes)[:] = connection.memories[key].buffer.read(0, desc.nbytes)


class OnDevice(Placement):
    """Tensors of the device "primlib". A run takes its temporaries from the device's pool, and does not wait."""

    def __init__(self, device: TorchDevice) -> None:
        super().__init__(device.stream)
        self._device = device

    def new_results(self, connection: Connection, wanted: Sequence[NewTensor]) -> list[Any]:
        return [on_device.empty_strided(self._device, *new) for new in wanted]

    def run(self, connection: Connection, sizes: Sizes, ports: Sequence[SizedPort], tensors: Sequence[Any]) -> None:
        device = self._device
        for port, x in zip(ports, tensors):
            if x.is_cpu:  # a scalar, such as an optimizer's step
                device.write(self._own_memory(connection, port), _bytes_of(x, port.desc.nbytes).copy())
            else:
                self._place(connection.memories, port, on_device.region_of(x))
        for name in connection.random_states:
            memory = self._own_memory(connection, SizedPort(("input", name), _RANDOM_STATE))
            device.write(memory, np.frombuffer(device.next_random_state(), np.uint8))
        flags = {key: device.allocate(_FLAG.nbytes) for key in connection.checks}
        for key, block in flags.items():
            self._place(connection.memories, SizedPort(key, _FLAG), block)

        blocks = []  # they return to the pool once the run is enqueued

        def borrow(key: Any, nbytes: int) -> Memory:
            blocks.append(device.allocate(nbytes))
            return self._place(connection.temporaries, SizedPort(key, MemoryDesc((nbytes,), "u8")), blocks[-1])

        connection.program.run(sizes, connection.memories, wait=False, borrow=borrow)
        device.note_launch()
        for key, error in connection.checks.items():
            device.expect_zeros(flags[key], _FLAG.nbytes, type(error)(*error.args))

    def _place(self, memories: dict[MemoryKey, Memory], port: SizedPort, region: Region) -> Memory:
        """Put the port's memory at this region. If it lay there in the last run, no kernel needs new arguments."""
        last = memories.get(port.key)
        is_there = last is not None and last.buffer is region.buffer and last.offset == region.offset
        if not (is_there and _has_desc(last, port.desc)):
            memories[port.key] = Memory.from_buffer(region.buffer, region.offset, port.desc, self.engine)
        return memories[port.key]


def _has_desc(memory: Any, desc: MemoryDesc) -> bool:
    return memory.desc is desc or memory.desc == desc


def _bytes_of(x: Any, nbytes: int) -> np.ndarray:
    """The bytes of a CPU tensor, from its first element on. The array does not keep the tensor alive."""
    if not nbytes:
        return np.empty(0, np.uint8)
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(x.data_ptr())), np.uint8)


_PLACEMENTS = weakref.WeakValueDictionary[Any, Placement]()
_PLACEMENTS_LOCK = threading.Lock()


def home_of(tensors: Iterable[Any]) -> Any:
    """The `torch.device` whose tensors the programs of a graph compute on."""
    return next((x.device for x in tensors if on_device.is_on_device(x)), CPU)


def placement_for(home: Any, engine: Engine) -> Placement:
    """The placement of the tensors of a `torch.device`. `engine` computes on those of the CPU."""
    with _PLACEMENTS_LOCK:
        key = engine if home == CPU else home
        placement = _PLACEMENTS.get(key)
        if placement is None:
            on_host = SharedWithHost if engine.shares_host_memory else CopiedFromHost
            placement = _PLACEMENTS[key] = on_host(Stream(engine)) if home == CPU else OnDevice(DEVICES[home])
        return placement
