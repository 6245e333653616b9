"""Running cases. A case ends in one result, or under --impl=all in one for each implementation."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from primlib.bench.parse.case import Case
from primlib.bench.run.guard import run_guarded
from primlib.bench.run.memory_check import fitting_desc
from primlib.bench.run.result import CaseResult
from primlib.bench.run.timing import Stopwatch, race
from primlib.bench.run.verify import Verifier, make_inputs, verify_repeatable
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.engine import Engine

LOOKAHEAD = 32  # this many cases are created before their turn, so that their kernels compile meanwhile
BRIEF_MS = 10  # the time for a case under --mode=F
_STATUS_WITHOUT_CHECK = {"I": "INITIALIZED", "R": "EXECUTED"}


def run_cases(cases: Iterable[Case], engine: Engine | None = None, dump: Path | None = None) -> Iterator[CaseResult]:
    """Yield the results in order. `engine` replaces the cases' own. Nothing compiles while a case is being timed."""
    engines: dict[str | None, Engine] = {}
    waiting: collections.deque[Iterator[CaseResult]] = collections.deque()
    for case in cases:
        settings = case.settings
        if settings.mode == "L":
            waiting.append(iter([CaseResult(case, "LISTED")]))
        else:
            if settings.engine not in engines:
                engines[settings.engine] = engine or Engine(settings.engine)
            waiting.append(_CaseRun(case, engines[settings.engine], dump).finish())
        lookahead = 0 if settings.is_timed or dump else LOOKAHEAD
        while len(waiting) > lookahead:
            yield from waiting.popleft()
    while waiting:
        yield from waiting.popleft()


@contextlib.contextmanager
def _working_on(*results: CaseResult) -> Iterator[None]:
    """Charge the block's time to the results, and end them if it raises: a plug-in may raise anything."""
    start = time.perf_counter()
    try:
        yield
    except Exception as error:
        for result in results:
            result.stop(error)
    for result in results:
        result.elapsed_ms += (time.perf_counter() - start) * 1e3 / len(results)


class _CaseRun:
    """One case on its way to its results. Creating it starts the compiles, and `finish` runs the primitives."""

    def __init__(self, case: Case, engine: Engine, dump: Path | None) -> None:
        self._case = case
        self._engine = engine
        self._dump = dump
        self._verifier: Verifier | None = None
        self._primitives: list[tuple[CaseResult, Primitive]] = []
        self._results = [CaseResult(case, engine=engine)]
        if case.settings.compares_implementations:
            with _working_on(self._results[0]):
                chosen = case.forced_impl(engine)
                self._results = [
                    CaseResult(case.forced_to(name), engine=engine, dispatched=name == chosen)
                    for name in case.implementations(engine)
                ]
        for result in self._results:
            if not result.status:
                with _working_on(result):
                    self._create_primitive(result)
                result.elapsed_ms = 0.0  # planning does not count

    def _create_primitive(self, result: CaseResult) -> None:
        allocates = self._case.settings.mode != "I" or self._dump
        start = time.perf_counter()
        pd = fitting_desc(result.case, self._engine) if allocates else result.case.primitive_desc(self._engine)
        result.planning_ms = (time.perf_counter() - start) * 1e3
        result.impl = pd.impl_name
        result.plan = pd.plan
        if self._dump:
            from primlib.bench.run import dump  # it loads OpenCL

            result.folder = dump.before_build(self._dump, result.case, pd, self._shared_verifier(pd))
        start = time.perf_counter()
        primitive = Primitive(pd)
        result.building_ms = (time.perf_counter() - start) * 1e3
        if result.folder:
            dump.after_build(result.folder, primitive)
        self._primitives.append((result, primitive))

    def _shared_verifier(self, pd: PrimitiveDesc) -> Verifier:
        """Return the case's one verifier, so that the reference runs once for all implementations."""
        if self._verifier is None:
            self._verifier = Verifier(pd, self._case.inplace, self._case.given)
        return self._verifier

    def finish(self) -> Iterator[CaseResult]:
        settings = self._case.settings
        to_time = []
        for result, primitive in self._primitives:
            with _working_on(result):
                for _ in range(settings.repeats_per_prb):
                    self._check(result, primitive)
                    if not result.verdict.ok:
                        break
                if result.verdict.ok and settings.is_timed:
                    to_time.append((result, Stopwatch(primitive, self._case.inplace, None, settings.cold_cache)))
                if result.verdict.ok and settings.is_timed and settings.perf_template:
                    result.building_ms += sum(kernel.compile_ms or 0 for kernel in primitive.kernels)
                if settings.verbose > 1:
                    result.kernels = list(map(str, primitive.kernels))
            result.impl = primitive.impl_name  # a launch may have fallen back to another plan
            result.plan = primitive.plan
            if primitive.source:
                result.source_hash = hashlib.sha256(primitive.source.encode()).hexdigest()[:16]
        if to_time:
            results, stopwatches = zip(*to_time)
            with _working_on(*results):
                self._time(results, stopwatches)
        yield from self._results

    def _check(self, result: CaseResult, primitive: Primitive) -> None:
        mode = self._case.settings.mode
        if mode in ("C", "CP"):
            result.verdict = self._shared_verifier(primitive.pd).check(primitive)
        elif mode == "B":
            result.verdict = verify_repeatable(primitive, self._case.inplace)
        elif mode == "R":
            run_guarded(primitive, make_inputs(primitive.pd, self._case.given), self._case.inplace)
        if self._case.settings.check_ref_impl and primitive.impl_name.endswith(":ref"):
            result.verdict.faults.append(f"--check-ref-impl forbids the generic kernel {primitive.impl_name}")
        if not result.verdict.ok:
            result.status = "FAILED"
        elif result.verdict.doubt:
            result.status = "MISTRUSTED"
            result.reason = result.verdict.doubt
        else:
            result.status = _STATUS_WITHOUT_CHECK.get(mode, "PASSED")

    def _time(self, results: tuple[CaseResult, ...], stopwatches: tuple[Stopwatch, ...]) -> None:
        settings = self._case.settings
        budget_ms = BRIEF_MS if settings.mode == "F" else settings.max_ms_per_prb
        runs = 1 if settings.mode == "S" else settings.fix_times_per_prb
        timings = race(stopwatches, budget_ms, runs)
        best_times = [timing.min_ms for timing in timings]
        winner = results[best_times.index(min(best_times))]
        for result, stopwatch, timing in zip(results, stopwatches, timings):
            result.timing = timing
            if settings.compares_implementations:
                result.fastest = winner
            if result.kernels:
                result.kernels = [f"{line}, {ms:.4f} ms" for line, ms in zip(result.kernels, stopwatch.kernel_ms())]
