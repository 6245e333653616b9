"""Seeded damage to everything that the commands read: a result or a clear error, never another exception."""

import contextlib
import functools
import itertools
import json
import random
import re
import shlex
import warnings
from pathlib import Path

import pytest

import primlib as pl
from primlib.bench.drivers import COMMAND_LINE_DRIVERS
from primlib.bench.parse.case import options_of
from primlib.bench.parse.grammar import expand
from primlib.bench.parse.replay import replay
from primlib.bench.report.baseline import Baseline
from primlib.bench.report.saved_results import to_row
from primlib.bench.report.summary import result_lines
from primlib.bench.run import memory_check
from primlib.bench.run.result import CaseResult
from primlib.bench.run.runner import run_cases
from primlib.bench.run.timing import BurstTiming
from primlib.bench.text import UsageError, printable
from primlib.cl.profiles import PROFILES
from primlib.planning import tuning
from tests.bench.test_benchdnn_files import FILES, OWN_FILES

SAVED = Path(__file__).with_name("saved")
NUMBERS = f"0 0 1 1 2 3 5 7 64 -1 0.5 1e30 1e-50 1e999 inf nan 65536 {2**31} {2**32} {2**59} {'9' * 30}".split()
JUNK = [*"x::,+_-.=*#\\\"'%[(n \n\t\0\x1b\xe9\xb2\u2013\udcff\U0001f600", "--", "ih", "kh3", "ph2", "dh1", "g2", "oh4"]
TYPES = "f32 f16 bf16 s8 u8 s32 f64 s4 u4 f8_e4m3 f8_e5m2 undef u8:s8:f32 f32:s8:f16 s8:u8 bf16:f32"
TAGS = "any abx axb aBx8b ba nhwc ABx4b4a undef abx:axb"
VALUES = {  # by a part of an option's name
    "dt": TYPES,
    "tag": TAGS,
    "dir": "FWD_I FWD_B FWD_D BWD_D BWD_W BWD_WB BWD_DW",
    "alg": "auto wino avg_p avg_np WITHIN linear LOGSOFTMAX mul mean norm_lp_sum select ge div clip pow exp_dst swish",
    "flags": "G CH GCH A R M",
    "post-ops": "sum:0.5:2 relu:0.5+linear:2:1 add:f32:2:axb mul:s8:per_tensor prelu:2 select:f32.1.abx:3 dw:k3",
    "attr-scales": "src:common:2 wei:per_oc dst:0:0.5:f16 wei:3:f16:2x1 src1:0:3 msrc1:common:2+src:2",
    "zero-points": "src:common:2 wei:0:1:s8 dst:common:3 src:per_dim_1 wei:3:u4:2x1",
    "md": "dst:2x3:f16:5x1 src:2x3:s8:0x1 post_op_0:1x1:f32:ab workspace:2x3:u8:ba",
    "runtime-dims": "src:1 dst:3+src:2",
    "strides": "0x0x0:: 9x3x1::99x9x1",
    "semiring": "min_plus max_plus",
    "causal": "true bottom_right",
    "window": "1:2",
    "inplace": "true",
    "skip-invalid": "false",
    "fpmath": "bf16:true tf32",
}
SETTINGS = ["--mode=R", "--mode=B", "--mode=I", r"--match=\(.x\)*[[:digit:]]\{1,2\}", "--impl=all", "--skip-impl=c*"]


def mutated(rng, text):
    """With one number replaced, or one piece added, dropped or doubled."""
    numbers, start = list(re.finditer(r"(?<![fsue0-9])[0-9]+", text)), rng.randint(0, len(text))
    if numbers and rng.random() < 0.7:
        number = rng.choice(numbers)
        return text[: number.start()] + rng.choice(NUMBERS) + text[number.end() :]
    end = start + rng.randint(1, 4)
    return text[:start] + rng.choice([rng.choice(JUNK) + text[start:end], "", text[start:end] * 2]) + text[end:]


@functools.cache
def values_of(option):
    """Those that it takes."""
    taken = [option.default]
    for text in next((text.split() for part, text in VALUES.items() if part in option.name), NUMBERS):
        with contextlib.suppress(pl.InvalidArgument):
            option.parse(text)
            taken.append(text)
    return taken


def command_line(rng, driver):
    words = [rng.choice(SETTINGS)] * (rng.random() < 0.1)
    for option in (*driver.options, *rng.sample(options_of(driver)[len(driver.options) :], 4)):
        words += [f"--{option.name}={rng.choice(values_of(option))}"] * (rng.random() < 0.3)
    words.append(re.sub("[0-9]{2,}", lambda number: str(2 + int(number[0]) % 3 * 2), driver.example))
    if "kh" in driver.example:
        words[-1] += "".join(f"{key}h{rng.choice(NUMBERS)}" for key in rng.sample("iokspd", rng.randint(0, 2)))
    for _ in range(rng.randint(0, 2)):
        place = rng.choice([-1, rng.randrange(len(words))])
        words[place] = mutated(rng, words[place])
    return [f"--{driver.name}", *words]


@contextlib.contextmanager
def refusals():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            yield
        except UsageError as error:
            assert 10 < len(str(error)) < 1500


