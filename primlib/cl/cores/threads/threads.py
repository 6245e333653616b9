"""Memory-bound work on a CPU. A work-item is a thread, which takes an equal share of the items in one piece."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.affinity import with_affinity
from primlib.cl.device import Device
from primlib.cl.index import Index, var
from primlib.cl.plan import Launch, Tensor

GROUPS = 8  # for each compute unit, so that a thread that wakes late or is slowed holds up nobody
LINE_BYTES = 64  # of a cache


def launch_threads(
    template: str, plan: Any, tensors: Iterable[Tensor], items: int, device: Device
) -> tuple[Launch, ...]:
    """The template goes through its share with `threads.share` from include/threads.cl.mako.

    Tensors that the cores' caches may hold get one fixed share for each core.
    """
    grid = (min(items, device.compute_units),)
    launch = Launch(template, plan, tuple(tensors), grid, (1,), {"items": items}, wide=True)
    fixed = with_affinity(launch, device=device)
    return fixed if len(fixed) > 1 else (replace(launch, grid=(min(items, GROUPS * device.compute_units),)),)


def stretches(name: str, length: int, unit: int) -> Iterator[tuple[str, Index, int]]:
    """For a variable that counts units along a run: the test, start and size of the whole ones, then of the rest."""
    whole, rest = divmod(length, unit)
    if whole:
        yield f"{name} < {whole}", var(name, whole) * unit, unit
    if rest:
        yield f"{name} == {whole}", Index(whole * unit), rest


def exceeds_cache(tensors: Iterable[Tensor], device: Device, share: float = 1) -> bool:
    """Whether one pass over the tensors leaves too little of the output in cache to help its reader."""
    return sum(tensor.desc.nbytes for tensor in tensors) > share * device.cache


def streaming(epilogue: Epilogue) -> Epilogue:
    """With stores that bypass the cache. The kernel must fill each line of the output at once, with whole vectors."""
    return epilogue if epilogue.reads_output else replace(epilogue, output=replace(epilogue.output, streams=True))
