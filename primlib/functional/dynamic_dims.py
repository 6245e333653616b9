"""Noticing the dims that keep changing from call to call, so that their sizes stay out of the kernels."""

from __future__ import annotations

import functools
from collections import Counter, deque
from typing import Any

from primlib.op import Op

KINDS, REMEMBERED = 256, 64  # of calls, and shapes of each
MAX_SPECIALISATIONS = 2  # sizes that get a kernel of their own

Shape = tuple[tuple[int, ...], ...]


def changing_dims(op: Op) -> dict[str, list[int]]:
    """The fewest dims in which `op` differs from several earlier ones of its kind. It is remembered in its turn."""
    descs = op.descs
    kind: tuple[Any, ...] = type(op), *op.parameters.values(), *((name, d.dtype, d.ndim) for name, d in descs.items())
    history = _history(kind)
    shape = tuple(desc.dims for desc in descs.values())
    differences = Counter(_difference(shape, earlier) for earlier in set(history) if earlier != shape)
    if shape not in history:
        history.append(shape)
    repeated = (difference for difference, count in differences.items() if count >= MAX_SPECIALISATIONS)
    chosen = min(repeated, key=lambda difference: (len(difference), difference), default=())
    return {name: [dim for number, dim in chosen if number == own] for own, name in enumerate(descs)}


def _difference(shape: Shape, other: Shape) -> tuple[tuple[int, int], ...]:
    """Each dim that differs, after the number of its argument."""
    pairs = enumerate(zip(shape, other))
    return tuple(
        (number, dim) for number, (ours, theirs) in pairs for dim in range(len(ours)) if ours[dim] != theirs[dim]
    )


@functools.lru_cache(KINDS)
def _history(kind: tuple[Any, ...]) -> deque[Shape]:
    return deque(maxlen=REMEMBERED)
