"""Whether a case fits the host and the device, known before anything is allocated."""

from __future__ import annotations

import contextlib
import functools
import math
from pathlib import Path

from primlib.bench.case import Case, Skipped
from primlib.bench.run.guard import GUARD
from primlib.op import Descs
from primlib.planning.primitive import PrimitiveDesc
from primlib.runtime.engine import Engine
from primlib.runtime.hostdata import HOST_MEMORY

HOST_BYTES_PER_ELEMENT = 32  # the values, the guarded copies and the reference's float64
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def fitting_desc(case: Case, engine: Engine) -> PrimitiveDesc:
    """Raises Skipped. The first check spares the planners absurd sizes, and the second knows their layouts."""
    _check_room(engine, case.op.descs)
    pd = case.primitive_desc(engine)
    _check_room(engine, pd.descs, pd.scratchpad_size)
    return pd


def _check_room(engine: Engine, descs: Descs, scratch: int = 0) -> None:
    """An empty tensor counts as if its dims of 0 were 1, since NumPy indexes the others all the same."""
    elements = sum(max(math.prod(filter(None, desc.dims)), desc.span) for desc in descs.values())
    if (needed := elements * HOST_BYTES_PER_ELEMENT + scratch) > host_bytes():
        raise Skipped(f"Not enough RAM: it needs about {_gib(needed)}, and the host has {_gib(host_bytes())}")
    if device := engine.backend.device:
        for name, size in ({name: desc.nbytes for name, desc in descs.items()} | {"scratchpad": scratch}).items():
            if size + 2 * GUARD > device.max_allocation:
                limit = f"{device.name} allows a buffer {device.max_allocation}"
                raise Skipped(f"Too large for the device: {name} needs {size + 2 * GUARD} bytes, and {limit}")


@functools.cache
def host_bytes() -> float:
    sizes = [HOST_MEMORY]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_bytes()))
    return min(sizes)


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
