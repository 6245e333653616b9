"""The option --baseline, which compares this run's times with those that --json saved from another."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from primlib.bench.parse.case import Case
from primlib.bench.parse.grammar import expand
from primlib.bench.parse.tokens import saved_words
from primlib.bench.report.saved_results import Row, read_rows, to_row
from primlib.bench.run.result import CaseResult
from primlib.bench.text import UsageError
from primlib.errors import Error


@dataclass(frozen=True)
class BaselineComparison:
    lines: list[str]  # to print
    regressions: int  # how many problems have become slower


class Baseline:
    """The timed rows of an earlier run. A row matches a case with the same problem, however it was spelled or named."""

    def __init__(self, path: Path) -> None:
        self._rows: dict[Hashable, list[Row]] = {}
        for row in read_rows(path):
            if "min_ms" in row:
                self._rows.setdefault(_saved_identity(row["problem"]), []).append(row)
        if not self._rows:
            raise UsageError(f"{path} has no timed row; a baseline comes from `primlib bench --mode=P --json=FILE`")

    def compare(self, results: Sequence[CaseResult], max_slowdown: float) -> BaselineComparison:
        """Find the results that take over `max_slowdown` times their baseline, beyond the noise of either run."""
        pairs = []
        unmatched = []
        for result in results:
            new = to_row(result)
            candidates = self._rows_for(result)
            if candidates:
                pairs.append((new, min(candidates, key=lambda row: row["min_ms"])))
            else:
                unmatched.append(f"unmatched, not in the baseline: {new['repro']}")
        in_this_run = {_identity(result.case) for result in results}
        for identity, rows in self._rows.items():
            if identity not in in_this_run:
                unmatched.append(f"unmatched, only in the baseline: {rows[0]['problem']}")

        _warn_of_differences(pairs)
        regressions = []
        for new, old in pairs:
            ratio = new["min_ms"] / old["min_ms"]
            noise = max(_noise(new), _noise(old))
            if ratio > max_slowdown * (1 + noise):
                times = f"{old['min_ms']:.4f} ms ({old.get('impl')}) to {new['min_ms']:.4f} ms ({new['impl']})"
                regressions.append(f"REGRESSION {ratio:.2f}x, noise {noise:.0%}, {times}: {new['problem']}")
        counts = f"baseline: compared:{len(pairs)} regressions:{len(regressions)} unmatched:{len(unmatched)}"
        return BaselineComparison([*regressions, *unmatched, counts], len(regressions))

    def _rows_for(self, result: CaseResult) -> list[Row]:
        """Return the rows that the result is to be held against.

        An implementation that was asked for meets its own rows. Dispatch's choice meets what dispatch chose before.
        """
        rows = self._rows.get(_identity(result.case), [])
        same_impl = [row for row in rows if row.get("impl") == result.impl]
        if result.dispatched is False or (result.case.settings.impl and same_impl):
            return same_impl
        return [row for row in rows if row.get("dispatched", True)]


def _identity(case: Case) -> Hashable:
    return case.op, case.attr, case.inplace


def _saved_identity(problem: str) -> Hashable:
    """Return the identity of a saved problem. One that this version cannot read gets one that matches nothing."""
    try:
        [case] = expand(saved_words(problem))
        return _identity(case)
    except (Error, ValueError):
        return problem


def _noise(row: Row) -> float:
    """Return a row's spread. A row of version 1 has none, so the mean's distance from the best time stands in."""
    return row.get("spread", max(0, row.get("avg_ms", 0) / row["min_ms"] - 1))


def _warn_of_differences(pairs: Sequence[tuple[Row, Row]]) -> None:
    """Warn once of each way in which the baseline's conditions differ from this run's."""
    messages = []
    for new, old in pairs:
        old = {"cold_cache": "none"} | old
        for name in ("device", "engine", "driver", "cold_cache"):
            if name in old and old[name] != new[name]:
                messages.append(f"the baseline's {name} is {old[name]!r}, and this run's is {new[name]!r}")
    if not pairs:
        messages.append("no problem of this run is in the baseline, so nothing was compared")
    for message in dict.fromkeys(messages):
        warnings.warn(message, stacklevel=1)
