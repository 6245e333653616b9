import dataclasses
import os
from functools import partial

import pytest

from tools.comparison import cli, page, pinning, results, timing
from tools.comparison.results import Result, Row
from tools.comparison.sides import Side
from tools.comparison.suite import Suite, bench_problems
from tools.comparison.suites import all_suites, forward
from tools.comparison.suites.winograd import against_ncnn

LAYERS = ["--conv", 'ic5ih7oc18oh4kh3sh2ph1n"net:strided*3"', 'mb1ic16ih6oc16kh3ph1n"net:plain"']
TINY = {
    "conv": Suite("conv", "Tiny", "oneDNN", partial(bench_problems, LAYERS, forward.against_onednn), 1, "sum"),
    "ncnn": Suite("ncnn", "Tiny too", "ncnn", partial(bench_problems, LAYERS[::2], against_ncnn), 2),
}


@pytest.fixture(autouse=True)
def tiny_suites(monkeypatch):
    monkeypatch.setattr(cli, "all_suites", lambda: TINY)
    monkeypatch.setattr(cli, "prepare_peers", lambda threads: None)  # it changes the whole process


def result(problem, ratio, count=1):
    return Result("conv", problem, count, 0, 1 / ratio, "", "oneDNN", 1.0, "a machine")


def test_it_measures_saves_and_reports_each_problem_and_the_overheads(capsys, tmp_path):
    saved = tmp_path / "results.jsonl"
    assert cli.main(["--rounds=1", f"--save={saved}", "conv", "ncnn", "python"]) == 0
    found = [(result.suite, result.problem, result.count) for result in results.read(saved)]
    assert found == [("conv", "strided", 3), ("conv", "plain", 1), ("ncnn", "plain", 1)]
    out = capsys.readouterr().out
    assert all(text in out for text in ("cached execute", "import primlib", "| Tiny | oneDNN |", "| Tiny too | ncnn |"))


def test_a_network_is_summed_by_time_and_other_suites_by_geometric_mean():
    both = [result("a", 4.0, count=4), result("b", 0.25)]
    assert Row(TINY["conv"], both).ratio == pytest.approx(5 / (4 / 4 + 4))
    assert Row(TINY["ncnn"], both).ratio == pytest.approx(1)


def test_the_page_gets_the_latest_results_with_their_losses(tmp_path):
    saved, text = tmp_path / "results.jsonl", tmp_path / "page.md"
    for each in (result("a", 9.0), result("b", 0.5), result("a", 2.0)):
        results.append(saved, each)
    text.write_text(f"before\n{page.START}\nstale\n{page.END}\nafter\n")
    assert cli.main([f"--load={saved}", f"--page={text}"]) == 0
    lines = text.read_text().splitlines()
    assert "| Tiny | oneDNN | **0.80x** sum | 2 | 1 | 0.50x `b` |" in lines
    assert (lines[0], lines[-1]) == ("before", "after") and "stale" not in lines
    assert "Tiny (oneDNN)" in (tmp_path / "page.svg").read_text()


def test_a_page_gets_the_problems_of_the_suites_that_it_names(tmp_path):
    saved, text = tmp_path / "results.jsonl", tmp_path / "page.md"
    results.append(saved, result("a", 2.0))
    asked, unmeasured = (f"<!-- tools/compare: each problem of {name} -->\nstale\n{page.END}" for name in ("conv", "x"))
    text.write_text(f"{asked}\nbetween\n{unmeasured}")
    assert cli.main([f"--load={saved}", f"--details={text}"]) == 0
    filled, rest = text.read_text().split("\nbetween\n")
    assert "| `conv` | `a` | " in filled and " | 2.00x |" in filled and "stale" not in filled
    assert rest == unmeasured


@pytest.mark.parametrize("line", ["{", "[]", '{"version": 2}', '{"version": 1, "suite": "conv"}'])
def test_a_damaged_file_is_named_with_its_line(capsys, tmp_path, line):
    (tmp_path / "bad").write_text(f"\n{line}\n")
    with pytest.raises(SystemExit, match="1"):
        cli.main([f"--load={tmp_path / 'bad'}"])
    assert "bad:2: not a result" in capsys.readouterr().err


def test_every_real_suite_names_its_problems_apart():
    for suite in all_suites().values():
        names = [problem.name for problem in suite.problems()]
        assert names and len(set(names)) == len(names), suite.name


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_one_wrong_element_stops_it(monkeypatch, capsys, error):
    real = forward.primlib_side

    def faulty(*arguments):
        side = real(*arguments)

        def output(result):
            [values] = side.output(result)
            values.flat[-1] += error
            return values

        return dataclasses.replace(side, output=output)

    monkeypatch.setattr(forward, "primlib_side", faulty)
    with pytest.raises(SystemExit, match="1"):
        cli.main(["--check", "--match=plain", "conv"])
    assert "primlib differs from oneDNN on conv plain" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argument", "message"),
    [("lenet", "suite is 'lenet'"), ("--rounds=0", "at least 1"), ("--match=(", "not a regular expression")],
)
def test_bad_arguments(capsys, argument, message):
    with pytest.raises(SystemExit, match="2"):
        cli.main([argument])
    assert message in capsys.readouterr().err


def test_the_caller_is_pinned_only_while_a_peer_with_openmp_runs(monkeypatch):
    cores, seen = os.sched_getaffinity(0), {}
    monkeypatch.setattr(pinning, "_first_core", {min(cores)})
    sides = [
        Side(name, lambda name=name: seen.update({name: os.sched_getaffinity(0)})) for name in ("oneDNN", "primlib")
    ]
    timing.best_times(sides, rounds=1)
    assert seen == {"oneDNN": {min(cores)}, "primlib": cores}
