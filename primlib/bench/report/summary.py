"""What `primlib bench` prints and saves."""

from __future__ import annotations

import collections
import dataclasses
import os
import shlex
from collections.abc import Iterator
from typing import Any

from primlib import __version__
from primlib.bench.case import Case
from primlib.bench.report.template import fill_template
from primlib.bench.run.result import FAILURES, Result

JSON_VERSION = 2
LOSS = 1.1  # from which the summary lists a choice of dispatch
# What else decides which kernel runs.
_ENVIRONMENT = ("PRIMLIB_ENGINE", "PRIMLIB_KERNELS", "PRIMLIB_NUM_THREADS", "PRIMLIB_SKIP_IMPL", "PRIMLIB_TUNING_FILE")


def record(result: Result) -> dict[str, Any]:
    """One line of --json."""
    case, verdict, timing, plan = result.case, result.verdict, result.timing, result.plan
    device = result.engine and result.engine.backend.device
    fields = {
        "version": JSON_VERSION,
        "library_version": __version__,
        "index": case.index,
        "problem": case.canonical,
        "repro": case.repro,
        "name": case.name,
        "status": result.status,
        "reason": result.reason,
        "engine": result.engine.name if result.engine else "",
        "device": device.name if device else "",
        "driver": device.driver if device else "",
        "impl": result.impl,
        "plan": plan.label if plan else "",
        "plan_origin": plan.origin if plan else "",
        "source_hash": result.source_hash,
    }
    if verdict.total or verdict.faults:
        fields |= {"errors": verdict.errors, "total": verdict.total, "faults": verdict.faults}
    if timing:
        fields |= {**dataclasses.asdict(timing), "flops": case.flops, "bytes": case.bytes}
        fields |= {"gflops": case.flops / timing.min_ms / 1e6}
    if result.dispatched is not None:
        fields |= {"dispatched": result.dispatched} | ({"over_fastest": result.over_fastest} if timing else {})
    return fields


def command(case: Case) -> str:
    """A shell command that runs the case alone."""
    variables = [f"{name}={shlex.quote(os.environ[name])}" for name in _ENVIRONMENT if name in os.environ]
    mode = [] if case.settings.mode in ("C", "CP") else [f"--mode={case.settings.mode}"]
    plugins = [shlex.quote(f"--plugin={name}") for name in case.plugins]
    return " ".join([*variables, "primlib bench", *plugins, *mode, case.repro])


def status_line(result: Result) -> str:
    reason = f" ({result.reason})" if result.reason else ""
    errors = f" (errors:{result.verdict.errors} total:{result.verdict.total})" if result.verdict.faults else ""
    ending = f"({result.elapsed_ms:.0f} ms) __REPRO: {result.case.repro}"
    return f"{result.case.index}:{result.status}{reason}{errors} {ending}"


def lines(result: Result) -> Iterator[str]:
    case, timing = result.case, result.timing
    yield status_line(result)
    if result.impl and result.engine and (case.settings.verbose or result.status == "FAILED"):
        yield f"  {result.impl} on {result.engine.name}, plan {result.plan}"
    yield from (f"    {kernel}" for kernel in result.kernels)
    if result.status == "FAILED":
        yield from (f"  {fault}" for fault in result.verdict.faults)
        yield f"  to reproduce: {command(case)}"
    if result.folder:
        yield f"  dumped to {result.folder}"
    if timing and case.settings.perf_template:
        yield fill_template(case.settings.perf_template, record(result))
    elif timing:
        mark = "  <- dispatch's choice" if result.dispatched else ""
        yield f"  {_speed(timing.min_ms, case.flops, case.bytes)}  {result.impl}{_standing(result)}{mark}"


def _standing(result: Result) -> str:
    if not result.fastest:
        return ""
    if result.over_fastest == 1:
        return "  the fastest"
    return f"  {result.over_fastest:.2f}x the time of {result.fastest[0]}"


def _speed(ms: float, flops: float, nbytes: float) -> str:
    unit, amount = ("GFLOP/s", flops) if flops else ("GB/s", nbytes)
    return f"min_ms:{ms:<10.4f} {unit}:{amount / ms / 1e6:<9.1f}"


class Summary:
    """The counts of the statuses, and what the timed results add up to."""

    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.timed: list[Result] = []

    def add(self, result: Result) -> None:
        self.counts["PASSED" if result.status in ("EXECUTED", "INITIALIZED") else result.status] += 1
        if result.timing:
            self.timed.append(result)

    @property
    def failed(self) -> int:
        return sum(self.counts[status] for status in FAILURES)

    def lines(self) -> Iterator[str]:
        yield from self._losses()
        yield from self._total()
        names = ("passed", "skipped", "mistrusted", "unimplemented", "invalid_arguments")
        counts = " ".join(f"{name}:{self.counts[name.upper()]}" for name in names)
        yield f"tests:{self.counts.total()} {counts} failed:{self.failed} listed:{self.counts['LISTED']}"

    def _losses(self) -> Iterator[str]:
        if choices := [result for result in self.timed if result.dispatched]:
            losses = [result for result in choices if result.over_fastest > LOSS]
            wins = sum(result.over_fastest == 1 for result in choices)
            yield f"dispatch picked the fastest in {wins} of {len(choices)}, and lost over 10% in {len(losses)}"
            for result in losses:
                yield f"  {result.impl}{_standing(result)}: {result.case.canonical}"

    def _total(self) -> Iterator[str]:
        counted = [result for result in self.timed if result.dispatched is not False]
        rows = [(r.case.count, r.timing.min_ms, r.case.flops, r.case.bytes) for r in counted if r.timing]
        if rows:
            ms, flops, nbytes = (sum(row[0] * row[column] for row in rows) for column in (1, 2, 3))
            engines = ", ".join(dict.fromkeys(result.engine.name for result in counted if result.engine))
            yield f"total on {engines}, counting a name with *N as N layers:"
            yield f"  {_speed(ms, flops, nbytes).rstrip()}"
