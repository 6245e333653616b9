"""The memory-bound suites pose each side the same problem. The NumPy engine stands in for the kernels."""

import dataclasses

import pytest

import primlib as pl
from tools.comparison import bandwidth
from tools.comparison.suite import WrongResult
from tools.comparison.suites import memory_bound, reorder


@pytest.fixture(autouse=True)
def two_small_items(monkeypatch):
    for module in (bandwidth, reorder):
        monkeypatch.setattr(
            module, "source_dims", lambda item, size, engine: (2, min(item[0], 64), *(min(n, 7) for n in item[1:]))
        )


def small(suite):
    return [problem for problem in suite.problems() if problem.name.endswith("8MB")]


@pytest.mark.parametrize("suite", memory_bound.SUITES, ids=lambda suite: suite.name)
def test_every_side_agrees(suite):
    for problem in small(suite):
        contest = problem.contest(pl.Engine("cpu"))
        contest.verify(problem.name)
        doubled = dataclasses.replace(
            contest.ours, output=lambda _, ours=contest.ours: tuple(2 * x for x in ours.results())
        )
        with pytest.raises(WrongResult, match="primlib differs"):
            dataclasses.replace(contest, ours=doubled).verify(problem.name)


def test_every_reorder_agrees(cpu_family):
    contests = {problem.name: problem.contest(cpu_family) for problem in small(reorder.SUITES[0])}
    for name, contest in contests.items():
        contest.verify(name)
    assert [side.name for side in contests["blocked-to-nchw-8MB"].peers] == ["PyTorch", "oneDNN"]
