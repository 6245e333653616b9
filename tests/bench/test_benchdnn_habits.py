"""What people who come from oneDNN type, and the files that its converter writes for them."""

import json

import pytest

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.bench.run import runner
from tests.bench import clocks
from tools import benchdnn_inputs

PREFIX = "--reset --allow-enum-tags-only=0 --engine=cpu"
CONVERTED = f"""\
--reorder {PREFIX} --sdt=f32 --ddt=f32 --stag=ab --dtag=ba --strides=: --attr-scratchpad=user 3x5
--eltwise {PREFIX} --dir=FWD_D --alg=eltwise_abs --alpha=0 --beta=0 --dt=f32 --tag=a 64
"""


def case(line):
    [only] = expand(line.split())
    return only


def rows(primlib, tmp_path, line):
    status, out, err = primlib(f"bench --json={tmp_path}/rows {line}")
    return status, [json.loads(row) for row in (tmp_path / "rows").read_text().splitlines()], out, err


@pytest.fixture
def converted(tmp_path):
    (tmp_path / "converted").write_text(CONVERTED)
    return f"--batch={tmp_path}/converted"


@pytest.mark.parametrize("typed", ["", "--engine=opencl", "--engine=opencl --conv"])
def test_a_converted_file_tests_kernels_of_several_drivers(primlib, tmp_path, converted, typed):
    status, found, out, err = rows(primlib, tmp_path, f"{typed} {converted}")
    assert [row["impl"].split(":")[:2] for row in found] == [["cl", "reorder"], ["cl", "eltwise"]]
    assert status == 0 and "no kernel" not in out
    ignored = "--allow-enum-tags-only, --engine in a batch file" if typed else "--allow-enum-tags-only"
    assert err == f"primlib: note: these have no effect here: {ignored}\n"


def test_a_device_profile_wins_over_a_files_engine(primlib, converted):
    status, out, _ = primlib(f"dispatch --json --device-profile=h100 {converted}")
    assert status == 0 and all("H100" in json.loads(line)["engine"] for line in out.splitlines())


@pytest.mark.parametrize(
    ("line", "remark"),
    [
        ("--engine=cpu --eltwise 2 3", "in 2 of 2 cases: they check the NumPy reference against itself"),
        ("--engine=opencl --eltwise --alg=round --dt=f16 2", "every case was skipped"),
    ],
)
def test_a_run_that_tests_no_kernel_says_so(primlib, line, remark):
    status, out, _ = primlib(f"bench {line}")
    assert status == 0 and "no kernel was tested" in out and remark in out and out.splitlines()[-1].startswith("tests:")


def test_an_absent_driver_in_a_file_is_unimplemented_and_the_rest_runs(primlib, tmp_path):
    (tmp_path / "mixed").write_text("--brgemm --bs=16 8x4:4x8\n--eltwise 4")
    status, found, _, _ = rows(primlib, tmp_path, f"--engine=cpu --batch={tmp_path}/mixed")
    assert (status, [row["status"] for row in found]) == (1, ["UNIMPLEMENTED", "PASSED"])
    assert found[0]["reason"] == "the driver --brgemm is not implemented"


def test_another_driver_starts_from_its_defaults_and_finds_its_own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for driver, problem in ("eltwise", "7"), ("softmax", "2x9"):
        (tmp_path / "inputs" / driver).mkdir(parents=True)
        (tmp_path / "inputs" / driver / "test").write_text("--batch=shapes")
        (tmp_path / "inputs" / driver / "shapes").write_text(problem)
    found = expand(["--dt=f16", "--eltwise", "--batch=test", "--softmax", "--batch=test", "--eltwise", "--batch=test"])
    assert [each.repro for each in found] == ["--eltwise --dt=f16 7", "--softmax 2x9", "--eltwise 7"]


