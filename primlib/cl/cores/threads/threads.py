"""Launches memory-bound work on a CPU. A work-item is a thread, which takes an equal share of the items."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.affinity import gains_from_affinity, with_affinity
from primlib.cl.device import Device
from primlib.cl.index import Index, var
from primlib.cl.plan import Launch, Tensor

SHARES_PER_CORE = 8  # so that a thread that wakes late or is slowed holds up nobody
LINE_BYTES = 64  # the size of a cache line


def launch_threads(
    template: str,
    plan: Any,
    tensors: Iterable[Tensor],
    items: int,
    device: Device,
    scalars: Mapping[str, int] | None = None,
) -> tuple[Launch, ...]:
    """The launches for a template that loops over its items with the def `share` of threads.cl.mako.

    If the cores' caches may hold the tensors, each core gets one fixed share. Otherwise there are more, smaller shares.
    """
    grid = (min(items, device.compute_units),)
    launch = Launch(template, plan, tuple(tensors), grid, (1,), {"items": items, **(scalars or {})}, wide=True)
    if gains_from_affinity(launch, device):
        return with_affinity(launch, device=device)
    return (replace(launch, grid=(min(items, SHARES_PER_CORE * device.compute_units),)),)


class Stretch(NamedTuple):
    """The units of a run that have the same size, and so can share their code."""

    test: str  # C that tells whether the current unit is one of them
    start: Index  # of the current unit, in elements
    size: int


def stretches(name: str, length: Index | int, unit: int) -> Iterator[Stretch]:
    """A run of `length` elements as its whole units, and then the short one. The C variable `name` counts the units.

    Of a varying length there are only the whole units, because the size of the short one is not known.
    """
    if isinstance(length, Index):
        yield Stretch(f"{name} < {length // unit}", var(name) * unit, unit)
        return
    whole, rest = divmod(length, unit)
    if whole:
        yield Stretch(f"{name} < {whole}", var(name, whole) * unit, unit)
    if rest:
        yield Stretch(f"{name} == {whole}", Index(whole * unit), rest)


def exceeds_cache(tensors: Iterable[Tensor], device: Device, share: float = 1) -> bool:
    """Whether one pass over the tensors leaves too little of the output in cache to help its reader."""
    return sum(tensor.desc.nbytes for tensor in tensors) > share * device.cache


def streaming(epilogue: Epilogue) -> Epilogue:
    """The epilogue with stores that bypass the cache, unless it reads its output, which brings the lines in anyway.

    The kernel must fill each cache line of the output at once, with whole vectors.
    """
    if epilogue.reads_output:
        return epilogue
    return replace(epilogue, output=replace(epilogue.output, streams=True))
