import csv
import json
import re
import sys

import pytest

from primlib.bench.drivers import COMMAND_LINE_DRIVERS
from primlib.cl.driver import compiler
from primlib.cl.driver import opencl as driver
from tests.processes import python

CONV = "mb8ic64ih56oc64kh3ph1"


def test_summary_exit_status_and_json(primlib, tmp_path):
    problems = "--alg=round --dt=f32,f16 40 --reset --dt=f4_e3m0 40 --dt=s8 --alg=exp 40 --mode=L 40"
    status, out, err = primlib(f"bench --engine=cpu --eltwise {problems} --json={tmp_path}/out")
    assert (status, err) == (1, "")
    assert out.endswith(
        "tests:5 passed:1 skipped:1 mistrusted:0 unimplemented:1 invalid_arguments:1 failed:2 listed:1\n"
    )
    assert out.splitlines()[2] == (
        "2:UNIMPLEMENTED (the type f4_e3m0 is not implemented) (0 ms) __REPRO: --eltwise --engine=cpu --dt=f4_e3m0 40"
    )
    records = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [each["status"] for each in records] == ["PASSED", "SKIPPED", "UNIMPLEMENTED", "INVALID_ARGUMENTS", "LISTED"]
    assert (records[0]["version"], records[0]["impl"]) == (2, "cpu:eltwise:ref")
    assert records[0]["problem"] == "--eltwise --alg=round 40"
    assert records[0]["repro"] == "--eltwise --engine=cpu --alg=round 40"


def test_start_keeps_the_indices(primlib):
    status, out, _ = primlib("bench --mode=L --start=19 --conv --batch=resnet50")
    assert status == 0 and out.startswith("19:LISTED") and "tests:1 " in out


def test_verify_and_time(primlib, tmp_path):
    line = f"bench --engine=opencl --mode=CP --fix-times-per-prb=3 --json={tmp_path}/out --matmul 8x16:16x32_nx*2"
    status, out, _ = primlib(line)
    saved = json.loads((tmp_path / "out").read_text())
    assert (status, saved["total"], saved["runs"], saved["flops"], saved["bytes"]) == (0, 256, 3, 8192, 3584)
    assert saved["gflops"] == pytest.approx(8192 / saved["min_ms"] / 1e6)
    assert f"min_ms:{saved['min_ms']:.4f}" in out and f"min_ms:{2 * saved['min_ms']:.4f}" in out
    assert out.splitlines()[-1].startswith("tests:1 passed:1 ")


def test_timing_the_reference_warns_and_a_template_keeps_names_whole(primlib):
    _, out, err = primlib("bench --engine=cpu --mode=S --matmul --perf-template=p,%name%,%Kops% 10x10:10x10_na,%impl%")
    assert "warning: this times the NumPy reference" in err
    assert next(csv.reader(out.splitlines()[1:])) == ["p", "a,%impl%", "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"2x2\n\n--dt=f33 2x2", "{path}:3: --dt=f33: the type is 'f33'"),
        (b"# fine\n2y2", "{path}:2: 2y2: a problem of this driver has the form"),
        (b"2x2\n--batch=./own", "{path}:2: --batch=./own: {path} includes itself"),
        (b"--batch=other", "other:1: --batch=own: {path} includes itself"),
        (b"--batch=.", "{path}:1: --batch=.: there is no such file"),
        (b"--conv\n--axis=1", "{path}:2: --axis=1: --conv has no such option"),
        (b"2x2\x1b[2J", "{path}:1: '2x2\\x1b[2J'"),
        ("2x2".encode("utf-16"), "cannot read {path} as UTF-8 text"),
    ],
)
def test_a_bad_batch_file_gets_one_message_before_anything_runs(primlib, tmp_path, text, message):
    (tmp_path / "own").write_bytes(text)
    (tmp_path / "other").write_text("--batch=own")
    status, out, err = primlib(f"bench --eltwise --batch={tmp_path}/own")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message.format(path=tmp_path / "own") in err


