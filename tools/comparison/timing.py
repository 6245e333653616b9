"""Interleaved timing, and the ceiling to read it against."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import numpy as np

import primlib as pl
from primlib.cl.codegen.printer import vector
from primlib.cl.driver.backend import OpenCLBackend
from primlib.cl.driver.opencl import cl
from tools.comparison.sides import Side

PAUSE = 0.06  # seconds; long enough for the thread pool of the side before to stop spinning
TURN = 0.04  # seconds that a side runs in each round
BURST = 0.004  # seconds of runs between two readings of the clock
PEAK_STEPS = 500_000


def best_times(sides: Sequence[Side], rounds: int) -> list[float]:
    """Each side's seconds for one run, in its fastest burst. The sides take turns."""
    best = [math.inf] * len(sides)
    for _ in range(rounds):
        for i, side in enumerate(sides):
            time.sleep(PAUSE)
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
    """FLOP/s of independent fused multiply-adds on registers, on every compute unit."""
    backend = engine.backend
    assert isinstance(backend, OpenCLBackend)
    device, context = backend.device, backend.context
    real, chains = vector("float", device.lanes), [f"x{i}" for i in range(device.vector_registers * 3 // 4)]
    source = f"""
        kernel void peak(global {real} *data) {{
          data += get_global_id(0) * {len(chains)};
          const {real} a = data[0], b = data[1];
          {real} {", ".join(f"{x} = data[{i}]" for i, x in enumerate(chains))};
          for (int step = 0; step < {PEAK_STEPS}; ++step) {{ {" ".join(f"{x} = fma(a, b, {x});" for x in chains)} }}
          data[2] = {" + ".join(chains)};
        }}"""
    values = np.full(device.compute_units * len(chains) * device.lanes, 1e-3, np.float32)
    data = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    queue, kernel = cl.CommandQueue(context, backend.handle), cl.Kernel(cl.Program(context, source).build(), "peak")
    side = Side("peak", lambda: kernel(queue, (device.compute_units,), (1,), data), queue.finish)
    return 2 * values.size * PEAK_STEPS / best_times([side], rounds + 1)[0]
