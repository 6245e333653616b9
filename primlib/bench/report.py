"""What `primlib bench` prints and saves."""

from __future__ import annotations

import collections
import dataclasses
import os
import shlex
from collections.abc import Iterator
from typing import Any

from primlib.bench.runner import Result
from primlib.bench.template import fill_template

JSON_VERSION = 1
FAILURES = ("FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")
_ENVIRONMENT = ("PRIMLIB_ENGINE", "PRIMLIB_KERNELS", "PRIMLIB_NUM_THREADS")  # what else decides which kernel runs


def record(index: int, result: Result) -> dict[str, Any]:
    """One line of --json."""
    case, verdict, timing = result.case, result.verdict, result.timing
    fields = {"version": JSON_VERSION, "index": index, "problem": case.repro, "name": case.name}
    fields |= {"status": result.status, "reason": result.reason, "engine": result.engine, "impl": result.impl}
    if verdict.total or verdict.faults:
        fields |= {"errors": verdict.errors, "total": verdict.total, "faults": verdict.faults}
    if timing:
        fields |= {**dataclasses.asdict(timing), "flops": case.flops, "bytes": case.bytes}
        fields |= {"gflops": case.flops / timing.min_ms / 1e6}
    return fields


def lines(index: int, result: Result) -> Iterator[str]:
    case, verdict, timing = result.case, result.verdict, result.timing
    reason = f" ({result.reason})" if result.reason else ""
    errors = f" (errors:{verdict.errors} total:{verdict.total})" if verdict.faults else ""
    yield f"{index}:{result.status}{reason}{errors} ({result.elapsed_ms:.0f} ms) __REPRO: {case.repro}"
    if result.impl and not timing and (case.settings.verbose or result.status == "FAILED"):
        yield f"  {result.impl} on {result.engine}"
    if result.status == "FAILED":
        yield from (f"  {fault}" for fault in verdict.faults)
        variables = [f"{name}={shlex.quote(os.environ[name])}" for name in _ENVIRONMENT if name in os.environ]
        mode = [] if case.settings.mode in ("C", "CP") else [f"--mode={case.settings.mode}"]
        yield " ".join(["  to reproduce:", *variables, "primlib bench", *mode, case.repro])
    if timing and case.settings.perf_template:
        yield fill_template(case.settings.perf_template, record(index, result))
    elif timing:
        yield f"  {_speed(timing.min_ms, case.flops, case.bytes)}  {result.impl}"


def _speed(ms: float, flops: int, nbytes: int) -> str:
    return f"min_ms:{ms:<10.4f} " + (
        f"GFLOP/s:{flops / ms / 1e6:<9.1f}" if flops else f"GB/s:{nbytes / ms / 1e6:<9.1f}"
    )


class Summary:
    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self._timed: list[tuple[float, int, int]] = []
        self._engines: dict[str, None] = {}

    def add(self, result: Result) -> None:
        case = result.case
        self.counts["PASSED" if result.status in ("EXECUTED", "INITIALIZED") else result.status] += 1
        if result.timing:
            self._timed.append((case.count * result.timing.min_ms, case.count * case.flops, case.count * case.bytes))
            self._engines[result.engine] = None

    @property
    def failed(self) -> int:
        return sum(self.counts[status] for status in FAILURES)

    def lines(self) -> Iterator[str]:
        if self._timed:
            speed = _speed(*(sum(column) for column in zip(*self._timed)))
            yield f"total on {', '.join(self._engines)}, counting a name with *N as N layers:\n  {speed.rstrip()}"
        names = ("passed", "skipped", "mistrusted", "unimplemented", "invalid_arguments")
        counts = " ".join(f"{name}:{self.counts[name.upper()]}" for name in names)
        yield f"tests:{self.counts.total()} {counts} failed:{self.failed} listed:{self.counts['LISTED']}"
