"""Timing primitives. A burst is several executions that are queued together and then waited for once."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from primlib.bench.check.data import Arrays
from primlib.bench.check.reference import load
from primlib.bench.run.cold_cache import cold_copies, sweeper_of
from primlib.bench.run.guard import in_place_pairs
from primlib.bench.run.verify import make_inputs
from primlib.planning.primitive import Primitive
from primlib.runtime.stream import Stream

BURST_MS = 10.0  # a burst of this length hides the wait at its end
MIN_BURSTS = 5


@dataclass(frozen=True)
class BurstTiming:
    """The wall time of one execution, in milliseconds. The fields are also keys of a row of --json."""

    min_ms: float  # in the fastest burst
    avg_ms: float  # over all bursts
    max_ms: float  # in the slowest burst
    runs: int  # how many executions were timed
    median_ms: float
    spread: float  # the range of the middle half of the bursts, over their median


class Stopwatch:
    """Times one primitive. Creating it loads the data, waits for the compile and makes two warm-up runs.

    Under `cold_cache`, each execution of a burst has its own copy of the cold arguments, and the caches are emptied
    before each burst.
    """

    def __init__(
        self, primitive: Primitive, inplace: bool = False, inputs: Arrays | None = None, cold_cache: str = "none"
    ) -> None:
        pd = primitive.pd
        inputs = make_inputs(pd) if inputs is None else inputs
        self._primitive = primitive
        self._stream = Stream(pd.engine)
        self._memories = load(pd, inputs)
        self._cold_memories = [self._memories | copies for copies in cold_copies(pd, inputs, cold_cache)]
        for memories in self._memories, *self._cold_memories:
            memories |= {output: memories[source] for output, source in in_place_pairs(pd, inplace).items()}
        self._times: list[float] = []  # for each burst, the milliseconds of one execution
        self._runs = 0
        self._spent_ms = 0.0
        self._untimed_ms = 0.0  # spent on emptying the caches
        self._burst(max(1, len(self._cold_memories)))
        self._last_ms = self._burst(1)

    def lap(self, budget_ms: float, runs: int) -> bool:
        """Time one more burst, or return False if the `runs` are done or, with `runs` of 0, the budget is spent."""
        length = self._next_length(budget_ms, runs)
        if not length:
            return False
        self._last_ms = self._burst(length)
        self._times.append(self._last_ms)
        self._runs += length
        self._spent_ms += length * self._last_ms
        return True

    @property
    def timing(self) -> BurstTiming:
        times = self._times
        if len(times) > 1:
            lower_quartile, median, upper_quartile = statistics.quantiles(times, method="inclusive")
        else:
            lower_quartile = median = upper_quartile = times[0]
        spread = (upper_quartile - lower_quartile) / median
        return BurstTiming(min(times), self._spent_ms / self._runs, max(times), self._runs, median, spread)

    def kernel_ms(self) -> list[float]:
        """Execute a few more times, and return each kernel's least time on the device."""
        stream = Stream(self._primitive.pd.engine, profile=True)
        rounds = []
        for _ in range(MIN_BURSTS):
            self._primitive.execute(stream, **self._memories)
            rounds.append([kernel.ms for kernel in stream.timings()])
        return [min(times) for times in zip(*rounds)]

    def _next_length(self, budget_ms: float, runs: int) -> int:
        if runs:
            return min(self._runs_within(BURST_MS), runs - self._runs)
        if self._spent_ms + self._untimed_ms >= budget_ms and len(self._times) >= MIN_BURSTS:
            return 0
        return self._runs_within(min(BURST_MS, budget_ms / MIN_BURSTS))

    def _runs_within(self, ms: float) -> int:
        length = max(1, int(ms / self._last_ms))
        return min(length, len(self._cold_memories)) if self._cold_memories else length

    def _cool(self) -> None:
        """Empty the caches, and then bring back the kernels' code and the arguments that are to stay warm."""
        start = time.perf_counter()
        sweeper_of(self._primitive.pd.engine).sweep(self._stream)
        self._primitive.execute(self._stream, **self._memories)
        self._stream.wait()
        if self._times:  # the warm-up has no share in the budget
            self._untimed_ms += (time.perf_counter() - start) * 1e3

    def _burst(self, length: int) -> float:
        if self._cold_memories:
            self._cool()
        executions = self._cold_memories[:length] or [self._memories] * length
        start = time.perf_counter()
        for memories in executions:
            self._primitive.execute(self._stream, **memories)
        self._stream.wait()
        return (time.perf_counter() - start) * 1e3 / length


def race(stopwatches: Sequence[Stopwatch], budget_ms: float, runs: int = 0) -> list[BurstTiming]:
    """Time each primitive for `budget_ms`, or for exactly `runs` executions. They take turns, so noise falls on all."""
    running = stopwatches
    while running:
        running = [stopwatch for stopwatch in running if stopwatch.lap(budget_ms, runs)]
    return [stopwatch.timing for stopwatch in stopwatches]
