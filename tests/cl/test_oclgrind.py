"""Every implementation in a simulator that reports races, accesses out of bounds and uninitialised reads."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from primlib.cl.implementations import IMPLEMENTATIONS

# Small shapes with tails.
PROBLEMS = [
    "--matmul --bia-dt=f32 --attr-post-ops=sum+relu 35x20:20x12 --stag=acb --wtag=acb 2x5x37:1x37x7",
    "--matmul 3x600:600x4 --dt=bf16 --stag=ba --wtag=ba 8x37:37x5",
    "--matmul --skip-impl=tiled_gpu --dt=bf16 9x40:40x16 --dt=f32 --stag=ba --wtag=ba --attr-fpmath=tf32 8x20:20x12",
    "--conv --dir=FWD_B,BWD_D,BWD_WB --stag=axb mb1ic4ih5oc12kh3sh2ph1 --stag=abx --wtag=abx g2mb2ic6iw7oc4kw2sw3",
    "--conv --dir=FWD_B,BWD_D,BWD_WB --dt=f16 mb1ic8ih3oc8kh2ph1",
    "--conv --skip-impl=tiled_gpu --dir=FWD_B,BWD_D,BWD_WB --stag=abx,axb g4mb2ic4ih8oc4kh3ph1 g5mb1ic5ih7oc5kh3sh2ph1",
    "--pool --dir=FWD_D,BWD_D --tag=abx,axb --alg=max,avg_np mb2ic4ih8kh3sh2ph1 mb1ic5ih5kh5",
    "--lrn --dir=FWD_D,BWD_D --tag=abx,axb mb1ic8ih4 mb2ic7ih3 --alg=WITHIN mb1ic4ih4ls3",
    "--eltwise --dir=FWD_D,BWD_D --dt=f32,f16 --alg=relu 3x7x5 --tag=aBx8b 2x3x5",
    "--reorder --ddt=f32,bf16 --dtag=abx,axb,aBx8b 2x35x37 1x36x40",
    "--reorder --sdt=f32,s4 --ddt=u4 --dtag=ba --attr-scales=src:per_dim_1 3x6",
    "--attention --causal=false,bottom_right 1x2x7x4:1x1x5x4:1x1x5x3:1x1x7x5",
    "--prelu --dir=BWD_DW 2x5x3:1x5x1",
]
# The tests of these families run the simulator on problems of their own.
ELSEWHERE = (
    "winograd|runtime|reduction|softmax|norm|map|binary|sum|concat|shuffle|pad|gather|resampling|random|prelu:ref"
)


def simulate(family, *lines, strict=()):
    command = ["oclgrind", "--data-races", "--uninitialized", "--local-mem-size", "262144", *strict]
    command += ["--build-options", "-cl-opt-disable"]  # it cannot follow the `freeze` that LLVM's optimiser inserts
    command += [sys.executable, "-m", "tests.cl.simulated", family, *lines]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PRIMLIB")}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


@pytest.mark.parametrize("family", ["gpu", "cpu", "generic"])
def test_every_implementation_is_clean(family):
    done = simulate(family, *PROBLEMS)
    assert re.sub(r"\d+ warnings? generated.\n", "", done.stderr)[:3000] == ""
    suffix = ":ref" if family == "generic" else f"_{family}"
    expected = {
        f"{op.__name__} {each.name}"
        for op, own in IMPLEMENTATIONS.items()
        for each in own
        if each.name.endswith(suffix) and not re.search(ELSEWHERE, each.name)
    }
    assert expected and expected <= set(done.stdout.splitlines())


def test_the_simulator_reports_faults():
    report = simulate("gpu", strict=["--uniform-writes"]).stderr
    assert "data race" in report and "Invalid write" in report
