"""Running cases, each to one status for each implementation that it asks for."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from primlib.bench.case import Case
from primlib.bench.run.guard import run_guarded
from primlib.bench.run.memory_check import fitting_desc
from primlib.bench.run.result import Result
from primlib.bench.run.timing import Stopwatch, race
from primlib.bench.run.verify import Verifier, make_inputs, verify_repeatable
from primlib.errors import Error
from primlib.planning.primitive import Primitive
from primlib.runtime.engine import Engine

AHEAD = 32  # cases created, and so compiling, before their turn
BRIEF_MS = 10


def run_cases(cases: Iterable[Case], engine: Engine | None = None, dump: Path | None = None) -> Iterator[Result]:
    """Results in order. `engine` replaces the cases' own. Nothing compiles while a case is being timed."""
    engines: dict[str | None, Engine] = {}
    waiting: collections.deque[Iterator[Result]] = collections.deque()
    for case in cases:
        if case.settings.mode == "L":
            waiting.append(iter([Result(case, "LISTED")]))
        else:
            if case.settings.engine not in engines:
                engines[case.settings.engine] = engine or Engine(case.settings.engine)
            waiting.append(_Run(case, engines[case.settings.engine], dump).finish())
        while len(waiting) > (0 if case.settings.is_timed or dump else AHEAD):
            yield from waiting.popleft()
    while waiting:
        yield from waiting.popleft()


@contextlib.contextmanager
def _working_on(*results: Result) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    except (Error, MemoryError) as error:
        for result in results:
            result.stop(error)
    for result in results:
        result.elapsed_ms += (time.perf_counter() - start) * 1e3 / len(results)


class _Run:
    """One case. Its primitives start to compile at once, and share their inputs and expected outputs."""

    def __init__(self, case: Case, engine: Engine, dump: Path | None) -> None:
        self._case, self._engine = case, engine
        self._results = [Result(case, engine=engine)]
        self._primitives: list[tuple[Result, Primitive]] = []
        self._dump = dump
        if case.settings.compares:
            with _working_on(self._results[0]):
                chosen, names = case.forced_impl(engine), case.implementations(engine)
                self._results = [Result(case.on(name), engine=engine, dispatched=name == chosen) for name in names]
        for result in self._results:
            if not result.status:
                with _working_on(result):
                    self._create(result)
                result.elapsed_ms = 0.0  # planning does not count

    def _create(self, result: Result) -> None:
        allocates = self._case.settings.mode != "I" or self._dump
        pd = fitting_desc(result.case, self._engine) if allocates else result.case.primitive_desc(self._engine)
        self._pd, result.impl, result.plan = pd, pd.impl_name, pd.plan
        if self._dump:
            from primlib.bench.report import dump  # it loads OpenCL

            result.folder = dump.before_build(self._dump, result.case, pd, self._verifier)
        primitive = Primitive(pd)
        if result.folder:
            dump.after_build(result.folder, primitive)
        self._primitives.append((result, primitive))

    @cached_property
    def _verifier(self) -> Verifier:
        return Verifier(self._pd, self._case.inplace, self._case.given)

    def finish(self) -> Iterator[Result]:
        timed = []
        for result, primitive in self._primitives:
            with _working_on(result):
                self._check(result, primitive)
                if result.verdict.ok and self._case.settings.is_timed:
                    timed.append((result, Stopwatch(primitive, self._case.inplace)))
                if self._case.settings.verbose > 1:
                    result.kernels = list(map(str, primitive.kernels))
            result.impl, result.plan = primitive.impl_name, primitive.plan
            result.source_hash = primitive.source and hashlib.sha256(primitive.source.encode()).hexdigest()[:16]
        if timed:
            with _working_on(*(result for result, _ in timed)):
                self._time(timed)
        yield from self._results

    def _check(self, result: Result, primitive: Primitive) -> None:
        mode, inplace = self._case.settings.mode, self._case.inplace
        if mode in ("C", "CP"):
            result.verdict = self._verifier.check(primitive)
        elif mode == "B":
            result.verdict = verify_repeatable(primitive, inplace)
        elif mode == "R":
            run_guarded(primitive, make_inputs(primitive.pd, self._case.given), inplace)
        passed = "MISTRUSTED" if result.verdict.doubt else {"I": "INITIALIZED", "R": "EXECUTED"}.get(mode, "PASSED")
        result.status, result.reason = (passed, result.verdict.doubt) if result.verdict.ok else ("FAILED", "")

    def _time(self, timed: list[tuple[Result, Stopwatch]]) -> None:
        settings = self._case.settings
        budget_ms = BRIEF_MS if settings.mode == "F" else settings.max_ms_per_prb
        results, stopwatches = zip(*timed)
        timings = race(stopwatches, budget_ms, 1 if settings.mode == "S" else settings.fix_times_per_prb)
        least, winner = min((timing.min_ms, result.impl) for result, timing in zip(results, timings))
        for result, stopwatch, timing in zip(results, stopwatches, timings):
            result.timing, result.fastest = timing, (winner, least) if settings.compares else None
            if result.kernels:
                result.kernels = [f"{line}, {ms:.4f} ms" for line, ms in zip(result.kernels, stopwatch.kernel_ms())]
