import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import primlib as pl
from primlib.bench.run import tuner
from primlib.cl.plan import Plan
from primlib.cl.profiles import profile_engine
from primlib.runtime import settings
from tests.bench.clocks import PROBLEM, WRONG, install, plan
from tests.cl.handwritten import DESC, copy_op, launch
from tests.processes import finish, python, start

SAVED = Path(__file__).with_name("saved") / "tuning-v1.json"
STORE = """
    from primlib.planning import tuning
    from primlib.cl.profiles import PROFILES
    def store(size):
        op = pl.EltwiseForward(pl.MemoryDesc((size,)), algorithm="relu")
        tuning.store(PROFILES["a770"], op, pl.Attr(), {"impl": "some", "plan": str(size)})
"""


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "new/tuning.json"))
    return tmp_path / "new/tuning.json"


def choice(engine, **options):
    pd = pl.PrimitiveDesc(engine, copy_op(), **options)
    return pd.impl_name, str(pd.plan)


def test_dispatch_uses_the_winner_and_says_so(primlib, monkeypatch, cpu_family, gpu_family):
    install(monkeypatch, first=[plan(5), plan(4)], second=[plan(6), plan(7), plan(2), plan(8)])
    assert choice(cpu_family) == ("first", "5ms (heuristic)")
    status, out, _ = primlib(f"tune --budget=999 {PROBLEM}")
    assert status == 0 and "0:TUNED (second, plan 2ms (tuned), 2.50x the heuristic's speed; timed 6 of 6 plans)" in out
    assert choice(cpu_family) == choice(cpu_family, impl="second") == ("second", "2ms (tuned)")
    assert "second  chosen    plan 2ms (tuned)" in primlib(f"dispatch {PROBLEM}")[1]
    others = choice(cpu_family, impl="first"), choice(gpu_family), choice(cpu_family, attr=pl.Attr(fpmath="any"))
    assert set(others) == {("first", "5ms (heuristic)")}
    monkeypatch.setattr(cpu_family.backend, "device", replace(cpu_family.backend.device, driver="next year's"))
    assert choice(cpu_family) == ("first", "5ms (heuristic)")


def test_a_wrong_winner_is_reported_and_not_stored(primlib, monkeypatch, cpu_family):
    refused = Plan({"src": DESC, "dst": DESC}, (launch("", group=1 << 20),), "refused")
    install(monkeypatch, only=[plan(5), plan(1, WRONG), plan(3), refused])
    status, out, _ = primlib(f"tune --budget=999 {PROBLEM}")
    assert status == 1 and "only, plan 1ms: dst[5] is 7" in out and "timed 3 of 4" in out
    assert choice(cpu_family) == ("only", "3ms (tuned)")


def test_a_small_gain_keeps_the_heuristics_plan(primlib, monkeypatch, cpu_family):
    install(monkeypatch, only=[plan(5), plan(4.95)])
    primlib(f"tune --budget=999 {PROBLEM}")
    assert choice(cpu_family) == ("only", "5ms (tuned)")


@pytest.mark.parametrize(("budget", "timed"), [(0, ["9ms"]), (4, ["9ms", "6ms", "8ms"])])
def test_the_budget_ends_the_search_after_each_implementations_best(primlib, monkeypatch, budget, timed):
    bursts = install(monkeypatch, first=[plan(9), plan(8), plan(7)], second=[plan(6), plan(5)])
    monkeypatch.setattr(tuner, "time", SimpleNamespace(perf_counter=lambda: len(set(bursts))))  # a second for each
    assert primlib(f"tune --budget={budget} {PROBLEM}")[0] == 0
    assert list(dict.fromkeys(bursts)) == timed


@pytest.mark.parametrize("later", [{"only": [plan(5), plan(3)]}, {"renamed": [plan(5), plan(2)]}])
def test_an_entry_whose_plan_is_gone_is_ignored(primlib, monkeypatch, cpu_family, later):
    install(monkeypatch, only=[plan(5), plan(2)])
    primlib(f"tune --budget=999 {PROBLEM}")
    install(monkeypatch, **later)
    assert choice(cpu_family) == (*later, "5ms (heuristic)")


