"""The cases that a run takes: --sample, --shard and --start."""

from __future__ import annotations

import bisect
import hashlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from primlib.bench.case import Case
from primlib.bench.parse.grammar import Script, Sweep
from primlib.bench.settings import Settings
from primlib.bench.text import UsageError

MAX_CASES = 10**7  # of a run, before any is left out


class Selection:
    """Every problem is checked and counted at once, so that a late mistake shows early. Cases are made one by one."""

    def __init__(
        self,
        scripts: Sequence[Script],
        sample: int | None = None,
        seed: int = 0,
        shard: slice = slice(None),
        plugins: tuple[str, ...] = (),
    ) -> None:
        self._scripts, self._plugins = scripts, plugins
        self._spans: list[tuple[int, int, Settings]] = []  # for each problem: its first index, and the next one's
        self.total = 0  # before any is left out
        for sweep in self._sweeps():
            first, self.total = self.total, self.total + sweep.count()
            self._spans.append((first, self.total, sweep.settings))
            if self.total > MAX_CASES:
                raise UsageError(f"the problems have more cases than the limit of {MAX_CASES}; split the run")
        self._drawn = (range(self.total) if sample is None else _draw(self.total, sample, seed))[shard]
        self.count = sum(len(self._taken(*span)) for span in self._spans)
        self.settings = list(dict.fromkeys(span[2] for span in self._spans if self._taken(*span)))  # that are in use

    def __iter__(self) -> Iterator[Case]:
        for sweep, span in zip(self._sweeps(), self._spans):
            if taken := self._taken(*span):
                for case in sweep.cases(span[0], taken if isinstance(taken, range) else set(taken)):
                    yield replace(case, plugins=self._plugins) if self._plugins else case

    def _sweeps(self) -> Iterator[Sweep]:
        return itertools.chain.from_iterable(script.sweeps() for script in self._scripts)

    def _taken(self, first: int, end: int, settings: Settings) -> Sequence[int]:
        low, high = (bisect.bisect_left(self._drawn, index) for index in (max(first, settings.start), end))
        return self._drawn[low:high]


def _draw(total: int, count: int, seed: int) -> Sequence[int]:
    """In order. A larger sample of one seed contains a smaller one."""
    if count >= total:
        return range(total)
    return sorted(heapq.nsmallest(count, range(total), lambda index: hashlib.sha256(b"%d:%d" % (seed, index)).digest()))
