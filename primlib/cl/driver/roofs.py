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
GROUPS_PER_UNIT = 32  # work-groups for each compute unit
COPY_BYTES = (64 * 2**20, 512 * 2**20)  # each of the two buffers has twice the cache's size, within these bounds


@dataclass(frozen=True)
class FmaChains:
    """The parameters of roofs.cl.mako: a work-item's independent chains of multiply-adds."""

    width: int  # floats in a vector
    chains: int = 12
    unroll: int = 8  # multiply-adds of each chain in one round

    @property
    def type(self) -> str:
        return vector("float", self.width)

    @property
    def start(self) -> str:
        """The vector that a chain starts from. Its lanes differ, or a compiler would compute one for all."""
        lanes = ", ".join(f"{lane}.5f" for lane in range(self.width))
        return f"({self.type})({lanes})"

    @property
    def total(self) -> str:
        """The C sum of the chains. It is stored, so that the compiler cannot drop them."""
        return " + ".join(f"x{chain}" for chain in range(self.chains))


def peak_gflops(engine: Engine) -> float:
    """The rate of f32 multiply-adds in registers, each counted as two operations."""
    device = engine.backend.device
    stream = Stream(engine)
    chains = FmaChains(device.lanes)
    group = 1 if device.is_cpu else min(256, device.max_group)
    groups = device.compute_units * GROUPS_PER_UNIT
    dst = Memory(MemoryDesc((groups * group, chains.width)), engine)
    tensors = (Tensor("dst", dst.desc, writes=True),)
    rounds = 16
    seconds = 0.0
    while seconds < LONG_ENOUGH_S:
        rounds *= 4
        launch = Launch("driver/roofs.cl.mako", chains, tensors, (groups,), (group,), {"rounds": rounds})
        executable = engine.backend.build(Plan({"dst": dst.desc}, (launch,)))
        seconds = _least_seconds(stream, functools.partial(executable.run, stream.queue, {"dst": dst}))
    return 2 * dst.desc.size * chains.chains * chains.unroll * rounds / seconds / 1e9


def bandwidth_gbs(engine: Engine) -> float:
    """The rate of a large copy. Bytes read and bytes written both count."""
    device = engine.backend.device
    stream = Stream(engine)
    least, most = COPY_BYTES
    nbytes = min(max(2 * device.cache, least), most, device.max_allocation)
    desc = MemoryDesc((nbytes // 4,))
    copy = Primitive(PrimitiveDesc(engine, Reorder(desc, desc)))
    first, second = Memory(desc, engine), Memory(desc, engine)
    copy.execute(stream, src=second, dst=first)  # pages that were never written would read as one page of zeros
    seconds = _least_seconds(stream, lambda: copy.execute(stream, src=first, dst=second))
    return 2 * desc.nbytes / seconds / 1e9


def _least_seconds(stream: Stream, enqueue: Callable[[], None]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        enqueue()
        stream.wait()
        times.append(time.perf_counter() - start)
    return min(times)
