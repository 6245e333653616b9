"""--baseline: this run's times against saved ones."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from primlib.bench.case import Case
from primlib.bench.parse.grammar import expand
from primlib.bench.parse.tokens import saved_words
from primlib.bench.report.saved_results import Row, read_rows
from primlib.bench.report.summary import record
from primlib.bench.run.result import Result
from primlib.bench.text import UsageError
from primlib.errors import Error


@dataclass(frozen=True)
class Comparison:
    lines: list[str]
    regressions: int


class Baseline:
    """Rows join by the problem that they describe, however it was spelled or named."""

    def __init__(self, path: Path) -> None:
        self._rows: dict[Hashable, list[Row]] = {}
        for row in read_rows(path):
            if "min_ms" in row:
                self._rows.setdefault(_saved_identity(row["problem"]), []).append(row)
        if not self._rows:
            raise UsageError(f"{path} has no timed row; a baseline comes from `primlib bench --mode=P --json=FILE`")

    def compare(self, results: Sequence[Result], max_slowdown: float) -> Comparison:
        pairs = [(record(result), self._partners(result)) for result in results]
        matched = [(new, min(olds, key=lambda old: old["min_ms"])) for new, olds in pairs if olds]
        for message in dict.fromkeys(message for new, old in matched for message in _differences(new, old)):
            warnings.warn(message, stacklevel=1)
        if not matched:
            warnings.warn("no problem of this run is in the baseline, so nothing was compared", stacklevel=1)
        lines = []
        for new, old in matched:
            ratio, noise = new["min_ms"] / old["min_ms"], max(_noise(new), _noise(old))
            if ratio > max_slowdown * (1 + noise):
                times = f"{old['min_ms']:.4f} ms ({old.get('impl')}) to {new['min_ms']:.4f} ms ({new['impl']})"
                lines.append(f"REGRESSION {ratio:.2f}x, noise {noise:.0%}, {times}: {new['problem']}")
        regressions, seen = len(lines), {_identity(result.case) for result in results}
        lines += [f"unmatched, not in the baseline: {new['repro']}" for new, olds in pairs if not olds]
        lines += [f"unmatched, only in the baseline: {r[0]['problem']}" for k, r in self._rows.items() if k not in seen]
        counts = f"compared:{len(matched)} regressions:{regressions} unmatched:{len(lines) - regressions}"
        return Comparison([*lines, f"baseline: {counts}"], regressions)

    def _partners(self, result: Result) -> list[Row]:
        """Under --impl=all, the rows of the same implementation. Otherwise those that dispatch did not pass over."""
        rows = self._rows.get(_identity(result.case), [])
        same = [row for row in rows if row.get("impl") == result.impl]
        chosen = [row for row in rows if row.get("dispatched", True)]
        if result.dispatched is False:
            return same
        return (same or chosen) if result.case.settings.impl else chosen


def _identity(case: Case) -> Hashable:
    return case.op, case.attr, case.inplace, frozenset(case.op.runtime.items())


def _saved_identity(problem: str) -> Hashable:
    """A problem that this version cannot read matches nothing."""
    try:
        [case] = expand(saved_words(problem))
        return _identity(case)
    except (Error, ValueError):
        return problem


def _noise(row: Row) -> float:
    """Version 1 has no spread, and the mean's distance from the best stands in."""
    return row.get("spread", max(0, row.get("avg_ms", 0) / row["min_ms"] - 1))


def _differences(new: Row, old: Row) -> Iterator[str]:
    for name in ("device", "engine", "driver"):
        if old.get(name, new[name]) != new[name]:
            yield f"the baseline's {name} is {old[name]!r}, and this run's is {new[name]!r}"
