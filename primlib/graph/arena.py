"""The arena: an offset for each temporary, such that those that are alive together lie apart."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from primlib.errors import OutOfMemory
from primlib.graph.steps import Block, Step, lifetimes

ALIGNMENT = 128  # bytes


@dataclass(frozen=True)
class Arena:
    buffers: tuple[int, ...]  # their sizes in bytes
    positions: dict[Block, tuple[int, int]]  # the buffer, and the offset in it
    live: int  # the most bytes that are alive at one step; no plan needs fewer


def plan_arena(steps: list[Step], limit: int) -> Arena:
    """Largest first, each block takes the lowest gap that holds it. No buffer exceeds `limit` bytes."""
    spans = {block: span for block, span in lifetimes(steps).items() if block.kind == "temporary"}
    blocks = sorted(spans, key=lambda block: -block.desc.nbytes)
    sizes = [block.desc.nbytes + -block.desc.nbytes % ALIGNMENT for block in blocks]
    capacity = min(limit, sum(sizes)) // ALIGNMENT * ALIGNMENT
    if blocks and sizes[0] > capacity:
        raise OutOfMemory(f"a temporary of {blocks[0].desc} needs {sizes[0]} bytes; a buffer may have {limit}")
    first, last = np.array([spans[block] for block in blocks], np.int32).reshape(-1, 2).T.copy()
    starts, ends = np.zeros((2, len(blocks)), np.int64)  # as if the buffers lay end to end
    positions, buffers, change = {}, dict[int, int](), np.zeros(len(steps) + 1, np.int64)
    for i, (block, size) in enumerate(zip(blocks, sizes)):
        rivals = np.flatnonzero((first[:i] <= last[i]) & (last[:i] >= first[i]))
        starts[i] = start = _lowest_gap(starts[rivals], ends[rivals], size, capacity) if size else 0
        ends[i] = start + size
        positions[block] = buffer, offset = divmod(start, max(1, capacity))
        buffers[buffer] = max(buffers.get(buffer, 0), offset + size)
        change[[first[i], last[i] + 1]] += size, -size
    return Arena(tuple(buffers[number] for number in sorted(buffers)), positions, int(change.cumsum().max()))


def _lowest_gap(starts: np.ndarray, ends: np.ndarray, size: int, capacity: int) -> int:
    """The first place for `size` bytes that avoids these ranges, and crosses no multiple of `capacity`."""
    order = np.argsort(starts, kind="stable")
    free = np.maximum.accumulate(np.append(0, ends[order]))
    free += np.where(free % capacity + size > capacity, -free % capacity, 0)
    return int(free[np.argmax(np.append(free[:-1] + size <= starts[order], True))])
