"""Two ranks against one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[2]
OPEN_MPI = {f"OMPI_{name}": "1" for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM")}
OPEN_MPI["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
OPEN_MPI["OMPI_MCA_mpi_yield_when_idle"] = "1"  # a rank that waits leaves its core to the other tests
SMALL_BUCKETS = """
import sys, numpy as np
from primlib import nn
from primlib.interop import mpi
model = nn.Sequential(nn.Linear(9), nn.ReLU(), nn.Linear(3))
network = nn.Network(model, (5,), mpi.engine(), seed=mpi.MPI.COMM_WORLD.rank)
trainer, rng = mpi.Trainer(network, nn.CrossEntropy(), nn.SGD(0.1), bucket_bytes=100), np.random.default_rng(0)
trainer.epoch(rng.normal(size=(9, 5)), rng.integers(3, size=9), 4)  # the last batch leaves a rank without samples
trainer.save(sys.argv[1])
"""


def assert_ranks_agree(folder, *command):
    for ranks in 1, 2:
        line = ["mpiexec", "-n", str(ranks), sys.executable, *command, folder / f"{ranks}.safetensors"]
        done = subprocess.run(line, cwd=ROOT, env=os.environ | OPEN_MPI, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
    one, two = (load_file(folder / f"{ranks}.safetensors") for ranks in (1, 2))
    assert one.keys() == two.keys()
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=2e-6, err_msg=name)
    return done.stdout


def test_two_ranks_match_one_with_the_doubled_batch(tmp_path):
    assert_ranks_agree(tmp_path, "-c", SMALL_BUCKETS)


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_ENGINE", "cpu")
    assert "rank 1 is on" in assert_ranks_agree(tmp_path, "examples/data_parallel.py", "--checkpoint")
