import json

import pytest

from tools.conformance.main import main
from tools.conformance.runs import TIMED_COLD, file_runs

PASSED = {"version": 2, "problem": "--sum 4", "status": "PASSED", "impl": "cl:sum:ref", "total": 4, "driver": "1.0"}
MISSING = {"status": "UNIMPLEMENTED", "reason": "a|b of (2, 3) is not implemented"}


def save(path, changed=(), count=100, step=1):
    rows = [PASSED | {"index": step * index} for index in range(count)]
    for row, change in zip(rows, changed):
        row |= change
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def folder(tmp_path):
    for run in file_runs(tmp_path):
        save(run.rows_path, **({"count": 300, "step": 7} if run.kind == "ci" else {}))
    for driver in TIMED_COLD:
        (tmp_path / f"{driver}_smoke.cold").write_text('{"version": 1, "seconds": 59}')
    return tmp_path


def page(folder, *more):
    status = main([f"--rows={folder}", f"--out={folder}/page.md", *more])
    return status, (folder / "page.md").read_text()


def test_the_share_counts_every_valid_problem(folder):
    winograd = MISSING | {"problem": "--conv --alg=wino ic1"}
    skipped = {"status": "SKIPPED", "reason": "Invalid case: so it is"}
    save(folder / "conv_smoke.jsonl", [MISSING, winograd, *[skipped] * 10, {"status": "MISTRUSTED"}], count=210)
    status, text = page(folder)
    row = (
        r"| conv | smoke | 210 | 197 | 1 | 10 | 0 | 2 | 1.0% | 59 s | usual | a\|b of ... is not implemented (1); Wino"
    )
    assert status == 0 and row in text and "Every check passes" in text
    total = 110 + sum(300 if run.kind == "ci" else 100 for run in file_runs(folder))
    assert f"| all |  | {total} | {total - 13} | 1 | 10 | 0 | 2 | 0.0% |" in text
    assert "in the smoke file of conv, with 2 of 200 valid problems (1.0%)" in text


def test_an_unoptimised_run_is_marked_and_needs_no_time(folder):
    (folder / "pool_smoke.cold").unlink()
    (folder / "pool_smoke.unoptimised").touch()
    status, text = page(folder)
    assert status == 0 and "| pool | smoke | 100 | 100 | 0 | 0 | 0 | 0 | 0.0% |  | unoptimised |" in text


@pytest.mark.parametrize(
    ("name", "rows", "fault"),
    [
        ("sum_smoke", {"changed": [MISSING] * 3}, "3.0% are unimplemented; the limit is 1%"),
        ("sum_ci", {"changed": [{"status": "INVALID_ARGUMENTS"}] * 18, "count": 300}, "6.0% are unimplemented"),
        ("lstm_ci", {"changed": [MISSING] * 4, "count": 300}, "1.3% are unimplemented"),
        ("sum_smoke", {"changed": [{"status": "FAILED"}]}, "1 problems failed"),
        ("sum_smoke", {"changed": [{"status": "SKIPPED", "reason": "Not enough RAM"}]}, "1 valid problems were skip"),
        ("sum_smoke", {"changed": [{"impl": "cpu:sum:ref"}]}, "it was not verified on OpenCL"),
        ("sum_smoke", {"step": 2}, "it has 100 problems, and needs 199"),
        ("sum_ci", {"count": 299, "step": 2}, "it has 299 problems, and needs 300"),
    ],
)
def test_a_missed_limit_fails_and_shows_on_the_page(folder, name, rows, fault):
    save(folder / f"{name}.jsonl", **rows)
    status, text = page(folder)
    assert status == 1 and f"- {name}: {fault}" in text


def test_missing_runs_and_slow_ones_fail(folder):
    (folder / "lrn_ci.jsonl").unlink()
    (folder / "pool_smoke.cold").unlink()
    (folder / "conv_smoke.cold").write_text('{"version": 1, "seconds": 601}')
    status, text = page(folder)
    assert status == 1 and all(part in text for part in ("lrn_ci: it has not", "pool_smoke: it was not timed", "601 s"))


def test_only_what_is_missing_is_run(tmp_path):
    (tmp_path / "lrn").mkdir()
    (tmp_path / "lrn/test_lrn_smoke").write_text("--dir=FWD_I ic3ih3")
    (tmp_path / "lrn/test_lrn_ci").write_text("ic3ih3 ic4ih3")
    save(tmp_path / "lrn_ci.jsonl", count=1)
    _, text = page(tmp_path, f"--inputs={tmp_path}", "lrn")
    assert "| lrn | smoke | 1 | 1 | 0 | 0 | 0 | 0 | 0.0% | " in text and "lrn_smoke:" not in text
    assert "lrn_ci: it has 1 problems, and needs 2" in text
