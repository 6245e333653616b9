"""--impl=all, names and globs, --baseline, the rows of --json, samples and shards, and the roofline."""

import json
from pathlib import Path

import pytest

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.bench.report.roofline import roofline
from primlib.bench.run import timing
from primlib.bench.run.result import CaseResult
from primlib.cl.driver import roofs
from primlib.planning.selection import matching
from tests.bench.clocks import PROBLEM, WRONG, install, plan
from tests.cl.handwritten import copy_op

SAVED = Path(__file__).with_name("saved")


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_all_are_timed_in_turns_and_a_slow_choice_is_marked(primlib, monkeypatch, tmp_path):
    bursts = install(monkeypatch, none=[], first=[plan(3)], second=[plan(2)], broken=[plan(1, WRONG)])
    status, out, _ = primlib(f"bench --impl=all --max-ms-per-prb=0 {PROBLEM} --json={tmp_path}/rows")
    first, second, broken = rows(tmp_path / "rows")
    assert bursts[4:] == ["3ms", "2ms"] * timing.MIN_BURSTS
    assert [(row["impl"], row["dispatched"]) for row in (first, second)] == [("first", True), ("second", False)]
    assert (first["over_fastest"], first["median_ms"], first["spread"], first["plan"]) == (1.5, 3, 0, "3ms")
    assert first["problem"] == second["problem"] == "--eltwise 64" and "--impl=second" in second["repro"]
    assert first["source_hash"] == second["source_hash"] != broken["source_hash"]
    assert first["library_version"] == pl.__version__ and first["device"] in first["engine"] and first["driver"]
    assert (status, broken["status"], "min_ms" in broken) == (1, "FAILED", False)
    assert "first  1.50x the time of second  <- dispatch's choice" in out and "lost over 10% in 1" in out
    assert "N layers:\n  min_ms:3.0000" in out


@pytest.mark.parametrize(
    ("patterns", "found"),
    [
        (["cl:a"], ["cl:a"]),
        (["a_"], ["cl:a_gpu"]),
        (["*_gpu"], ["cl:a_gpu", "cl:b_gpu"]),
        (["cl:?", "b"], ["cl:a", "cl:b_gpu"]),
        (["a*"], []),
    ],
)
def test_a_pattern_is_a_name_a_part_or_a_glob(patterns, found):
    assert matching(["cl:a", "cl:a_gpu", "cl:b_gpu"], patterns) == found


def test_globs_narrow_a_comparison_and_an_unknown_name_lists_the_known(primlib, monkeypatch, tmp_path):
    install(monkeypatch, a_1=[plan(1)], a_2=[plan(2)], b_1=[plan(3)])
    _, _, err = primlib(f"bench --mode=I --impl=all,a* --skip-impl=*1,typo {PROBLEM} --json={tmp_path}/rows")
    assert [(row["impl"], row["dispatched"]) for row in rows(tmp_path / "rows")] == [("a_2", True)]
    assert "--skip-impl has 'typo', which matches no implementation; " in err
    status, out, _ = primlib(f"bench --impl=c* {PROBLEM}")
    assert status == 1 and "--impl=c* matches none of a_1, a_2, b_1" in out


def test_the_environment_skips_implementations_in_an_application(primlib, cpu_family, monkeypatch):
    install(monkeypatch, a_1=[plan(1)], a_2=[plan(2)], b_1=[plan(3)])
    monkeypatch.setenv("PRIMLIB_SKIP_IMPL", "a_*, matmul:ref")
    pd = pl.PrimitiveDesc(cpu_family, copy_op())
    assert [variant.impl_name for variant in pd.variants()] == [pd.impl_name] == ["b_1"]
    assert pl.dispatch(cpu_family, copy_op()).entries[0].reason == "PRIMLIB_SKIP_IMPL leaves it out"
    product = pl.InnerProductForward(pl.MemoryDesc((2, 3)), pl.MemoryDesc((4, 3)))
    assert "leaves it out" in next(e.reason for e in pl.dispatch(cpu_family, product).entries if "matmul:ref" in e.name)
    assert pl.PrimitiveDesc(pl.Engine("cpu"), product).impl_name.endswith("matmul:ref")
    monkeypatch.setenv("PRIMLIB_SKIP_IMPL", "typo")
    with pytest.warns(UserWarning, match="PRIMLIB_SKIP_IMPL has 'typo', which matches no implementation"):
        assert pl.PrimitiveDesc(cpu_family, copy_op()).impl_name == "a_1"


@pytest.mark.parametrize(
    "options",
    [
        "--attr-post-ops=relu+linear:0.5 --dt=f16 --mb=3 ic1oc1iw1kw1",
        "--dt=f16:f16:f16 --dir=FWD_B --attr-post-ops=ELTWISE_RELU:0:0+linear:.50:0 --engine=cpu kw1mb3ic1oc1iw1",
    ],
)
def test_a_problem_has_one_canonical_spelling(options):
    [case] = expand(["--conv", *options.split()])
    assert case.canonical == "--conv --dt=f16 --attr-post-ops=relu+linear:0.5 mb3ic1iw1oc1ow1kw1pw0"


