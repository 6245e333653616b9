"""Checking that a case fits the host's memory and the device's, before anything is allocated."""

from __future__ import annotations

import contextlib
import functools
import math
from pathlib import Path

from primlib.bench.parse.case import Case, Skipped
from primlib.bench.run.guard import GUARD
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.primitive import PrimitiveDesc
from primlib.runtime.engine import Engine
from primlib.runtime.hostdata import HOST_MEMORY

HOST_BYTES_PER_ELEMENT = 32  # for the values, the guarded copies and the reference's float64
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def fitting_desc(case: Case, engine: Engine) -> PrimitiveDesc:
    """Return the case's primitive descriptor, or raise Skipped if it does not fit.

    The first check spares the planners absurd sizes. The second knows the layouts and the scratch that they chose.
    """
    _check_fits(engine, case.op.descs)
    pd = case.primitive_desc(engine)
    _check_fits(engine, pd.descs, pd.scratchpad_size)
    return pd


def _check_fits(engine: Engine, descs: Descs, scratch: int = 0) -> None:
    needed = sum(map(_host_elements, descs.values())) * HOST_BYTES_PER_ELEMENT + scratch
    if needed > host_bytes():
        raise Skipped(f"Not enough RAM: it needs about {_gib(needed)}, and the host has {_gib(host_bytes())}")
    device = engine.backend.device
    if device is None:
        return
    sizes = {name: desc.nbytes for name, desc in descs.items()} | {"scratchpad": scratch}
    for name, size in sizes.items():
        if size + 2 * GUARD > device.max_allocation:
            limit = f"{device.name} allows a buffer {device.max_allocation}"
            raise Skipped(f"Too large for the device: {name} needs {size + 2 * GUARD} bytes, and {limit}")


def _host_elements(desc: MemoryDesc) -> int:
    """Count a dim of 0 as 1, since NumPy builds indices for the other dims of an empty tensor all the same."""
    return max(math.prod(max(1, size) for size in desc.dims), desc.span)


@functools.cache
def host_bytes() -> float:
    """Return the size of the host's memory, or a container's limit if that is lower."""
    sizes = [HOST_MEMORY]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_bytes()))
    return min(sizes)


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
