"""Wall time of primitives, over bursts of queued executions."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from primlib.bench.data import Arrays
from primlib.bench.run.guard import sharing
from primlib.bench.run.reference import load
from primlib.bench.run.verify import make_inputs
from primlib.planning.primitive import Primitive
from primlib.runtime.stream import Stream

BURST_MS = 10.0  # long enough to hide the wait at its end
MIN_BURSTS = 5


@dataclass(frozen=True)
class Timing:
    """Milliseconds for one execution: in the fastest burst, over all of them, in the slowest and in the middle one."""

    min_ms: float
    avg_ms: float
    max_ms: float
    runs: int
    median_ms: float
    spread: float  # the range of the middle half of the bursts, over their median


class Stopwatch:
    """A primitive with its data, after its compile and two warm-up runs."""

    def __init__(self, primitive: Primitive, inplace: bool = False, inputs: Arrays | None = None) -> None:
        pd = primitive.pd
        self._primitive, self._stream = primitive, Stream(pd.engine)
        self._memories = load(pd, make_inputs(pd) if inputs is None else inputs)
        self._memories |= {output: self._memories[name] for output, name in sharing(pd, inplace).items()}
        self._times: list[float] = []
        self._runs, self._spent_ms = 0, 0.0
        self._burst(1)
        self._last_ms = self._burst(1)

    def lap(self, budget_ms: float, runs: int) -> bool:
        """Time one more burst, unless the budget is spent or the runs are done."""
        if runs:
            length = min(self._runs_within(BURST_MS), runs - self._runs)
        else:
            is_done = self._spent_ms >= budget_ms and len(self._times) >= MIN_BURSTS
            length = 0 if is_done else self._runs_within(min(BURST_MS, budget_ms / MIN_BURSTS))
        if not length:
            return False
        self._last_ms = self._burst(length)
        self._times.append(self._last_ms)
        self._runs, self._spent_ms = self._runs + length, self._spent_ms + length * self._last_ms
        return True

    @property
    def timing(self) -> Timing:
        times = self._times
        low, median, high = statistics.quantiles(times, method="inclusive") if len(times) > 1 else times * 3
        return Timing(min(times), self._spent_ms / self._runs, max(times), self._runs, median, (high - low) / median)

    def kernel_ms(self) -> list[float]:
        """Each kernel's least time on the device, over a few more executions."""
        stream, rounds = Stream(self._primitive.pd.engine, profile=True), []
        for _ in range(MIN_BURSTS):
            self._primitive.execute(stream, **self._memories)
            rounds.append([kernel.ms for kernel in stream.timings()])
        return [min(times) for times in zip(*rounds)]

    def _runs_within(self, ms: float) -> int:
        return max(1, int(ms / self._last_ms))

    def _burst(self, length: int) -> float:
        start = time.perf_counter()
        for _ in range(length):
            self._primitive.execute(self._stream, **self._memories)
        self._stream.wait()
        return (time.perf_counter() - start) * 1e3 / length


def race(stopwatches: Sequence[Stopwatch], budget_ms: float, runs: int = 0) -> list[Timing]:
    """Time each for `budget_ms`, or for exactly `runs` executions. They take turns, so that noise falls on all."""
    running = stopwatches
    while running:
        running = [stopwatch for stopwatch in running if stopwatch.lap(budget_ms, runs)]
    return [stopwatch.timing for stopwatch in stopwatches]
