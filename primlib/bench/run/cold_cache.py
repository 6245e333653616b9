"""The option --cold-cache, which times a primitive on arguments that no cache holds."""

from __future__ import annotations

import functools
import warnings

import numpy as np

from primlib.bench.check.data import Arrays
from primlib.layout import MemoryDesc
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.primitives.reduction import Reduction
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

MAX_COPIES = 256
COPIES_BYTES = 2**25  # the copies take this much together, unless a single one is larger
SWEEP_BYTES = (2**27, 2**30)  # the buffer that empties the caches has four times their size, within these bounds
SWEEP_ROW = 2**14  # elements


def cold_copies(pd: PrimitiveDesc, inputs: Arrays, mode: str) -> list[dict[str, Memory]]:
    """Make copies of the arguments that the mode wants cold, so that each execution of a burst has its own."""
    names = [name for name in pd.descs if mode == "all" or (mode, name) == ("wei", "weights")]
    if not names:
        if mode == "wei":
            warnings.warn("--cold-cache=wei leaves a primitive without weights warm; use `all`", stacklevel=1)
        return []
    nbytes = sum(pd.descs[name].nbytes for name in names)
    count = min(MAX_COPIES, max(1, COPIES_BYTES // max(1, nbytes)))
    copies = [{name: Memory(pd.descs[name], pd.engine) for name in names} for _ in range(count)]
    for memories in copies:
        for name in inputs.keys() & names:
            memories[name].write(inputs[name])
    return copies


class CacheSweeper:
    """Empties a device's caches by summing a large buffer. It only reads, so it leaves nothing to be written back."""

    def __init__(self, engine: Engine) -> None:
        device = engine.backend.device
        least, most = SWEEP_BYTES
        nbytes = min(max(4 * device.cache, least), most, device.max_allocation) if device else least
        rows = nbytes // 4 // SWEEP_ROW
        pd = PrimitiveDesc(engine, Reduction(MemoryDesc((rows, SWEEP_ROW)), MemoryDesc((rows, 1)), algorithm="sum"))
        self._primitive = Primitive(pd)
        self._src = Memory.from_numpy(np.ones((rows, SWEEP_ROW), np.float32), engine)
        self._dst = Memory(pd.descs["dst"], engine)

    def sweep(self, stream: Stream) -> None:
        self._primitive.execute(stream, src=self._src, dst=self._dst)


@functools.lru_cache(1)
def sweeper_of(engine: Engine) -> CacheSweeper:
    return CacheSweeper(engine)
