"""Choosing the cases that a run takes, under --sample, --shard and --start."""

from __future__ import annotations

import bisect
import hashlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from primlib.bench.parse.case import Case
from primlib.bench.parse.grammar import CaseSweep, Script
from primlib.bench.parse.settings import RunSettings
from primlib.bench.text import UsageError

MAX_CASES = 10**7  # the most cases that a run may have, before any is left out


class _CaseRange(NamedTuple):
    """The indices of one problem's cases, and the settings that they share."""

    first: int
    end: int
    settings: RunSettings


class CaseSelection:
    """The cases of a run, in order.

    Every problem is checked and counted at once, so that a late mistake shows early. Cases are made one by one.
    """

    def __init__(
        self,
        scripts: Sequence[Script],
        sample: int | None = None,
        seed: int = 0,
        shard: slice = slice(None),
        plugins: tuple[str, ...] = (),
    ) -> None:
        self._scripts = scripts
        self._plugins = plugins
        self._ranges: list[_CaseRange] = []
        self.total = 0  # how many cases there are before any is left out
        for sweep in self._sweeps():
            self._ranges.append(_CaseRange(self.total, self.total + sweep.count(), sweep.settings))
            self.total = self._ranges[-1].end
            if self.total > MAX_CASES:
                raise UsageError(f"the problems have more cases than the limit of {MAX_CASES}; split the run")
        self._drawn = _draw(self.total, sample, seed)[shard]
        self.count = sum(len(self._taken(each)) for each in self._ranges)
        in_use = (each.settings for each in self._ranges if self._taken(each))
        self.settings = list(dict.fromkeys(in_use))

    def __iter__(self) -> Iterator[Case]:
        for sweep, indices in zip(self._sweeps(), self._ranges):
            taken = self._taken(indices)
            if not taken:
                continue
            for case in sweep.cases(indices.first, taken if isinstance(taken, range) else set(taken)):
                yield replace(case, plugins=self._plugins) if self._plugins else case

    def _sweeps(self) -> Iterator[CaseSweep]:
        return itertools.chain.from_iterable(script.sweeps() for script in self._scripts)

    def _taken(self, indices: _CaseRange) -> Sequence[int]:
        """Return those of a problem's indices that the run takes."""
        low = bisect.bisect_left(self._drawn, max(indices.first, indices.settings.start))
        high = bisect.bisect_left(self._drawn, indices.end)
        return self._drawn[low:high]


def _draw(total: int, count: int | None, seed: int) -> Sequence[int]:
    """Draw `count` of the indices below `total`, and sort them. A larger sample of one seed contains a smaller one."""
    if count is None or count >= total:
        return range(total)

    def rank(index: int) -> bytes:
        return hashlib.sha256(b"%d:%d" % (seed, index)).digest()

    return sorted(heapq.nsmallest(count, range(total), rank))
