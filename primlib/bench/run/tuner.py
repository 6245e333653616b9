"""Finding a problem's fastest plan, for the tuning file."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace

from primlib.bench.case import Case
from primlib.bench.run.memory_check import fitting_desc
from primlib.bench.run.result import Result
from primlib.bench.run.timing import Stopwatch, Timing, race
from primlib.bench.run.verify import Verifier, make_inputs
from primlib.errors import Error, Refused
from primlib.planning import tuning
from primlib.planning.dispatch import label
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.planning.require import Declined
from primlib.runtime.engine import Engine

SEARCH_SHARE = 0.75  # of the budget; the rest is for the final
GLANCE_MS = 20.0  # for each candidate, in the search
FINAL_MS = 300.0  # for each finalist, at most
FINALISTS = 3  # besides the heuristic's plan
MARGIN = 1.02  # by which a plan must beat the heuristic's
GENERIC_BELOW_MS = 1.0  # above this, a generic kernel cannot win, and one run of it may outlast the budget


def tune(case: Case, engine: Engine, budget_s: float) -> Result:
    """The result is TUNED if a plan was stored, and FAILED if any was wrong, even though another was stored."""
    result, start = Result(case, engine=engine), time.perf_counter()
    try:
        candidates = _candidates(case, engine)
        tried = list(_search(candidates, case.inplace, start + SEARCH_SHARE * budget_s))
        ranked, usual_ms = _final(tried, case.inplace, start + budget_s)
        _store_first_right(result, ranked)
        if result.timing and result.plan:
            gain = f"{usual_ms / result.timing.min_ms:.2f}x the heuristic's speed"
            result.reason = f"{result.impl}, plan {result.plan}, {gain}; timed {len(tried)} of {len(candidates)} plans"
    except (Error, MemoryError) as error:
        result.stop(error)
    result.elapsed_ms = (time.perf_counter() - start) * 1e3
    return result


def _candidates(case: Case, engine: Engine) -> list[PrimitiveDesc]:
    """Each implementation's best plan, then its second, and so on. The first is the heuristic's."""
    pd, names, columns = fitting_desc(case, engine), case.implementations(engine), []
    for implementation in engine.backend.implementations(pd.op):
        plans: dict[str, PrimitiveDesc] = {}  # the file finds a plan by its label
        if implementation.name in names:
            with contextlib.suppress(Declined):
                for plan in implementation.plans(pd.op, pd.attr, engine.backend.device):
                    plans.setdefault(label(plan), pd._forced_to(implementation.name, plan))
        columns.append(plans.values())
    return [candidate for row in itertools.zip_longest(*columns) for candidate in row if candidate]


def _search(candidates: list[PrimitiveDesc], inplace: bool, deadline: float) -> Iterator[tuple[Primitive, Timing]]:
    """A glance at each candidate that is likely to be done by the deadline, and at one in any case."""
    inputs, best_ms, cost = make_inputs(candidates[0]), 0.0, 0.0
    for pd in candidates:
        start = time.perf_counter()
        if best_ms and start + cost > deadline:
            return
        if best_ms > GENERIC_BELOW_MS and pd.impl_name.endswith(":ref"):
            continue
        primitive = Primitive(pd)
        try:
            [timing] = race([Stopwatch(primitive, inplace, inputs)], GLANCE_MS)
        except Refused:
            if not best_ms and pd is candidates[-1]:
                raise
            continue
        best_ms, cost = min(best_ms or timing.min_ms, timing.min_ms), time.perf_counter() - start
        yield primitive, timing


def _final(
    tried: list[tuple[Primitive, Timing]], inplace: bool, deadline: float
) -> tuple[list[tuple[Primitive, Timing]], float]:
    """All from best to worst, after a race of the first with the best others, and the first one's time."""
    others = sorted(tried[1:], key=lambda pair: pair[1].min_ms)
    finalists = [tried[0], *others[:FINALISTS]]
    if others:
        inputs = make_inputs(tried[0][0].pd)
        stopwatches = [Stopwatch(primitive, inplace, inputs) for primitive, _ in finalists]
        budget_ms = min(FINAL_MS, max(GLANCE_MS, (deadline - time.perf_counter()) * 1e3 / len(finalists)))
        finalists = [(primitive, timing) for (primitive, _), timing in zip(finalists, race(stopwatches, budget_ms))]
    ranked = sorted(finalists, key=lambda pair: pair[1].min_ms / (MARGIN if pair is finalists[0] else 1))
    return [*ranked, *others[FINALISTS:]], finalists[0][1].min_ms


def _store_first_right(result: Result, ranked: list[tuple[Primitive, Timing]]) -> None:
    case, faults = result.case, result.verdict.faults
    verifier = Verifier(ranked[0][0].pd, case.inplace, case.given)
    for primitive, timing in ranked:
        pd, verdict = primitive.pd, verifier.check(primitive)
        faults += [f"{pd.impl_name}, plan {pd.plan.label or 'default'}: {fault}" for fault in verdict.faults]
        result.verdict.errors, result.verdict.total = result.verdict.errors + verdict.errors, verdict.total
        if verdict.ok:
            entry = {"impl": pd.impl_name, "plan": pd.plan.label, "ms": timing.min_ms, "problem": case.canonical}
            tuning.store(pd.engine.backend.device, pd.op, pd.attr, entry)
            result.impl, result.plan, result.timing = pd.impl_name, replace(pd.plan, origin="tuned"), timing
            break
    result.status = "FAILED" if faults else "TUNED"
