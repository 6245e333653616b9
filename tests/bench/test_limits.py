"""Input past a limit is refused before it costs time or memory, and input within the limits is taken lazily."""

import pytest

import primlib as pl
from primlib.bench import text
from primlib.bench.parse import grammar, tokens
from primlib.bench.parse.grammar import Script, expand
from primlib.bench.parse.selection import CaseSelection
from primlib.bench.run import memory_check, runner
from primlib.bench.run.runner import run_cases
from primlib.cl.profiles import PROFILES, profile_engine
from primlib.planning import tuning

THOUSAND = ",".join(map(str, range(1000)))


def chain(folder, length, line, last):
    for number in range(length):
        (folder / str(number)).write_text(line.format(number + 1))
    (folder / str(length)).write_text(last)
    return f"bench --mode=L --eltwise --batch={folder}/0"


@pytest.mark.parametrize(
    ("length", "line", "last", "message"),
    [
        (63, "--batch={}", "2", "listed:1\n"),
        (64, "--batch={}", "2", "nest deeper than the limit of 64"),
        (3, "--batch={0} --batch=./{0}", "2", "listed:8\n"),
        (60, "--batch={0} --batch=./{0}", "2", "more than the limit of 2000000"),
        (60, "--batch={0} --batch=./{0}", "", "listed:0\n"),
        (0, "", "2x\\\n" * 40000, "longer than the limit of 65536 characters"),
        (0, "", f"--alpha={THOUSAND} --beta={THOUSAND} {'2 ' * 11}", "more cases than the limit of 10000000"),
        (0, "", f"--match={'[' * 5000}", "the limit is 4096"),
        (0, "", r"--match=^\([0-9]*x\)*3$ 12x2x3 2x4", "listed:1\n"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_batch_files(primlib, tmp_path, length, line, last, message):
    status, out, err = primlib(chain(tmp_path, length, line, last))
    assert (status, message in out + err) == (0 if "listed" in message else 2, True) and len(err) < 500


@pytest.mark.parametrize("option", ["--eltwise --batch", "--replay", "--engine=cpu --eltwise 2 --baseline"])
def test_an_endless_file_is_refused(primlib, monkeypatch, option):
    monkeypatch.setattr(tokens, "MAX_FILE", 99)
    monkeypatch.setattr(text, "MAX_LINE", 99)
    status, _, err = primlib(f"bench {option}=/dev/zero")
    assert status == 2 and "longer than the limit of 99 characters" in err


def test_only_the_cases_that_are_taken_are_made(monkeypatch):
    made, case = [], grammar.Case
    monkeypatch.setattr(grammar, "Case", lambda *fields: made.append(1) or case(*fields))
    script = Script(["--eltwise", f"--alpha={THOUSAND}", f"--beta={THOUSAND}", "--start=9000002", *"123456789", "77"])
    cases = CaseSelection([script], shard=slice(1, None, 2))
    assert (cases.total, cases.count, made) == (10**7, 499999, [])
    first = next(iter(cases))
    assert (first.index, first.repro, made) == (9000003, "--eltwise --beta=3 77", [1])


def test_counts_follow_match_and_refining_options():
    words = ["--matmul", "--bia-dt=undef,f32", "--bia_mask=1,2", "1x1:1x1", "--match=^2", "2x1:1x1", "1x1:1x1"]
    cases = CaseSelection([Script(words)])
    assert cases.count == 4 and list(enumerate(c.repro for c in expand(words))) == [(c.index, c.repro) for c in cases]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--eltwise 2147483648", "Not enough RAM: it needs about 128.0 GiB, and the host has 100.0 GiB"),
        ("--eltwise 0x2147483648", "Not enough RAM"),
        ("--matmul --strides=4294967296x1:: 2x2:2x2", "Not enough RAM"),
        ("--eltwise 1073741824", "src needs 4294975488 bytes, and Intel Arc A770 allows a buffer 4294967296"),
        ("--reorder --sdt=s8 --dtag=aB64b 16777216x1", "Too large for the device: dst needs"),
    ],
)
def test_a_case_that_does_not_fit_is_skipped_before_it_is_built(monkeypatch, line, reason):
    monkeypatch.setattr(memory_check, "host_bytes", lambda: 100 * 2**30)
    monkeypatch.delattr(runner, "Primitive")
    [result] = run_cases(expand(line.split()), profile_engine("a770"))
    assert result.status == "SKIPPED" and reason in result.reason


def test_a_containers_memory_limit_counts(monkeypatch, tmp_path):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "some").write_text("1048576\n")
    monkeypatch.setattr(memory_check, "_CONTAINER_LIMITS", [tmp_path / name for name in ("none", "absent", "some")])
    assert memory_check.host_bytes.__wrapped__() == 2**20


def test_the_tuning_file_stays_readable_and_keeps_its_mode(monkeypatch, tmp_path):
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(file := tmp_path / "tuning"))
    monkeypatch.setattr(tuning, "MAX_BYTES", 999)
    problem = PROFILES["h100"], next(expand(["--eltwise", "4"])).op, pl.Attr()
    file.touch(0o600)
    tuning.store(*problem, {"impl": "a", "plan": "b"})
    with pytest.raises(pl.InvalidArgument, match="would outgrow its limit of 999 bytes"):
        tuning.store(*problem, {"impl": "a", "plan": "c" * 999})
    assert (tuning.lookup(*problem), file.stat().st_mode & 0o777) == (("a", "b"), 0o600)
