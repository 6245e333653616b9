"""What stands behind each index of the device: an engine, with one stream, a pool and a random generator."""

from __future__ import annotations

import functools
import struct
import threading
from typing import Any

import numpy as np

from primlib.errors import OutOfMemory
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device.pool import Block, BlockPool
from primlib.layout import MemoryDesc
from primlib.runtime.backend import Region
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.runtime.threads import unlock_in_forks

NAME = "primlib"
MAX_QUEUED = 4096  # programs. The host then waits, as it does for any driver whose queue is full.
MAX_EXPECTED = 1024  # flags that are held for the next wait
MAX_NUMBERS = 256  # that stay on the device


class TorchDevice:
    """`torch.device("primlib", index)`."""

    def __init__(self, index: int, engine: Engine, seed: int) -> None:
        self.torch_device = torch.device(NAME, index)
        self.engine = engine
        self.stream = Stream(engine)
        self.pool = BlockPool(engine)
        self.seed = seed
        self.draws = 0  # since the seed was set
        self.constant = functools.lru_cache(MAX_NUMBERS)(self.upload_bytes)  # a block that nothing writes to
        # A kernel that meets a bad index writes the number of an error here, as an f32. 0 stands for none.
        self.fault = self.upload_bytes(bytes(4))
        self._errors: list[tuple[type[Exception], tuple[Any, ...]]] = []
        self._may_have_fault = False
        self._expected: list[tuple[Region, int, Exception]] = []
        self._queued = 0
        self._lock = threading.Lock()
        unlock_in_forks(self)  # each worker of a DataLoader seeds every device

    def allocate(self, nbytes: int) -> Block:
        try:
            return self.pool.allocate(nbytes)
        except OutOfMemory as error:
            raise torch.OutOfMemoryError(f"{self.torch_device} is out of memory. {error}") from None

    # Copies

    def write(self, target: Region, data: np.ndarray) -> None:
        """Enqueue a copy of bytes that nothing changes afterwards."""
        if data.size:
            with self.stream.lock:
                self.stream.queue.write(target, data)

    def upload_bytes(self, data: bytes) -> Block:
        block = self.allocate(len(data))
        self.write(block, np.frombuffer(data, np.uint8))
        return block

    def copy(self, target: Region, source: Region, nbytes: int) -> None:
        """Enqueue a copy between ranges that do not overlap."""
        if nbytes:
            with self.stream.lock:
                self.stream.queue.copy(target, source, nbytes)
            self.note_launch()

    def read(self, source: Region, nbytes: int) -> np.ndarray:
        """The bytes, once all queued work has finished."""
        self.synchronize()
        return source.buffer.read(source.offset, nbytes)

    # Waiting, and the faults that show then

    def note_launch(self, may_fault: bool = False) -> None:
        self._may_have_fault |= may_fault
        self._queued += 1
        if self._queued > MAX_QUEUED:
            self._queued = 0
            self.stream.wait()

    def fault_number(self, error: Exception) -> int:
        """What a kernel must write to `fault` to have this error raised."""
        with self._lock:
            if (type(error), error.args) not in self._errors:
                self._errors.append((type(error), error.args))
            return self._errors.index((type(error), error.args)) + 1

    def expect_zeros(self, flags: Region, nbytes: int, error: Exception) -> None:
        """Have `error` raised at the next wait if queued work sets any of these bytes. `flags` is held until then."""
        with self.stream.lock:
            self._expected.append((flags, nbytes, error))
            if len(self._expected) > MAX_EXPECTED:
                self.synchronize()

    def synchronize(self) -> None:
        """Wait for all queued work, and raise the error of a fault that it met."""
        with self.stream.lock:
            self._queued = 0
            self.stream.wait()
            expected, self._expected = self._expected, []
            errors = [error for flags, nbytes, error in expected if flags.buffer.read(flags.offset, nbytes).any()]
            if self._may_have_fault:
                self._may_have_fault = False
                errors += self._take_fault()
        if errors:
            raise errors[0]

    def _take_fault(self) -> list[Exception]:
        number = int(self.fault.buffer.read(self.fault.offset, 4).view(np.float32)[0])
        if not number:
            return []
        self.write(self.fault, np.zeros(4, np.uint8))
        kind, arguments = self._errors[number - 1]
        return [kind(*arguments)]

    # Random numbers

    def set_generator(self, seed: int, draws: int = 0) -> None:
        with self._lock:
            self.seed = seed % 2**64
            self.draws = draws

    def next_random_state(self) -> bytes:
        """A (seed, step) of two s32 that no other draw since the seed was set has had."""
        with self._lock:
            self.draws += 1
            rounds, step = divmod(self.draws, 2**31)
            return struct.pack("II", (self.seed + (self.seed >> 32) * 0x9E3779B9 + rounds) % 2**32, step)

    def random_state(self) -> Memory:
        """`next_random_state` in a memory of its own."""
        state = Memory(MemoryDesc((2,), "s32"), self.engine)
        self.write(state, np.frombuffer(self.next_random_state(), np.uint8))
        return state


class DeviceList:
    """The engine of each index. A device is opened when it is first used."""

    def __init__(self) -> None:
        self.engines: list[Engine | str] = []  # a string is the argument of an `Engine` that is not open yet
        self.opened: dict[int, TorchDevice] = {}
        self.seed = torch.initial_seed()  # for the devices that are opened later
        self._lock = threading.RLock()

    def index_of(self, device: Any) -> int:
        """The index of a `torch.device`, a string, an int or None. It is 0 where none is given."""
        if device is not None and not isinstance(device, int):
            device = torch.device(device)
            if device.type != NAME:
                raise ValueError(f"device is {device}; it must be a {NAME} device")
            device = device.index
        index = 0 if device is None else device
        if not 0 <= index < len(self.engines):
            raise RuntimeError(f"there is no device {NAME}:{index}; the indices go from 0 to {len(self.engines) - 1}")
        return index

    def __getitem__(self, device: Any) -> TorchDevice:
        index = self.index_of(device)
        if index not in self.opened:
            with self._lock:
                if index not in self.opened:
                    self.opened[index] = TorchDevice(index, self._engine(index), self.seed)
        return self.opened[index]

    def add(self, engine: Engine) -> int:
        """The index of this engine, which gets the next one if it has none."""
        with self._lock:
            for index in range(len(self.engines)):
                if self._engine(index) == engine:
                    return index
            self.engines.append(engine)
            return len(self.engines) - 1

    def _engine(self, index: int) -> Engine:
        engine = self.engines[index]
        return Engine(engine) if isinstance(engine, str) else engine


DEVICES = DeviceList()
