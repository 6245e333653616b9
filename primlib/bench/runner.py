"""Running cases, each to one status."""

from __future__ import annotations

import collections
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from primlib.bench.case import Case, Skipped
from primlib.bench.guard import run_guarded
from primlib.bench.timing import Timing, measure
from primlib.bench.verify import Verdict, make_inputs, verify, verify_repeatable
from primlib.engine import Engine
from primlib.errors import Error, InvalidArgument, Unimplemented
from primlib.primitive import Primitive, PrimitiveDesc

AHEAD = 32  # cases created, and so compiling, before their turn
BRIEF_MS = 10
HOST_BYTES_PER_ELEMENT = 32  # the values, the guarded copies and the reference's float64


@dataclass
class Result:
    case: Case
    status: str = ""  # empty while there is more to do
    reason: str = ""
    engine: str = ""
    impl: str = ""
    verdict: Verdict = field(default_factory=Verdict)
    timing: Timing | None = None
    elapsed_ms: float = 0.0

    def stop(self, error: Exception) -> None:
        kinds = {Skipped: "SKIPPED", MemoryError: "SKIPPED", Unimplemented: "UNIMPLEMENTED"}
        kinds[InvalidArgument] = "INVALID_ARGUMENTS"
        self.status = next((status for kind, status in kinds.items() if isinstance(error, kind)), "FAILED")
        self.reason = " ".join(str(error).split())
        if isinstance(error, Unimplemented) and error.report:
            parts = self.case.settings.impl or ("",)
            asked = [entry for entry in error.report.entries if any(part in entry.name for part in parts)]
            self.reason = "; ".join(f"{entry.name}: {entry.reason}" for entry in asked if entry.reason)
        elif isinstance(error, InvalidArgument):
            self.reason = self.case.where + self.reason


def run_cases(cases: Iterable[Case], engine: Engine | None = None) -> Iterator[Result]:
    """Results in order. `engine` replaces the cases' own. Nothing compiles while a case is being timed."""
    engines: dict[str | None, Engine] = {}
    waiting: collections.deque[tuple[Result, Primitive | None]] = collections.deque()
    for case in cases:
        if case.settings.mode == "L":
            waiting.append((Result(case, "LISTED"), None))
        else:
            if case.settings.engine not in engines:
                engines[case.settings.engine] = engine or Engine(case.settings.engine)
            waiting.append(_create(case, engines[case.settings.engine]))
        while len(waiting) > (0 if case.settings.is_timed else AHEAD):
            yield _finish(*waiting.popleft())
    while waiting:
        yield _finish(*waiting.popleft())


def _create(case: Case, engine: Engine) -> tuple[Result, Primitive | None]:
    result = Result(case, engine=engine.name)
    try:
        pd = case.primitive_desc(engine)
        result.impl = pd.impl_name
        if case.settings.mode != "I":
            _check_room(pd)
        return result, Primitive(pd)
    except (Error, MemoryError) as error:
        result.stop(error)
        return result, None


def _check_room(pd: PrimitiveDesc) -> None:
    needed = sum(max(desc.size, desc.span) for desc in pd.descs.values()) * HOST_BYTES_PER_ELEMENT
    present = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else needed
    if needed > present:
        raise Skipped(f"Not enough RAM: it needs about {needed / 2**30:.0f} GiB of {present / 2**30:.0f}")


def _finish(result: Result, primitive: Primitive | None) -> Result:
    if primitive is not None:
        start = time.perf_counter()
        try:
            _execute(result, primitive)
        except (Error, MemoryError) as error:
            result.stop(error)
        result.impl, result.elapsed_ms = primitive.impl_name, (time.perf_counter() - start) * 1e3
    return result


def _execute(result: Result, primitive: Primitive) -> None:
    settings, inplace = result.case.settings, result.case.inplace
    if settings.mode in ("C", "CP"):
        result.verdict = verify(primitive, inplace)
    elif settings.mode == "B":
        result.verdict = verify_repeatable(primitive, inplace)
    elif settings.mode == "R":
        run_guarded(primitive, make_inputs(primitive.pd), inplace)
    if not result.verdict.ok:
        result.status = "FAILED"
        return
    if settings.is_timed:
        budget_ms = BRIEF_MS if settings.mode == "F" else settings.max_ms_per_prb
        result.timing = measure(
            primitive, budget_ms, 1 if settings.mode == "S" else settings.fix_times_per_prb, inplace
        )
    result.reason = result.verdict.doubt
    result.status = (
        "MISTRUSTED" if result.reason else {"I": "INITIALIZED", "R": "EXECUTED"}.get(settings.mode, "PASSED")
    )