def test_shapes_that_disagree_name_their_line(primlib, tmp_path):
    (tmp_path / "shapes").write_text("\n2x3:4x5")
    status, out, _ = primlib(f"bench --engine=cpu --matmul --batch={tmp_path}/shapes")
    assert status == 1 and f"({tmp_path}/shapes:2: weights (4, 5) has 4 rows; it needs 3" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench --conv", "there is no problem"),
        ("bench --engine=gpu:99 --eltwise 2", "there is no gpu device 99"),
        ("bench --engine=cpu --json=. --eltwise 2", "'.'"),
        ("dispatch --engine=cpu --matmul 2x3:4x5", "has 4 rows"),
        ("dispatch --device-profile=h1 --eltwise 2", "it must be one of h100"),
        ("dispatch --device-profile=h100 --engine=cpu --eltwise 2", "not both"),
        ("devices --all", "takes no arguments"),
    ],
)
def test_usage_errors(primlib, line, message):
    status, _, err = primlib(line)
    assert (status, err.count("\n")) == (2, 1) and message in err


def chosen(out):
    return [line.split()[0] for line in out.splitlines() if line.split()[1:2] == ["chosen"]]


@pytest.mark.parametrize("target", ["--engine=opencl-cpu", "--device-profile=h100", "--device-profile=mi210"])
def test_dispatch_explains_and_prints_source_without_compiling(primlib, monkeypatch, target):
    monkeypatch.delattr(compiler.Compiler, "program")
    status, out, _ = primlib(f"dispatch {target} --conv {CONV} --source")
    assert status == 0 and "declined" in out and "kernel" in out and "fma(" in out
    assert chosen(out) not in ([], ["cl:conv:ref"])
    assert chosen(primlib(f"dispatch {target} --conv --impl=cl:conv:ref {CONV}")[1]) == ["cl:conv:ref"]
    assert chosen(primlib(f"dispatch {target} --conv --skip-impl={chosen(out)[0]} {CONV}")[1]) not in ([], chosen(out))


def test_the_problem_stands_above_each_source_but_is_no_part_of_it(primlib):
    line = "dispatch --device-profile=h100 --source --conv --alg=wino --attr-post-ops=relu mb3ic16ih9oc24kh3ph1"
    out = primlib(line)[1]
    header = r"^// Problem: ConvForward src=3x16x9x9:f32:[a-d]{4} .*\n// Attributes: --attr-post-ops=relu\S*\n"
    _, *sources = re.split(header, out, flags=re.MULTILINE)
    kernels = [len(re.findall(r"\bkernel\b", re.sub("//.*", "", source))) for source in sources]
    assert len(sources) > 1 and set(kernels) == {1}
    assert "".join(sources) == json.loads(primlib(f"{line} --json")[1])["source"] + "\n"


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("--impl=direct_cpu", "needs cpu"),
        ("--impl=none", "matches none of cl:conv:"),
        ("--dt=f4_e3m0", "not implemented"),
    ],
)
def test_dispatch_fails_when_nothing_takes_the_problem(primlib, option, reason):
    status, out, _ = primlib(f"dispatch --device-profile=h100 --conv {option} {CONV}")
    assert (status, chosen(out)) == (1, []) and reason in out


@pytest.mark.parametrize("name", COMMAND_LINE_DRIVERS)
def test_the_example_in_the_help_is_a_valid_problem(primlib, name):
    assert primlib(f"bench --engine=cpu --mode=I --{name} {COMMAND_LINE_DRIVERS[name].example}")[0] == 0


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("", 2, "verify, time and compare"),
        ("bench --help", 0, "--matmul 4x128x64:1x64x32\n      --dt=f32"),
        ("bench --sample=x", 2, "argument --sample: 'x' must be a whole number"),
    ],
)
def test_help(primlib, capsys, line, status, text):
    with pytest.raises(SystemExit) as exit:
        primlib(line)
    assert exit.value.code == status and text in "".join(capsys.readouterr())


def test_a_subcommand_imports_no_other():
    code = """
        from primlib.cli import main
        main(["devices"])
        print(*sorted(name for name in sys.modules if name.startswith(("primlib.cli.", "primlib.bench."))))
    """
    assert python(code).splitlines()[-1] == "primlib.bench.text primlib.cli.devices"


def test_devices(primlib, monkeypatch):
    status, out, _ = primlib("devices")
    assert status == 0 and driver.find_devices()[0].name.strip() in out and "opencl:0" in out
    monkeypatch.setattr(driver, "find_devices", lambda: ())
    assert driver.INSTALL_HINT in primlib("devices")[1]


def test_progress_shows_on_a_terminal(primlib, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    status, out, err = primlib("bench --engine=cpu --eltwise 2 3")
    assert status == 0 and "2/2" in err and "\x1b" not in out
