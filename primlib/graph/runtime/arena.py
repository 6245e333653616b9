"""The arena: an offset for each temporary, such that those that are alive together lie apart."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from primlib.errors import OutOfMemory
from primlib.graph.runtime.steps import Block, Step, lifetimes

ALIGNMENT = 128  # bytes
CLOSE_ENOUGH = 1.02  # times the largest live set
# Orders in which to place blocks, by size and by first and last step. None is the best for every network.
ORDERS: tuple[Callable[[int, int, int], tuple[int, int]], ...] = (
    lambda size, first, last: (-size, first),
    lambda size, first, last: (-size, -first),
    lambda size, first, last: (first - last, -size),
    lambda size, first, last: (size * (first - last - 1), first),
)


@dataclass(frozen=True)
class Arena:
    buffers: tuple[int, ...]  # their sizes in bytes
    positions: dict[Block, tuple[int, int]]  # the buffer, and the offset in it
    live: int  # the most bytes that are alive at one step; no plan needs fewer


def plan_arena(steps: list[Step], limit: int) -> Arena:
    """The smallest that any of the orders gives. No buffer exceeds `limit` bytes."""
    needs, change = dict[Block, tuple[int, int, int]](), [0] * (len(steps) + 1)
    for block, (first, last) in lifetimes(steps).items():
        if block.kind == "temporary":
            size = block.desc.nbytes + -block.desc.nbytes % ALIGNMENT
            if size > limit:
                raise OutOfMemory(f"a temporary of {block.desc} needs {size} bytes; a buffer may have {limit}")
            needs[block] = size, first, last
            change[first] += size
            change[last + 1] -= size
    arenas, live = [], max(accumulate(change))
    for order in ORDERS:
        arenas.append(_place(dict(sorted(needs.items(), key=lambda item: order(*item[1]))), limit, live))
        if sum(arenas[-1].buffers) <= CLOSE_ENOUGH * live:
            break
    return min(arenas, key=lambda arena: sum(arena.buffers))


def _place(needs: dict[Block, tuple[int, int, int]], limit: int, live: int) -> Arena:
    """Each block in turn takes the lowest gap that holds it."""
    capacity = max(1, limit // ALIGNMENT) * ALIGNMENT
    firsts, lasts = np.zeros((2, len(needs)), np.int32)
    starts, ends = np.zeros((2, len(needs)), np.int64)  # as if the buffers lay end to end
    positions, buffers = {}, dict[int, int]()
    for i, (block, (size, first, last)) in enumerate(needs.items()):
        rivals = np.flatnonzero((firsts[:i] <= last) & (lasts[:i] >= first))
        start = _lowest_gap(starts[rivals], ends[rivals], size, capacity) if size else 0
        firsts[i], lasts[i], starts[i], ends[i] = first, last, start, start + size
        positions[block] = buffer, offset = divmod(start, capacity)
        buffers[buffer] = max(buffers.get(buffer, 0), offset + size)
    return Arena(tuple(buffers[number] for number in sorted(buffers)), positions, live)


def _lowest_gap(starts: np.ndarray, ends: np.ndarray, size: int, capacity: int) -> int:
    """The first place for `size` bytes that avoids these ranges, and crosses no multiple of `capacity`."""
    order = np.argsort(starts, kind="stable")
    free = np.maximum.accumulate(np.append(0, ends[order]))
    free += np.where(free % capacity + size > capacity, -free % capacity, 0)
    return int(free[np.argmax(np.append(free[:-1] + size <= starts[order], True))])
