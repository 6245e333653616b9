"""Measuring the time that primlib spends in Python."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time

import primlib as pl
from primlib.bench.check.reference import load
from primlib.bench.run.verify import make_inputs

CALLS = 100
_TIME_IMPORT = "import numpy, time; start = time.perf_counter(); import primlib; print(time.perf_counter() - start)"


def execute_cost(engine: pl.Engine, rounds: int) -> float:
    """Return the seconds that `execute` takes, for a small convolution with a bias that has run before."""
    op = pl.ConvForward(pl.MemoryDesc((1, 8, 4, 4)), pl.MemoryDesc((8, 8, 1, 1)), pl.MemoryDesc((8,)))
    pd = pl.PrimitiveDesc(engine, op)
    primitive = pl.Primitive(pd)
    stream = pl.Stream(engine)
    memories = load(pd, make_inputs(pd))
    times = []
    for _ in range(10 * rounds):
        start = time.perf_counter()
        for _ in range(CALLS):
            primitive.execute(stream, **memories)
        times.append((time.perf_counter() - start) / CALLS)
        stream.wait()
    return min(times)


def import_cost(rounds: int) -> float:
    """Return the seconds that `import primlib` takes in a new process, after NumPy and with its bytecode cached."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", _TIME_IMPORT]
        return min(float(subprocess.check_output(command, env=environment)) for _ in range(rounds + 1))
