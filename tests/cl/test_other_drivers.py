"""The kernels on two more drivers: Mesa's rusticl, which poses as a GPU, and Intel's runtime for CPUs."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import require_toolchain
from tools.gpu.toolchains import DRIVERS, driver_variables


def primlib_on(driver, arguments, **variables):
    """The output of a command that must succeed, in a process that sees the driver alone."""
    require_toolchain(driver)
    engine, _ = DRIVERS[driver]
    command, *rest = arguments.split()
    environment = {name: value for name, value in os.environ.items() if name != "PRIMLIB_KERNELS"}
    done = subprocess.run(
        [sys.executable, "-m", "primlib", command, f"--engine={engine}", *rest],
        env=environment | driver_variables(driver) | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.long
def test_every_implementation_passes_on_rusticl(tmp_path):
    primlib_on("rusticl", f"devices --check --seconds=0 --report={tmp_path}/report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    [device], check = report["devices"], report["check"]
    assert device["driver"].startswith("rusticl") and not device["is_cpu"]
    assert len(check["passed"]) >= 80
    needs_other_hardware = ("_cpu", "mma_gpu", "dot_gpu")
    # The reorder into Winograd's layout runs with the convolutions.
    assert [name for name in check["declined"] if not name.endswith(needs_other_hardware)] == [
        "Reorder cl:reorder:winograd"
    ]


def test_the_kernels_avoid_two_faults_of_llvmpipe():
    """It loses count of over 80 tested loads, and it crashes on an s8 that is clamped by comparisons."""
    window = "--pool --dir=FWD_I --alg=avg_np --tag=axb --impl=vector_gpu mb1ic1ih12oh12kh11ph5"
    clamp = "--reorder --sdt=s4 --ddt=s8 --dtag=acb 2x6x5"
    assert "tests:2 passed:2" in primlib_on("rusticl", f"bench {window} --reset {clamp}")


WIDENED = """
import numpy as np, primlib as pl, primlib.graph as g
graph = g.Graph()
x = graph.input("x", [5], "s32")
graph.output("y", g.elementwise(lambda x: pl.expr.where(x < 21, x, -1), x, dtype="s64"))
print(graph.compile(pl.Engine("gpu")).run({"x": np.int32([3, -100, 0, 20, 25])})["y"].tolist())
"""


def test_rusticl_compares_a_widened_integer_with_a_constant():
    require_toolchain("rusticl")
    environment = os.environ | driver_variables("rusticl")
    printed = subprocess.check_output([sys.executable, "-c", WIDENED], env=environment, text=True)
    assert printed.strip() == "[3, -100, 0, 20, -1]"


SAMPLE = """
--matmul --dt=f32,u8:s8:u8 --attr-post-ops=gelu_erf 35x20:20x12
--conv --stag=axb g8mb1ic8ih9oc8kh7ph3
--softmax 5x1028
--lnorm --flags=CH --dt=f16 5x24
"""


@pytest.mark.parametrize("family", ["gpu", "cpu"])
def test_a_sample_passes_on_intels_runtime(family):
    """With the GPU's kernels, softmax and the norm swap values by Intel's own sub-group function."""
    sample = " --reset ".join(SAMPLE.strip().splitlines())
    assert "tests:5 passed:5" in primlib_on("intel-cpu", f"bench {sample}", PRIMLIB_KERNELS=family)
    if family == "gpu":
        source = primlib_on("intel-cpu", "dispatch --source --softmax 5x1028", PRIMLIB_KERNELS=family)
        assert "intel_sub_group_shuffle_xor" in source
