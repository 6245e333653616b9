"""A back end that computes on the host. Its buffers are NumPy arrays, and its launches are Python functions.

A launch has finished when it returns, so nothing is ever pending. `primlib.cpu` adds the implementations.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from primlib.errors import OutOfMemory
from primlib.op import Descs
from primlib.runtime.backend import Region, Regions, Timer
from primlib.runtime.hostdata import check_fits_host
from primlib.runtime.plan import Location, Plan, Relocation
from primlib.runtime.profiling import KernelInfo
from primlib.runtime.scratch import ALIGNMENT, SCRATCHPAD

HostFunction = Callable[[Mapping[str, np.ndarray]], None]  # it gets the bytes of each tensor, by name


@dataclass(frozen=True)
class HostCall:
    """A launch on the host. The function writes the whole of each output, with zeros in a layout's padding."""

    function: HostFunction
    descs: Descs
    outputs: tuple[str, ...]
    locations: Mapping[str, Location]

    @property
    def scratch_size(self) -> int:
        in_scratch = [name for name, location in self.locations.items() if location.argument == SCRATCHPAD]
        return max((self.locations[name].offset + max(1, self.descs[name].nbytes) for name in in_scratch), default=0)

    @property
    def written_arguments(self) -> set[str]:
        return {self.locations[name].argument for name in self.outputs}

    def relocated(self, move: Relocation) -> HostCall:
        return replace(self, locations={name: move(location) for name, location in self.locations.items()})

    def run(self, memories: Regions) -> None:
        tensors = {}
        for name, (argument, offset) in self.locations.items():
            start = memories[argument].offset + offset
            tensors[name] = memories[argument].buffer.host[start : start + self.descs[name].nbytes]
        self.function(tensors)


def host_plan(function: HostFunction, descs: Descs, outputs: Sequence[str]) -> Plan[HostCall]:
    """The plan that is one call of `function`."""
    locations = {name: Location(name) for name in descs}
    return Plan(descs, (HostCall(function, descs, tuple(outputs), locations),))


@dataclass(frozen=True)
class HostExecutable:
    plan: Plan[HostCall]
    sources: tuple[str, ...] = ()
    kernels: tuple[KernelInfo, ...] = ()
    ready: bool = True

    def run(self, queue: HostQueue, memories: Regions, timers: list[Timer] | None = None) -> None:
        start = time.perf_counter()
        for call in self.plan.launches:
            call.run(memories)
        if timers is not None:
            elapsed_ms = (time.perf_counter() - start) * 1e3
            timers.append(Timer("numpy", lambda: elapsed_ms))

    def resized(self, extents: Sequence[object]) -> HostExecutable:
        raise NotImplementedError("a plan for the host has no formulas")

    def bind(self, memories: Regions) -> BoundHostExecutable:
        return BoundHostExecutable(self, dict(memories))


@dataclass
class BoundHostExecutable:
    executable: HostExecutable
    memories: Regions

    def rebind(self, memories: Regions, changed: Collection[str]) -> bool:
        self.memories = dict(memories)
        return True


class HostBuffer:
    def __init__(self, data: np.ndarray) -> None:
        self._data = data
        self.host: np.ndarray | None = data
        self.nbytes = data.nbytes
        self.address = data.ctypes.data
        self.writable = data.flags.writeable

    def wait(self) -> None:
        """There is nothing to wait for."""

    def read(self, offset: int, nbytes: int) -> np.ndarray:
        return self._data[offset : offset + nbytes].copy()

    def write(self, offset: int, data: np.ndarray) -> None:
        self._data[offset : offset + data.size] = data


class HostQueue:
    def replay(self, executables: Sequence[BoundHostExecutable]) -> None:
        for bound in executables:
            bound.executable.run(self, bound.memories)

    def write(self, target: Region, data: np.ndarray) -> None:
        target.buffer.write(target.offset, data)

    def copy(self, target: Region, source: Region, nbytes: int) -> None:
        self.write(target, source.buffer.host[source.offset : source.offset + nbytes])

    def run_after(self, other: HostQueue) -> None:
        """The work of the other queue has already finished."""

    def finish(self) -> None:
        """There is nothing to wait for."""


class HostBackend:
    """All of a `Backend` but its name and its implementations, whose plans come from `host_plan`."""

    device = None
    recorder = None
    total_memory = None

    def allocate(self, nbytes: int) -> HostBuffer:
        """The buffer is aligned as a device's would be, so that it can serve as a scratchpad."""
        check_fits_host(nbytes, "a memory")
        try:
            room = np.empty(nbytes + ALIGNMENT, np.uint8)
        except MemoryError:
            raise OutOfMemory(f"{nbytes} bytes do not fit the host's memory") from None
        start = -room.ctypes.data % ALIGNMENT
        return HostBuffer(room[start : start + nbytes])

    def share(self, data: np.ndarray) -> HostBuffer:
        return HostBuffer(data)

    def queue(self, profile: bool = False) -> HostQueue:
        return HostQueue()

    def sources(self, plan: Plan[HostCall]) -> tuple[str, ...]:
        return ()

    def build(self, plan: Plan[HostCall]) -> HostExecutable:
        return HostExecutable(plan)
