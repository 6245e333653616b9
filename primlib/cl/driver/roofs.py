"""A device's measured limits: the rate of its f32 multiply-adds, and of a copy that no cache holds."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

from primlib.cl.codegen.printer import vector
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.layout import MemoryDesc
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.primitives.reorder import Reorder
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

REPEATS = 5
LONG_ENOUGH_S = 0.02
COPY_BYTES = (64 * 2**20, 512 * 2**20)  # the bounds of twice the cache, for each of the two buffers


@dataclass(frozen=True)
class Chains:
    width: int
    chains: int = 12
    unroll: int = 8

    @property
    def type(self) -> str:
        return vector("float", self.width)

    @property
    def start(self) -> str:
        """Lanes that differ, or a compiler computes one for all."""
        return f"({self.type})({', '.join(f'{lane}.5f' for lane in range(self.width))})"


def peak_gflops(engine: Engine) -> float:
    device, stream = engine.backend.device, Stream(engine)
    chains, group, groups = (
        Chains(device.lanes),
        1 if device.is_cpu else min(256, device.max_group),
        device.compute_units * 32,
    )
    dst = Memory(MemoryDesc((groups * group, chains.width)), engine)
    rounds, seconds = 16, 0.0
    while seconds < LONG_ENOUGH_S:
        rounds *= 4
        tensors = (Tensor("dst", dst.desc, writes=True),)
        launch = Launch("driver/roofs.cl.mako", chains, tensors, (groups,), (group,), {"rounds": rounds})
        kernel = engine.backend.build(Plan({"dst": dst.desc}, (launch,)))
        seconds = _least_seconds(stream, functools.partial(kernel.run, stream._queue, {"dst": dst}))
    return 2 * dst.desc.size * chains.chains * chains.unroll * rounds / seconds / 1e9


def bandwidth_gbs(engine: Engine) -> float:
    """Bytes read and bytes written both count."""
    device, stream, (low, high) = engine.backend.device, Stream(engine), COPY_BYTES
    desc = MemoryDesc((min(max(2 * device.cache, low), high, device.max_allocation) // 4,))
    copy, first, second = (
        Primitive(PrimitiveDesc(engine, Reorder(desc, desc))),
        Memory(desc, engine),
        Memory(desc, engine),
    )
    copy.execute(stream, src=second, dst=first)  # pages that were never written would read as one page of zeros
    return 2 * desc.nbytes / _least_seconds(stream, lambda: copy.execute(stream, src=first, dst=second)) / 1e9


def _least_seconds(stream: Stream, enqueue: Callable[[], None]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        enqueue()
        stream.wait()
        times.append(time.perf_counter() - start)
    return min(times)
