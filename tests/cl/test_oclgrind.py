"""Every implementation in a simulator that reports races, accesses out of bounds and uninitialised reads."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from primlib.cl import registry


def simulate(family, *lines, strict=()):
    """Run tests/cl/simulated.py under Oclgrind, whose reports are then in `stderr`."""
    command = ["oclgrind", "--data-races", "--uninitialized", "--local-mem-size", "262144", *strict]
    command += ["--build-options", "-cl-opt-disable"]  # it cannot follow the `freeze` that LLVM's optimiser inserts
    command += [sys.executable, "-m", "tests.cl.simulated", family, *lines]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PRIMLIB")}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def family_of(implementation):
    """The kernel family to run an implementation with. One that both families share counts as a GPU's."""
    if implementation.is_generic:
        return "generic"
    return "cpu" if implementation.name.endswith("_cpu") else "gpu"


@pytest.mark.parametrize("family", ["gpu", "cpu", "generic"])
@pytest.mark.long
def test_every_implementation_is_clean(family):
    """The problems are the drivers' small samples."""
    done = simulate(family, "samples")
    assert re.sub(r"\d+ warnings? generated.\n", "", done.stderr)[:3000] == ""
    expected = {
        f"{op.__name__} {each.name}"
        for op, own in registry.all_built_in().items()
        for each in own
        if family_of(each) == family
    }
    expected.discard("Reorder cl:reorder:winograd")  # its template runs with the convolutions
    assert expected and expected <= set(done.stdout.splitlines())


def test_the_simulator_reports_faults():
    report = simulate("gpu", "faulty", strict=["--uniform-writes"]).stderr
    assert "data race" in report and "Invalid write" in report
