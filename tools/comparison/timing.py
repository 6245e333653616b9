"""Timing the sides of a contest in turns, and measuring the processor's peak rate of arithmetic."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import numpy as np

import primlib as pl
from primlib.cl.codegen.printer import vector
from primlib.cl.driver.backend import OpenCLBackend
from primlib.cl.driver.opencl import cl
from tools.comparison import pinning
from tools.comparison.sides import Side

PAUSE = 0.06  # seconds; long enough for the thread pool of the side before to stop spinning
TURN = 0.04  # seconds that a side runs in each round
BURST = 0.004  # seconds of runs between two readings of the clock
PEAK_STEPS = 500_000


def best_times(sides: Sequence[Side], rounds: int) -> list[float]:
    """Return each side's seconds for one run, in its fastest burst. The sides take turns."""
    best = [math.inf] * len(sides)
    for _ in range(rounds):
        for i, side in enumerate(sides):
            time.sleep(PAUSE)
            with pinning.while_running(side.name):
                end = time.perf_counter() + TURN
                best[i] = min(best[i], _burst(side, 1))
                while time.perf_counter() < end:
                    best[i] = min(best[i], _burst(side, math.ceil(BURST / best[i])))
    return best


def _burst(side: Side, runs: int) -> float:
    start = time.perf_counter()
    for _ in range(runs):
        side.start()
    side.finish()
    return (time.perf_counter() - start) / runs


def fma_peak(engine: pl.Engine, rounds: int) -> float:
    """Return the FLOP/s of independent fused multiply-adds on registers, on every compute unit."""
    backend = engine.backend
    assert isinstance(backend, OpenCLBackend)
    device = backend.device
    accumulators = device.vector_registers * 3 // 4
    program = cl.Program(backend.context, _peak_source(vector("float", device.lanes), accumulators)).build()
    kernel = cl.Kernel(program, "peak")
    values = np.full(device.compute_units * accumulators * device.lanes, 1e-3, np.float32)
    data = cl.Buffer(backend.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    queue = cl.CommandQueue(backend.context, backend.handle)
    side = Side("peak", lambda: kernel(queue, (device.compute_units,), (1,), data), queue.finish)
    [seconds] = best_times([side], rounds + 1)
    return 2 * values.size * PEAK_STEPS / seconds


def _peak_source(vector_type: str, accumulators: int) -> str:
    names = [f"x{i}" for i in range(accumulators)]
    loads = ", ".join(f"{name} = data[{i}]" for i, name in enumerate(names))
    steps = " ".join(f"{name} = fma(a, b, {name});" for name in names)
    return f"""
        kernel void peak(global {vector_type} *data) {{
          data += get_global_id(0) * {accumulators};
          const {vector_type} a = data[0], b = data[1];
          {vector_type} {loads};
          for (int step = 0; step < {PEAK_STEPS}; ++step) {{ {steps} }}
          data[2] = {" + ".join(names)};
        }}"""
