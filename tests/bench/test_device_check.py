"""primlib devices --check."""

import json
from pathlib import Path

import pytest

from primlib.bench.parse.grammar import expand
from primlib.bench.run.verify import Verdict, Verifier
from primlib.cl import registry
from primlib.cl.driver.program import KernelProgram
from primlib.cl.profiles import profile_engine
from primlib.cli import device_check
from primlib.errors import Refused

SAVED = Path(__file__).with_name("saved") / "check-v1.json"


@pytest.fixture
def check(primlib, monkeypatch, tmp_path):
    """Runs the check on few problems, and gives its status, its output and its report."""
    monkeypatch.setattr(device_check, "small_cases", lambda: expand(["--eltwise", "3x7x5"]))
    monkeypatch.setattr(device_check, "command_lines", lambda: ["--eltwise 3x7x5"])
    monkeypatch.setattr(device_check, "features", lambda device: [])
    monkeypatch.chdir(tmp_path)

    def run(flags=""):
        status, out, _ = primlib(f"devices --check {flags}")
        return status, out, json.loads(Path("primlib-check.json").read_text())["check"]

    return run


def test_the_report_lists_what_passed_and_is_a_profile(check):
    status, out, report = check()
    assert (status, report["failures"], report["running"]) == (0, [], None)
    assert report["passed"] == {"EltwiseForward cl:eltwise:vector": 2, "EltwiseForward cl:eltwise:ref": 1}
    assert "3 problems passed, on 2 implementations, and 0 failed" in out
    assert profile_engine("primlib-check.json").backend.device.name
    assert sum(check("--seconds=0")[2]["passed"].values()) == 2


def test_a_wrong_result_fails_with_the_command_that_repeats_it(check, monkeypatch):
    monkeypatch.setattr(Verifier, "check", lambda *_: Verdict(["dst[0] is 1"]))
    status, out, report = check("--seconds=0")
    assert (
        status == 1 and "primlib bench --eltwise --engine=opencl --impl=cl:eltwise:vector 3x7x5\n  dst[0] is 1" in out
    )
    assert [failure["implementation"] for failure in report["failures"]] == ["cl:eltwise:vector", "cl:eltwise:ref"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("largest_group", "status"), [(128, 0), (0, 1)])
def test_a_refusal_fails_only_if_no_smaller_plan_runs(check, monkeypatch, largest_group, status):
    real = KernelProgram.launch

    def launch(program, *arguments):
        if (group := program._call.local_size[0]) > largest_group:
            refusal = Refused("too many work-items")
            refusal.group = group if largest_group else 0
            raise refusal
        return real(program, *arguments)

    monkeypatch.setenv("PRIMLIB_KERNELS", "gpu")
    monkeypatch.setattr(KernelProgram, "launch", launch)
    assert check("--seconds=0")[0] == status


def test_the_report_of_an_interrupted_check_says_where_it_was(check, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Verifier, "check", interrupt)
    assert check()[2]["running"] == "--eltwise --engine=opencl --impl=cl:eltwise:vector 3x7x5"


def test_every_implementation_of_a_gpu_has_a_case():
    cases, declined = device_check.one_case_each(profile_engine("h100"))
    assert len(cases) + len(declined) == sum(map(len, registry.all_built_in().values()))
    # The reorder into Winograd's layout runs with the convolutions.
    assert [name for name in declined if not name.endswith("_cpu")] == ["Reorder cl:reorder:winograd"]


def test_a_saved_report_opens_as_a_profile():
    device = profile_engine(str(SAVED)).backend.device
    assert (device.driver, device.build_options) == ("rusticl 22.3.6", "-Dfma=mad")
    assert "cl_khr_byte_addressable_store" in device.extensions


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--check --engine=cpu", "needs an OpenCL device"),
        ("--seconds=3", "needs --check"),
        ("--check --json", "--json"),
    ],
)
def test_flags_that_do_not_fit(primlib, flags, message):
    status, _, err = primlib(f"devices {flags}")
    assert status == 2 and message in err