def test_meaningless_options_get_one_note(primlib):
    options = "--cpu-isa-hints=prefer_ymm --ctx-exe=4 --summary=no-failures --ctx-exe=2 --skip-impl=x64:gemm --impl=brg"
    status, out, err = primlib(f"bench --engine=opencl --eltwise {options} 64")
    listed = "--cpu-isa-hints, --ctx-exe, --summary, --impl=brg, --skip-impl=x64:gemm"
    assert (status, err) == (0, f"primlib: note: these have no effect here: {listed}\n") and "passed:1" in out


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("--conv --cfg=u8s8f32 ic1oc1iw3kw1", "--conv --dt=u8:s8:f32 ic1oc1iw3kw1"),
        ("--ip --cfg=bf16bf16f32 ic1oc1", "--ip --dt=bf16:bf16:f32 ic1oc1"),
        ("--conv ic1iw25oc2kw5pd0", "--conv ic1iw25oc2kw5"),
        ("--pool ic8_ih9kh3_dh2dw1", "--pool ic8ih9kh3dh2"),
        ("--bnorm --dir=BWD_WB --flags=CH ic2iw3", "--bnorm --dir=BWD_DW --flags=CH ic2iw3"),
        ("--reorder --sdt=s8 --attr-zero-points=src0:common:1 4", "--reorder --sdt=s8 --attr-zero-points=src:0:1 4"),
        ("--reorder --strides=8x1:1x2 2x3", "--reorder --md=src:2x3:f32:8x1 --dtag=ba 2x3"),
        ("--binary --strides=:8x1: 2x3:2x3", "--binary --md=src_1:2x3:f32:8x1 2x3:2x3"),
        ("--conv --strides=20x5x1:: ic2oc1iw3kw1", "--conv --md=src:2x2x3:f32:20x5x1 ic2oc1iw3kw1"),
        ("--bnorm --strides=:20x5x1 ic2iw3", "--bnorm --md=dst:2x2x3:f32:20x5x1 ic2iw3"),
        ("--eltwise --attr-post-ops=add:f32:3:ab:1x2 2x3", "--eltwise --attr-post-ops=add:f32:3:ba 2x3"),
        ("--sdpa --ktag=acb --dtag=any 2x3x4:2x4x5:2x5x6", "--attention 2x3x4:2x5x4:2x5x6"),
        (
            "--sdpa --mask=buffer_2d --dtag=any 2x3x4:2x4x5:2x5x6",
            "--attention --md=key:2x5x4:f32:acb 2x3x4:2x5x4:2x5x6:1x3x5",
        ),
    ],
)
def test_spellings_of_benchdnn(written, meant):
    assert (case(written).op, case(written).attr) == (case(meant).op, case(meant).attr)


def test_global_filters_replace_local_ones_and_outlast_a_reset():
    settings = case("--global-impl=ref --eltwise --reset --skip-impl=ref 4").settings
    assert (settings.impl, settings.skip_impl) == (("ref",), ())


def test_a_generic_kernel_can_be_forbidden(primlib):
    line = "bench --engine=opencl-cpu --check-ref-impl=true --eltwise {} 64"
    assert primlib(line.format(""))[0] == 0
    status, out, _ = primlib(line.format("--impl=ref"))
    assert status == 1 and "forbids the generic kernel cl:eltwise:ref" in out


def test_a_check_can_be_repeated(primlib, monkeypatch):
    checks, check = [], runner.Verifier.check
    monkeypatch.setattr(runner.Verifier, "check", lambda *given: checks.append(1) or check(*given))
    assert primlib("bench --engine=cpu --repeats-per-prb=3 --eltwise 4")[0] == 0 and len(checks) == 3


def test_the_fields_of_a_template(primlib):
    template = "%driver%,%desc%,%dt%,%bia_dt%,%dir%,%attr%,%ibytes%,%obytes%,%-freq%,%+ctime%"
    _, out, _ = primlib(f"bench --engine=cpu --mode=S --perf-template={template} --matmul --attr-post-ops=abs 2x3:3x5")
    *cells, created_ms = out.splitlines()[1].split(",")
    assert cells == ["matmul", "2x3:3x5", "f32:f32:f32", "undef", "", "--attr-post-ops=abs", "84", "40", ""]
    assert float(created_ms) > 0


@pytest.mark.parametrize("command", ["bench", "bench --impl=all --mode=C", "tune"])
def test_a_planners_mistake_fails_its_case_alone(primlib, monkeypatch, tmp_path, command):
    def plans(op, *_):
        yield clocks.plan(1 / (op.src.size - 63))

    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "tuning"))
    clocks.install(monkeypatch)
    monkeypatch.setitem(clocks.registry.all_built_in(), pl.EltwiseForward, [clocks.Implementation("mine", plans)])
    status, out, _ = primlib(f"{command} --engine=opencl-cpu --eltwise 63 64")
    assert status == 1 and "0:FAILED" in out and f"{__file__}:" in out and "ZeroDivisionError" in out
    assert "tests:2 " in out and "failed:1" in out


@pytest.mark.parametrize(("shapes", "status"), [("4", 0), ("--colour=red 4", 1)])
def test_the_check_of_benchdnns_own_inputs(tmp_path, monkeypatch, capsys, shapes, status):
    monkeypatch.chdir(tmp_path)
    for driver in "eltwise", "brgemm":
        (tmp_path / "inputs" / driver).mkdir(parents=True)
        (tmp_path / "inputs" / driver / "shapes").write_text(shapes)
    lines = [
        "./benchdnn --eltwise [knobs] ...",
        "  ./benchdnn --eltwise \\",
        "  --dt=f16,f32 8",
        "./benchdnn --brgemm l1",
    ]
    (tmp_path / "README.md").write_text("\n".join(lines))
    assert benchdnn_inputs.main([str(tmp_path)]) == status
    out = capsys.readouterr().out
    assert "command lines: 1 read, with 2 cases; 0 refused; 1 of drivers" in out
    assert f"input files: {1 - status} read, with {1 - status} cases; {status} refused; 1 of drivers" in out
