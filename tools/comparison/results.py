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
    """The results that were asked for cannot be read or written."""


@dataclass(frozen=True)
class Result:
    """The times of one problem."""

    suite: str
    problem: str
    count: int  # how often the problem occurs in its network
    flops: int
    seconds: float  # primlib's time
    detail: str  # primlib's implementation and plan
    peer: str  # the fastest peer
    peer_seconds: float
    machine: str

    @property
    def ratio(self) -> float:
        """primlib's speed over the peer's."""
        return self.peer_seconds / self.seconds


@dataclass(frozen=True)
class Row:
    """A row of the table, which holds one suite's results."""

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


def rows(suites: Iterable[Suite], results: Sequence[Result]) -> list[Row]:
    """Make a row for each suite that has results. A later result for a problem replaces an earlier one."""
    found = []
    for suite in suites:
        latest = {result.problem: result for result in results if result.suite == suite.name}
        if latest:
            found.append(Row(suite, list(latest.values())))
    return found


def append(path: Path, result: Result) -> None:
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps({"version": VERSION, **dataclasses.asdict(result)}), file=file)


def read(path: Path) -> list[Result]:
    results = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            if line.strip():
                fields = json.loads(line)
                version = fields.pop("version")
                if version != VERSION:
                    raise ValueError(f"version is {version}; it must be {VERSION}")
                results.append(Result(**fields))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BadResults(f"{path}:{number}: not a result: {error}") from None
    return results
