"""Measurements, and the file of JSON lines that keeps them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from tools.comparison.suite import Suite

VERSION = 1


class BadResults(Exception):
    pass


@dataclass(frozen=True)
class Result:
    suite: str
    problem: str
    count: int
    flops: int
    seconds: float
    detail: str
    peer: str  # the fastest
    peer_seconds: float
    machine: str

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


@dataclass(frozen=True)
class Row:
    """A suite's results."""

    suite: Suite
    results: Sequence[Result]

    @property
    def ratio(self) -> float:
        if self.suite.summary == "sum":
            theirs = sum(result.count * result.peer_seconds for result in self.results)
            return theirs / sum(result.count * result.seconds for result in self.results)
        return geometric_mean(result.ratio for result in self.results)

    @property
    def worst(self) -> Result:
        return min(self.results, key=lambda result: result.ratio)

    @property
    def meets_goal(self) -> bool:
        return self.ratio >= (self.suite.target or 0) and self.worst.ratio >= (self.suite.floor or 0)


def rows(suites: Iterable[Suite], results: Sequence[Result]) -> list[Row]:
    """Those that have results. A later result for a problem replaces an earlier one."""
    found = (Row(suite, [*{r.problem: r for r in results if r.suite == suite.name}.values()]) for suite in suites)
    return [row for row in found if row.results]


def append(path: Path, result: Result) -> None:
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps({"version": VERSION, **dataclasses.asdict(result)}), file=file)


def read(path: Path) -> list[Result]:
    results = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            if line.strip():
                fields = json.loads(line)
                if (version := fields.pop("version")) != VERSION:
                    raise ValueError(f"version is {version}; it must be {VERSION}")
                results.append(Result(**fields))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BadResults(f"{path}:{number}: not a result: {error}") from None
    return results
