"""Wall time of a primitive, over bursts of queued executions."""

from __future__ import annotations

import time
from dataclasses import dataclass

from primlib.bench.guard import sharing
from primlib.bench.reference import load
from primlib.bench.verify import make_inputs
from primlib.primitive import Primitive
from primlib.stream import Stream

BURST_MS = 10.0  # long enough to hide the wait at its end
MIN_BURSTS = 5


@dataclass(frozen=True)
class Timing:
    """Milliseconds for one execution: in the fastest burst, over all of them, and in the slowest."""

    min_ms: float
    avg_ms: float
    max_ms: float
    runs: int


def measure(primitive: Primitive, budget_ms: float, runs: int = 0, inplace: bool = False) -> Timing:
    """Time for `budget_ms`, or exactly `runs` executions. Compiles, reorders and two warm-up runs come first."""
    stream, memories = Stream(primitive.pd.engine), load(primitive.pd, make_inputs(primitive.pd))
    memories |= {output: memories[name] for output, name in sharing(primitive.pd, inplace).items()}

    def burst(length: int) -> float:
        start = time.perf_counter()
        for _ in range(length):
            primitive.execute(stream, **memories)
        stream.wait()
        return (time.perf_counter() - start) * 1e3 / length

    burst(1)
    target_ms = BURST_MS if runs else min(BURST_MS, budget_ms / MIN_BURSTS)
    times, done, spent = [burst(1)], 0, 0.0
    while done < runs if runs else spent < budget_ms or len(times) <= MIN_BURSTS:
        length = max(1, int(target_ms / times[-1]))
        length = min(length, runs - done) if runs else length
        times.append(burst(length))
        done, spent = done + length, spent + length * times[-1]
    return Timing(min(times[1:]), spent / done, max(times[1:]), done)