def saved_choice():
    src, weights = pl.MemoryDesc((512, 512)), pl.MemoryDesc((512, 512), "f32", "any")
    return pl.PrimitiveDesc(profile_engine("h100"), pl.Matmul(src, weights), pl.Attr([pl.PostEltwise("relu")]))


def test_a_file_of_version_1_still_steers_dispatch(file):
    file.parent.mkdir()
    file.write_bytes(b"\xef\xbb\xbf" + SAVED.read_bytes().replace(b"\n", b"\r\n"))
    assert (saved_choice().impl_name, saved_choice().plan.origin) == ("cl:matmul:ref", "tuned")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "\udcff" + text,
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace("primlib tuning", "notes"),
        lambda text: "[" * 10**5,
        lambda text: '{"format": "primlib tuning", "version": 1, "devices": []}',
    ],
)
def test_a_damaged_or_foreign_file_costs_only_speed_and_is_kept(primlib, monkeypatch, cpu_family, file, damage):
    file.parent.mkdir()
    file.write_bytes(content := damage(SAVED.read_text()).encode(errors="surrogateescape"))
    with pytest.warns(RuntimeWarning, match="tuning.json is ignored: it is not"):
        assert saved_choice().plan.origin == "heuristic"
    install(monkeypatch, only=[plan(5)])
    status, _, err = primlib(f"tune {PROBLEM}")
    assert (status, choice(cpu_family)) == (0, ("only", "5ms (tuned)")) and "was moved to" in err
    assert [path.read_bytes() for path in file.parent.glob("*.unreadable")] == [content]


@pytest.mark.parametrize("entry", [None, [], {"impl": 1, "plan": ""}, {"impl": "cl:matmul:ref"}])
def test_a_damaged_entry_costs_only_speed(file, entry):
    content = json.loads(SAVED.read_text())
    content["devices"] = {device: dict.fromkeys(entries, entry) for device, entries in content["devices"].items()}
    file.parent.mkdir()
    file.write_text(json.dumps(content))
    assert saved_choice().plan.origin == "heuristic"


def test_concurrent_writers_lose_nothing(file):
    code = STORE + "    for size in range(int(os.environ['FIRST']), 90, 3): store(size + 1)"
    for process in [start(code, FIRST=first, PRIMLIB_TUNING_FILE=file) for first in range(3)]:
        finish(process)
    [entries] = json.loads(file.read_text())["devices"].values()
    assert sorted(int(entry["plan"]) for entry in entries.values()) == list(range(1, 91))


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file_and_no_lock(file):
    file.parent.mkdir()
    file.write_bytes(SAVED.read_bytes())
    dying = "os.fsync = lambda file: (os.ftruncate(file, 1), os.kill(os.getpid(), 9))"
    process = start(f"{STORE}    {dying}; store(1)", PRIMLIB_TUNING_FILE=file)
    process.communicate()
    assert process.returncode == -9 and file.read_bytes() == SAVED.read_bytes()
    python(f"{STORE}    store(1)", PRIMLIB_TUNING_FILE=file)
    assert len(json.loads(file.read_text())["devices"]) == 2


def test_the_file_lies_in_the_cache_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("PRIMLIB_TUNING_FILE")
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path))
    assert settings.tuning_file() == tmp_path / "tuning-v1.json"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (PROBLEM, "must be a regular file"),
        ("--engine=cpu --eltwise 4", "needs an OpenCL"),
        ("--budget=-1", "at least 0"),
    ],
)
def test_usage_errors(primlib, monkeypatch, tmp_path, line, message):
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path))
    status, out, err = primlib(f"tune {line}")
    assert (status, out) == (2, "") and message in err


def test_a_real_product_is_tuned(primlib, cpu_family):
    assert primlib("tune --engine=opencl-cpu --budget=0 --matmul 8x16:16x32")[0] == 0
    op = pl.Matmul(*(pl.MemoryDesc(dims, "f32", "any") for dims in [(8, 16), (16, 32)]))
    assert pl.Primitive(pl.PrimitiveDesc(cpu_family, op)).plan.origin == "tuned"
