"""The arena: an offset for each temporary, such that those that are alive together lie apart.

Finding the smallest arena is NP-hard. Temporaries are placed greedily, each in the lowest gap that holds it, in a few
different orders. That is too slow to do for every new size, so a plan for other sizes is tried first: the temporaries
are stacked again in the order of their offsets there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from primlib.errors import OutOfMemory
from primlib.graph.runtime.schedule import ScheduledStep, Slot, lifetimes
from primlib.graph.runtime.storage import ALIGNMENT, aligned

CLOSE_ENOUGH = 1.02  # times the largest live set; no further order is tried for an arena within this
CLOSE_ENOUGH_RESTACKED = 1.1  # the same, for the order of another plan


class _Temporary(NamedTuple):
    slot: Slot
    nbytes: int
    first: int  # the numbers of the first and the last step that use it
    last: int

    @property
    def duration(self) -> int:
        return self.last - self.first + 1


# Sort keys for the order of placing. None of them is the best for every network.
ORDERS: tuple[Callable[[_Temporary], tuple[int, int]], ...] = (
    lambda temporary: (-temporary.nbytes, temporary.first),
    lambda temporary: (-temporary.nbytes, -temporary.first),
    lambda temporary: (-temporary.duration, -temporary.nbytes),
    lambda temporary: (-temporary.nbytes * temporary.duration, temporary.first),
)


@dataclass(frozen=True)
class ArenaPlan:
    buffers: tuple[int, ...]  # their sizes in bytes
    positions: dict[Slot, tuple[int, int]]  # of each temporary: the number of its buffer, and its offset there
    live: int  # the most bytes that are alive at one step; no plan needs fewer
    offsets: dict[tuple[int, int], int]  # of the temporaries, by their first and last steps, which all sizes share

    @property
    def nbytes(self) -> int:
        return sum(self.buffers)


def plan_arena(steps: Sequence[ScheduledStep], limit: int, like: ArenaPlan | None = None) -> ArenaPlan:
    """A small arena for steps of fixed sizes. No buffer exceeds `limit` bytes. `like` is a plan for other sizes."""
    temporaries = []
    growth = [0] * (len(steps) + 1)  # of the live bytes, at each step
    for slot, (first, last) in lifetimes(steps).items():
        if slot.kind != "temporary":
            continue
        nbytes = aligned(slot.desc.nbytes)
        if nbytes > limit:
            raise OutOfMemory(f"a temporary of {slot.desc} needs {nbytes} bytes; a buffer may have {limit}")
        temporaries.append(_Temporary(slot, nbytes, first, last))
        growth[first] += nbytes
        growth[last + 1] -= nbytes
    live = max(accumulate(growth))

    if like is not None and temporaries:
        plan = _restack(temporaries, like, live)
        if plan.nbytes <= min(limit, max(like.nbytes, CLOSE_ENOUGH_RESTACKED * live)):
            return plan

    plans = []
    for order in ORDERS:
        plans.append(_place(sorted(temporaries, key=order), limit, live))
        if plans[-1].nbytes <= CLOSE_ENOUGH * live:
            break
    return min(plans, key=lambda plan: plan.nbytes)


def _restack(temporaries: Sequence[_Temporary], like: ArenaPlan, live: int) -> ArenaPlan:
    """Put each temporary on top of those that lie below it in `like` and are alive with it, all in one buffer."""
    heights = [0] * (max(temporary.last for temporary in temporaries) + 1)  # the bytes that are taken, at each step
    positions = {}
    in_order = sorted(temporaries, key=lambda own: like.offsets.get((own.first, own.last), like.nbytes))
    for slot, nbytes, first, last in in_order:
        start = max(heights[first : last + 1])
        heights[first : last + 1] = [start + nbytes] * (last + 1 - first)
        positions[slot] = 0, start
    return ArenaPlan((max(heights),), positions, live, like.offsets)


def _place(temporaries: Sequence[_Temporary], limit: int, live: int) -> ArenaPlan:
    """Give each temporary in turn the lowest gap among those that are alive together with it."""
    capacity = max(1, limit // ALIGNMENT) * ALIGNMENT
    firsts = np.array([temporary.first for temporary in temporaries], np.int32)
    lasts = np.array([temporary.last for temporary in temporaries], np.int32)
    # Addresses count as if the buffers, each of the full capacity, lay end to end.
    starts = np.zeros(len(temporaries), np.int64)
    ends = np.zeros(len(temporaries), np.int64)
    positions = {}
    buffers: dict[int, int] = {}
    for i, (slot, nbytes, first, last) in enumerate(temporaries):
        rivals = np.flatnonzero((firsts[:i] <= last) & (lasts[:i] >= first))
        start = _lowest_gap(starts[rivals], ends[rivals], nbytes, capacity) if nbytes else 0
        starts[i] = start
        ends[i] = start + nbytes
        buffer, offset = divmod(start, capacity)
        positions[slot] = buffer, offset
        buffers[buffer] = max(buffers.get(buffer, 0), offset + nbytes)
    offsets = {(own.first, own.last): int(start) for own, start in zip(temporaries, starts)}
    return ArenaPlan(tuple(buffers[number] for number in sorted(buffers)), positions, live, offsets)


def _lowest_gap(starts: np.ndarray, ends: np.ndarray, nbytes: int, capacity: int) -> int:
    """The first address for `nbytes` that avoids these ranges, and crosses no multiple of `capacity`."""
    order = np.argsort(starts, kind="stable")
    candidates = np.maximum.accumulate(np.append(0, ends[order]))  # where the gap before each range begins, and the end
    crosses = candidates % capacity + nbytes > capacity
    candidates += np.where(crosses, -candidates % capacity, 0)
    fits = np.append(candidates[:-1] + nbytes <= starts[order], True)
    return int(candidates[np.argmax(fits)])