def statuses(arguments):
    """The reference agrees with itself, and each case's reproducer and canonical spelling give that case."""
    found = []
    with refusals():
        for result in run_cases(itertools.islice(expand(arguments), 4), pl.Engine("cpu")):
            row = json.loads(json.dumps(to_row(result), allow_nan=False))
            assert result.status != "FAILED", (arguments, row)
            assert all(
                printable(line).replace("\t", "").encode().decode().isprintable() for line in result_lines(result)
            )
            for spelling in row["repro"], row["problem"]:
                [again] = expand(shlex.split(spelling))
                assert not result.impl or (again.op, again.attr) == (result.case.op, result.case.attr), arguments
            found.append(result.status)
    return found or ["refused"]


@pytest.fixture(autouse=True)
def a_small_host(monkeypatch):
    monkeypatch.setattr(memory_check, "host_bytes", lambda: 2**22)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("driver", COMMAND_LINE_DRIVERS)
def test_command_lines(driver):
    rng = random.Random(driver)
    seen = {status for _ in range(40) for status in statuses(command_line(rng, COMMAND_LINE_DRIVERS[driver]))}
    assert seen >= {"PASSED", "refused"}


def damaged(rng, text, folder):
    for _ in range(rng.randint(1, 3)):
        text = mutated(rng, text)
    (folder / "damaged").write_bytes(text.encode(errors="surrogateescape"))
    return folder / "damaged"


def check_batch_file(rng, driver, source, folder):
    """Its folder is searched for the files that it includes."""
    text = re.sub("--batch=", lambda flag: f"{flag[0]}{source.parent}/", source.read_text()[:5000])
    with refusals():
        cases = itertools.islice(expand([f"--{driver}", f"--batch={damaged(rng, text, folder)}"]), 300)
        assert all(case.repro.startswith(f"--{driver} ") for case in cases)


def test_batch_files(tmp_path):
    """The shipped lists, our own files, and benchdnn's files where they are present."""
    rng, shipped = random.Random(0), Path(memory_check.__file__).parents[1] / "shapes"
    sources = [("conv", shipped / "resnet50"), ("matmul", shipped / "bert")] * 20
    sources += [(path.name, path) for path in OWN_FILES] * 10
    for driver, source in sources + [(path.parent.name, path) for path in sorted(FILES.glob("*/test_*_smoke"))]:
        check_batch_file(rng, driver, source, tmp_path)


def with_another_value(rng, content):
    """One value of a tree of JSON is replaced."""
    if isinstance(content, dict) and content and rng.random() < 0.9:
        key = rng.choice(list(content))
        return content | {key: with_another_value(rng, content[key])}
    return rng.choice([None, True, 0, -1, 10**400, 1e-320, float("nan"), "", "'", "\x1b\udcff", [], [[]], {}])


def damaged_json(rng, text, folder):
    if rng.random() < 0.3:
        return damaged(rng, text, folder)
    (folder / "damaged").write_text(json.dumps(with_another_value(rng, json.loads(text))))
    return folder / "damaged"


def test_saved_rows(tmp_path, count=300):
    [case], rng, compared = expand(["--matmul", "--dt=f16", "8x16:16x32"]), random.Random(0), 0
    result = CaseResult(case, "PASSED", engine=pl.Engine("cpu"), timing=BurstTiming(9, 9, 9, 1, 9, 0), dispatched=True)
    texts = [(SAVED / "rows-v1.jsonl").read_text().splitlines()[0], json.dumps(to_row(result))]
    for _ in range(count):
        with refusals():
            lines = Baseline(damaged_json(rng, rng.choice(texts), tmp_path)).compare([result], 1.05).lines
            compared += "compared:1" in lines[-1]
    assert count / 4 < compared < count


def test_logs(tmp_path, count=100):
    rng, read = random.Random(0), 0
    line = "primlib:profile: cl:x, plan a, 1 ms, bench --eltwise '--attr-post-ops=linear:2:3' 2x3\n"
    for _ in range(count):
        with refusals():
            read += len(replay(damaged(rng, line, tmp_path), []))
    assert count / 4 < read < count


@pytest.mark.filterwarnings("ignore:.*damaged (is ignored|was moved)")
def test_tuning_files(tmp_path, monkeypatch, count=60):
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "damaged"))
    monkeypatch.setattr("os.fsync", lambda file: None)
    rng, problem = random.Random(0), (PROFILES["h100"], next(expand(["--eltwise", "4"])).op, pl.Attr())
    for _ in range(count):
        damaged_json(rng, (SAVED / "tuning-v1.json").read_text(), tmp_path)
        tuning._cached.cache_clear()
        assert tuning.lookup(*problem) is None
        tuning.store(*problem, {"impl": "some", "plan": "other"})
        assert tuning.lookup(*problem) == ("some", "other")


FLAGS = {
    "bench": "--sample=2 --seed=1 --shard=0/2 --json=out --baseline=in --max-slowdown=2 --dump=out --replay=in -v1",
    "dispatch": "--source --json --device-profile=in --plugin=./in --start=1 --sample=1",
    "tune": "--budget=1 --shard=1/2 --perf-template=%name%,%-Gflops%",
    "devices": "--json",
}


def test_flags(primlib, capsys, tmp_path, monkeypatch, count=60):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").write_text("{")
    rng = random.Random(0)
    for _ in range(count):
        command = rng.choice(list(FLAGS))
        flag = mutated(rng, rng.choice(FLAGS[command].split()))
        try:
            status, _, err = primlib(shlex.join([command, flag, "--engine=cpu", "--eltwise", "2"]))
        except SystemExit as exit:
            status, err = exit.code, capsys.readouterr().err
        assert status == 0 or (status == 2 and err.splitlines()[-1].startswith("primlib")), flag
        assert "invalid parse" not in err and "\x1b" not in err
