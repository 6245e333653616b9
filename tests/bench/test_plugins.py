import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import primlib as pl
from primlib import plugin
from primlib.bench.run import dump
from primlib.cl.driver import standalone
from tests.processes import python

EXAMPLE = Path(__file__).parents[2] / "examples/lrn_plugin.py"
PROBLEM = "--engine=opencl-cpu --lrn --dir=FWD_I mb2ic7iw3alpha2"
STORE = '${io.finish(plan["epilogue"]'
CHOICE = """
    import warnings
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        print(pl.PrimitiveDesc(pl.Engine("opencl-cpu"), pl.LrnForward(pl.MemoryDesc((1, 8)))).impl_name)
    print(*(warning.message for warning in caught))
"""


@pytest.fixture
def variant(tmp_path):
    """The example, with a statement ahead of its store."""

    def write(statement):
        assert STORE in EXAMPLE.read_text()
        (tmp_path / "my plug-in.py").write_text(EXAMPLE.read_text().replace(STORE, f"{statement} {STORE}"))
        return f"--plugin='{tmp_path}/my plug-in.py'"

    return write


def replay(folder):
    """Without primlib or ml_dtypes."""
    code = "import runpy, sys; sys.modules.update(primlib=None, ml_dtypes=None, mako=None)"
    code += "; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, "replay.py"], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_example_is_short_and_right(primlib):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    status, out, _ = primlib(f"bench --plugin={EXAMPLE} -v1 {PROBLEM} --dt=f16 --tag=aBx8b ic5ih2ls3alpha2 ic2beta1")
    assert status == 0 and out.count("example:lrn:sliding on") == 2 and "tests:3 passed:3" in out


def test_dispatch_and_tune_take_a_module(primlib, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "tuning"))
    _, out, _ = primlib(f"dispatch --plugin=lrn_plugin {PROBLEM} ic2beta1 --source")
    assert re.search(
        r"(?s)example:lrn:sliding +chosen.*void plugin_lrn_sliding.*declined +beta is 1.0; needs 0.75", out
    )
    assert "TUNED (example:lrn:sliding" in primlib(f"tune --plugin={EXAMPLE} --budget=0 {PROBLEM}")[1]


def test_one_wrong_element_fails_here_and_in_the_dump(primlib, variant, tmp_path):
    wrong = variant("if (pixel == 4 && c == 6) dst[40] = 9; else")
    status, out, _ = primlib(f"bench {wrong} --dump={tmp_path}/dump {PROBLEM}")
    assert status == 1 and "(errors:1 total:42)" in out and "dst[1, 6, 1] is 9; expected" in out
    [again] = re.findall("to reproduce: .*primlib (bench .*)", out)
    assert "my plug-in.py" in again and primlib(again)[0] == 1
    status, out = replay(tmp_path / "dump/case0")
    assert status == 1 and "dst: 1 of 42 elements are wrong\ndst[1, 6, 1] is 9; expected" in out


def test_a_failed_build_leaves_its_log_in_the_dump(primlib, variant, tmp_path):
    assert primlib(f"bench {variant('unheard_of;')} --dump={tmp_path} {PROBLEM}")[0] == 1
    assert "unheard_of" in (tmp_path / "case0/build.log").read_text()
    assert json.loads((tmp_path / "case0/result.json").read_text())["status"] == "FAILED"


def test_a_dump_survives_a_crash(variant, tmp_path):
    crashing = variant("__builtin_trap(); *(volatile global int *)8 = 0;").replace("'", "")
    command = [sys.executable, "-m", "primlib", "bench", crashing, f"--dump={tmp_path}", *PROBLEM.split()]
    assert subprocess.run(command, capture_output=True, cwd=tmp_path).returncode < 0
    names = {path.name for path in (tmp_path / "case0").iterdir() if path.suffix != ".cl"}
    assert names == {
        *("command.txt", "versions.json", "device.json", "dispatch.txt", "launches.json", "build.log"),
        *("input_src.npy", "expected_dst.npz", "replay.py"),
    }
    assert replay(tmp_path / "case0")[0] < 0