@pytest.mark.parametrize(
    ("ms", "spread", "more", "regressions"),
    [(2.09, 0, "", 0), (2.11, 0, "", 1), (2.3, 0.1, "", 0), (2.32, 0.1, "", 1), (2.9, 0, "--max-slowdown=1.5", 0)],
)
def test_a_regression_counts_beyond_the_noise(primlib, monkeypatch, tmp_path, ms, spread, more, regressions):
    install(monkeypatch, only=[plan(2)])
    primlib(f"bench --mode=F {PROBLEM}_nold --json={tmp_path}/old")
    [old] = rows(tmp_path / "old")
    (tmp_path / "old").write_text("\ufeff\r\n" + json.dumps(old | {"spread": spread}) + "\r\n\r\n")
    install(monkeypatch, renamed=[plan(ms)])
    status, out, err = primlib(f"bench --baseline={tmp_path}/old --json={tmp_path}/old {more} {PROBLEM}_nnew")
    assert (status, out.count("REGRESSION"), err) == (regressions, regressions, "")
    assert f"baseline: compared:1 regressions:{regressions} unmatched:0" in out


def test_a_baseline_of_all_compares_like_with_like(primlib, monkeypatch, tmp_path):
    install(monkeypatch, first=[plan(3)], second=[plan(1)])
    primlib(f"bench --mode=F --impl=all {PROBLEM} --json={tmp_path}/old")
    assert primlib(f"bench --baseline={tmp_path}/old {PROBLEM}")[0] == 0
    install(monkeypatch, first=[plan(3)], second=[plan(2)])
    status, out, _ = primlib(f"bench --baseline={tmp_path}/old --impl=all {PROBLEM}")
    assert status == 1 and "1.0000 ms (second) to 2.0000 ms (second)" in out and "compared:2 regressions:1" in out


@pytest.mark.parametrize(("ms", "status"), [(2.3, 0), (2.4, 1)])
@pytest.mark.parametrize("version", [1, 2])
def test_saved_rows_are_a_baseline(primlib, monkeypatch, version, ms, status):
    monkeypatch.setattr(timing.Stopwatch, "_burst", lambda *_: ms)
    rows = SAVED / f"rows-v{version}.jsonl"
    got, out, err = primlib(f"bench --baseline={rows} --engine=cpu --matmul --dt=f16 8x16:16x32 1x1:1x1")
    assert got == status and "unmatched, not in the baseline: --matmul --engine=cpu --dt=f16 1x1:1x1" in out
    assert "the baseline's engine is 'another CPU" in err


def test_another_driver_and_problems_that_are_gone_are_named(primlib, monkeypatch, tmp_path):
    install(monkeypatch, only=[plan(2)])
    primlib(f"bench --mode=F {PROBLEM} --json={tmp_path}/old")
    [old] = rows(tmp_path / "old")
    saved = [old | {"driver": "last year's"}, old | {"problem": "--eltwise 65"}, old | {"problem": "--rnn l1"}]
    (tmp_path / "old").write_text("\n".join(map(json.dumps, saved)))
    status, out, err = primlib(f"bench --baseline={tmp_path}/old {PROBLEM}")
    assert status == 0 and "the baseline's driver is \"last year's\"" in err
    assert "only in the baseline: --eltwise 65\nunmatched, only in the baseline: --rnn l1\n" in out


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("\n{", "", "old:2: this is not a line of JSON"),
        ("[]", "", "old:1: this is not a row"),
        ('{"version": 3}', "", "version is 3"),
        ('{"version": 1, "problem": "", "status": "", "min_ms": NaN}', "", "min_ms is nan"),
        ('{"version": 1, "problem": "", "status": ""}', "", "has no timed row"),
        ("", "--mode=C", "no case is timed"),
        ("", "--max-slowdown=0.05", "it must be at least 1"),
        ("", "--plot=roof.bad", "the suffix of --plot is 'bad'"),
        ("", "--plot=no/such/roof.png", "there is no folder no/such"),
        ("", "--shard=2/2", "it must be I/N"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(primlib, tmp_path, text, more, message):
    (tmp_path / "old").write_text(text)
    status, out, err = primlib(f"bench --baseline={tmp_path}/old {more} {PROBLEM}")
    assert (status, out) == (2, "") and message in err


def test_a_sample_is_the_same_everywhere_and_shards_partition_it(primlib):
    def indices(options):
        lines = primlib(f"bench --mode=L {options} --conv --batch=resnet50")[1].splitlines()[:-1]
        return [int(line.partition(":")[0]) for line in lines]

    five = indices("--sample=5")
    assert indices("--sample=2") == [15, 18] and {15, 18} < set(five) and five != indices("--sample=5 --seed=1")
    assert [indices(f"--sample=5 --shard={i}/2") for i in (0, 1)] == [five[::2], five[1::2]]
    assert indices("--sample=99") == list(range(20))


def test_the_roofline_places_each_case_and_keeps_its_name_as_text(tmp_path):
    cases = [*expand(["--matmul", r"8x8:8x8_n$\broken{$"]), *expand(["--eltwise", "1000"])]
    results = [CaseResult(case, impl="some", timing=timing.BurstTiming(0.001, 1, 1, 1, 1, 0)) for case in cases]
    figure = roofline(results, "$device$", peak_gflops=100, bandwidth_gbs=10)
    [axes] = figure.axes
    assert axes.collections[0].get_offsets().ravel().tolist() == pytest.approx([1024 / 768, 1.024, 1 / 8, 1])
    assert axes.lines[0].get_xydata().tolist() == [[1 / 32, 10 / 32], [10, 100], [40, 100]]
    figure.savefig(tmp_path / "roof.png")  # which would raise if a name were read as a formula


def test_plot_measures_the_roofs(primlib, monkeypatch, tmp_path):
    install(monkeypatch, only=[plan(2)])
    monkeypatch.setattr(roofs, "COPY_BYTES", (4096, 4096))
    monkeypatch.setattr(roofs, "LONG_ENOUGH_S", 1e-9)
    assert primlib(f"bench --plot={tmp_path}/roof.svg {PROBLEM}")[0] == 0
    assert "GFLOP/s in f32" in (tmp_path / "roof.svg").read_text()
