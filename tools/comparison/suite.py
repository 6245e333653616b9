"""Suites, their problems, and the contest between primlib and its peers that each problem makes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import primlib as pl
from primlib.bench.parse.case import Case
from primlib.bench.parse.grammar import expand
from primlib.op import Op
from tools.comparison.sides import Side


class WrongResult(Exception):
    """A side's output differs from the oracle's."""


@dataclass(frozen=True)
class Contest:
    """primlib against the fastest of its peers. Every side must agree with `oracle`, or else with the first peer."""

    ours: Side
    peers: Sequence[Side]
    oracle: Side | None = None

    @property
    def sides(self) -> list[Side]:
        return [self.ours, *self.peers]

    def verify(self, problem: str) -> None:
        oracle = self.oracle or self.peers[0]
        expected = [np.array(array) for array in oracle.results()]
        for side in self.sides:
            if side is not oracle and not side.agrees_with(expected):
                raise WrongResult(f"{side.name} differs from {oracle.name} on {problem}")


@dataclass(frozen=True)
class UnequalContest(Contest):
    """A contest whose peer computes something else, so that only our side is checked against the oracle."""

    def verify(self, problem: str) -> None:
        Contest(self.ours, [], self.oracle).verify(problem)


@dataclass(frozen=True)
class Problem:
    name: str
    contest: Callable[[pl.Engine], Contest]  # allocates, so it is called when the problem's turn comes
    count: int = 1  # how often it occurs in its network
    flops: int = 0  # as the direct algorithm counts them


@dataclass(frozen=True)
class Suite:
    """One row of the table."""

    name: str  # on the command line
    title: str  # in the table
    peer: str
    problems: Callable[[], Iterable[Problem]]
    position: int  # the rows are sorted by this
    summary: str = "geometric mean"  # of the problems' ratios; or "sum", for the ratio of a network's total times


def bench_problems(arguments: Sequence[str], contest: Callable[[Op, pl.Engine], Contest]) -> Iterator[Problem]:
    """Yield the problems of a `primlib bench` command line."""
    for case in expand(arguments):
        yield Problem(layer_name(case), partial(contest, case.op), case.count, case.flops)


def layer_name(case: Case) -> str:
    """Return `conv1` for a case named `resnet:conv1*3`, and the problem string for one without a name."""
    return case.name.rpartition(":")[2].partition("*")[0] or case.problem.text