@pytest.mark.parametrize(
    "problem",
    [
        "--ip --dir=BWD_WB --dt=bf16 mb4ic16oc8",  # two plans on renamed arguments
        "--conv --dir=FWD_I --alg=wino --attr-post-ops=sum mb1ic16ih8oc16kh3ph1",  # packed weights; dst is read
        "--reorder --ddt=s4 --dtag=aBx8b 2x5x3",
        "--eltwise --inplace=true --dt=s8 --alg=linear --alpha=0.5 40",
    ],
)
def test_a_dump_replays_without_primlib(primlib, tmp_path, problem):
    (tmp_path / "case0").mkdir()
    assert primlib(f"bench --engine=opencl-cpu --dump={tmp_path} {problem}")[0] == 0
    status, out = replay(tmp_path / "case0-2")
    assert (status, out.splitlines()[-1]) == (0, "PASSED") and not list((tmp_path / "case0").iterdir())
    _, out, _ = primlib(f"dispatch --device-profile={tmp_path}/case0-2/device.json --source {problem}")
    assert all(source.read_text() in out for source in (tmp_path / "case0-2").glob("*.cl"))


def test_a_dump_tells_neighbouring_64_bit_integers_apart(tmp_path):
    right = np.array([2**60, -(2**60)])
    dump._save_expected(tmp_path / "dst.npz", right, np.zeros(2), pl.MemoryDesc((2,), "s64"))
    with np.load(tmp_path / "dst.npz") as expected:
        assert standalone.check("dst", right.view(np.uint8), expected) == []
        assert "2 of 2 elements are wrong" in standalone.check("dst", (right + 1).view(np.uint8), expected)[0]


def test_an_installed_package_registers_by_entry_point(tmp_path):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[primlib.plugins]\na = not_there\nb = my_kernels\n")
    (tmp_path / "my_kernels.py").write_text(EXAMPLE.read_text())
    chosen, warning = python(CHOICE, PYTHONPATH=tmp_path).splitlines()
    assert chosen == "example:lrn:sliding" and warning.startswith("the plug-in not_there did not load")


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "there is no such file"), ("\n1 / 0", "bad.py:2: ZeroDivisionError"), ("def", "SyntaxError")],
)
def test_a_plugin_that_does_not_load_is_a_usage_error(primlib, tmp_path, text, message):
    if text:
        (tmp_path / "bad.py").write_text(text)
    status, _, err = primlib(f"bench --plugin={tmp_path}/bad.py {PROBLEM}")
    assert (status, err.count("\n")) == (2, 1) and message in err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plugin.register("lrn"), "must be an op's class"),
        (lambda: plugin.register(pl.LrnForward)(print), "it must be Implementation"),
        (lambda: plugin.register(pl.LrnForward)(plugin.implementation("cl:lrn:ref")(print)), "must differ"),
        (lambda: plugin.register(pl.LrnForward)(plugin.implementation("a,b")(print)), "must be letters"),
        (lambda: plugin.template("a b", ""), "an identifier of C"),
    ],
)
def test_a_bad_registration_is_refused(call, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        call()


def test_the_plugin_in_the_docs_is_right(primlib, tmp_path):
    code, *_ = re.findall("(?s)```python\n(.*?)```", (EXAMPLE.parents[1] / "docs/plugins.md").read_text())
    (tmp_path / "square.py").write_text(code)
    options = "--alg=square --dt=f16 --tag=aBx8b --inplace=true --attr-post-ops=add:f32:2"
    status, out, _ = primlib(f"bench --plugin={tmp_path}/square.py --engine=opencl -v1 --eltwise {options} 2x5x3")
    assert status == 0 and "my:square on" in out
