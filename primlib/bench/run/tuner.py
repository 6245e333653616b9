"""Finding a problem's fastest plan, for the tuning file.

The search times each candidate briefly. The best few then race against the plan that dispatch's heuristic picks, and
the fastest one that verifies is stored.
"""

from __future__ import annotations

import contextlib
import itertools
import time
from dataclasses import replace
from typing import NamedTuple

from primlib.bench.check.data import Arrays
from primlib.bench.parse.case import Case
from primlib.bench.run.memory_check import fitting_desc
from primlib.bench.run.result import CaseResult
from primlib.bench.run.timing import BurstTiming, Stopwatch, race
from primlib.bench.run.verify import Verifier, make_inputs
from primlib.errors import Refused
from primlib.planning import tuning
from primlib.planning.dispatch import implementations_of
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.planning.require import Declined
from primlib.runtime.engine import Engine

SEARCH_SHARE = 0.75  # the share of the budget that the search takes; the rest is for the final race
SEARCH_MS = 20.0  # the time for each candidate in the search
FINAL_MS = 300.0  # the most time for each finalist
FINALISTS = 3  # how many plans race against the heuristic's
MARGIN = 1.02  # a plan must be this much faster than the heuristic's to replace it
GENERIC_BELOW_MS = 1.0  # above this, a generic kernel cannot win, and one run of it may outlast the budget


class _TimedPlan(NamedTuple):
    """A candidate that has been timed."""

    primitive: Primitive
    timing: BurstTiming


def tune(case: Case, engine: Engine, budget_s: float) -> CaseResult:
    """Tune one case. It ends as TUNED if a plan was stored, but as FAILED if any plan gave a wrong result."""
    result = CaseResult(case, engine=engine)
    start = time.perf_counter()
    try:
        candidates = _candidates(case, engine)
        trials = _search(candidates, case, start + SEARCH_SHARE * budget_s)
        ranked, heuristic_ms = _rank(trials, case, start + budget_s)
        _store_first_right(result, ranked)
        if result.timing and result.plan:
            gain = f"{heuristic_ms / result.timing.min_ms:.2f}x the heuristic's speed"
            result.reason = f"{result.impl}, plan {result.plan}, {gain}; timed {len(trials)} of {len(candidates)} plans"
    except Exception as error:  # a plug-in may raise anything
        result.stop(error)
    result.elapsed_ms = (time.perf_counter() - start) * 1e3
    return result


def _candidates(case: Case, engine: Engine) -> list[PrimitiveDesc]:
    """List each implementation's best plan, then each one's second, and so on. The very first is the heuristic's."""
    pd = fitting_desc(case, engine)
    allowed = case.implementations(engine)
    columns = []
    for implementation in implementations_of(engine, pd.op, pd.attr):
        if implementation.name not in allowed:
            continue
        by_label: dict[str, PrimitiveDesc] = {}  # the tuning file can name only the first plan with each label
        with contextlib.suppress(Declined):
            for plan in implementation.plans(pd.op, pd.attr, engine.backend.device):
                by_label.setdefault(plan.label, pd.with_plan(implementation, plan))
        columns.append(by_label.values())
    interleaved = itertools.chain.from_iterable(itertools.zip_longest(*columns))
    return [candidate for candidate in interleaved if candidate is not None]


def _stopwatch(primitive: Primitive, case: Case, inputs: Arrays) -> Stopwatch:
    return Stopwatch(primitive, case.inplace, inputs, case.settings.cold_cache)


def _search(candidates: list[PrimitiveDesc], case: Case, deadline: float) -> list[_TimedPlan]:
    """Time candidates briefly, for as long as the next is likely to be done by the deadline, and at least one."""
    inputs = make_inputs(candidates[0])
    trials: list[_TimedPlan] = []
    last_cost_s = 0.0
    for pd in candidates:
        start = time.perf_counter()
        if trials and start + last_cost_s > deadline:
            break
        best_ms = min((trial.timing.min_ms for trial in trials), default=0.0)
        if best_ms > GENERIC_BELOW_MS and pd.is_generic:
            continue
        primitive = Primitive(pd)
        try:
            [timing] = race([_stopwatch(primitive, case, inputs)], SEARCH_MS)
        except Refused:
            if not trials and pd is candidates[-1]:
                raise
            continue
        trials.append(_TimedPlan(primitive, timing))
        last_cost_s = time.perf_counter() - start
    return trials


def _rank(trials: list[_TimedPlan], case: Case, deadline: float) -> tuple[list[_TimedPlan], float]:
    """Race the heuristic's plan with the best others. Return all from best to worst, and the heuristic's time."""
    others = sorted(trials[1:], key=lambda trial: trial.timing.min_ms)
    finalists = [trials[0], *others[:FINALISTS]]
    if others:
        inputs = make_inputs(trials[0].primitive.pd)
        stopwatches = [_stopwatch(trial.primitive, case, inputs) for trial in finalists]
        share_ms = (deadline - time.perf_counter()) * 1e3 / len(finalists)
        timings = race(stopwatches, min(FINAL_MS, max(SEARCH_MS, share_ms)))
        finalists = [_TimedPlan(trial.primitive, timing) for trial, timing in zip(finalists, timings)]
    heuristic = finalists[0]

    def handicapped_ms(trial: _TimedPlan) -> float:
        return trial.timing.min_ms / MARGIN if trial is heuristic else trial.timing.min_ms

    return [*sorted(finalists, key=handicapped_ms), *others[FINALISTS:]], heuristic.timing.min_ms


def _store_first_right(result: CaseResult, ranked: list[_TimedPlan]) -> None:
    """Verify the plans in order, store the first that is right, and record in `result` any that were wrong."""
    case = result.case
    verifier = Verifier(ranked[0].primitive.pd, case.inplace, case.given)
    for primitive, timing in ranked:
        pd = primitive.pd
        verdict = verifier.check(primitive)
        title = f"{pd.impl_name}, plan {pd.plan.label or 'default'}"
        result.verdict.faults += [f"{title}: {fault}" for fault in verdict.faults]
        result.verdict.errors += verdict.errors
        result.verdict.total = verdict.total
        if verdict.ok:
            entry = {"impl": pd.impl_name, "plan": pd.plan.label, "ms": timing.min_ms, "problem": case.canonical}
            tuning.store(pd.engine.backend.device, pd.op, pd.attr, entry)
            result.impl = pd.impl_name
            result.plan = replace(pd.plan, origin="tuned")
            result.timing = timing
            break
    result.status = "TUNED" if result.verdict.ok else "FAILED"
