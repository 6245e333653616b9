"""What `primlib bench` prints: some lines for each result, and a summary at the end."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from primlib.bench.report.perf_line import perf_line
from primlib.bench.run.result import FAILURES, CaseResult

NOTABLE_LOSS = 1.1  # the summary lists each choice of dispatch that takes over this multiple of the fastest time


def status_line(result: CaseResult) -> str:
    reason = f" ({result.reason})" if result.reason else ""
    errors = f" (errors:{result.verdict.errors} total:{result.verdict.total})" if result.verdict.faults else ""
    ending = f"({result.elapsed_ms:.0f} ms) __REPRO: {result.case.repro}"
    return f"{result.case.index}:{result.status}{reason}{errors} {ending}"


def result_lines(result: CaseResult) -> Iterator[str]:
    """Yield the status line, and then the details that the result and the settings call for."""
    case = result.case
    yield status_line(result)
    if result.impl and result.engine and (case.settings.verbose or result.status == "FAILED"):
        yield f"  {result.impl} on {result.engine.name}, plan {result.plan}"
    yield from (f"    {kernel}" for kernel in result.kernels)
    if result.status == "FAILED":
        yield from (f"  {fault}" for fault in result.verdict.faults)
        yield f"  to reproduce: {case.command}"
    if result.folder:
        yield f"  dumped to {result.folder}"
    if result.timing and case.settings.perf_template:
        yield perf_line(result, result.timing)
    elif result.timing:
        mark = "  <- dispatch's choice" if result.dispatched else ""
        yield f"  {_speed(result.timing.min_ms, case.flops, case.bytes)}  {result.impl}{_standing(result)}{mark}"


def _standing(result: CaseResult) -> str:
    """Say how the result fared against the other implementations, under --impl=all."""
    if not result.fastest:
        return ""
    if result.over_fastest == 1:
        return "  the fastest"
    return f"  {result.over_fastest:.2f}x the time of {result.fastest.impl}"


def _speed(ms: float, flops: float, nbytes: float) -> str:
    unit = "GFLOP/s" if flops else "GB/s"
    rate = (flops or nbytes) / ms / 1e6
    return f"min_ms:{ms:<10.4f} {unit}:{rate:<9.1f}"


class RunSummary:
    """The counts of a run's statuses, and what its timed results add up to."""

    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.timed: list[CaseResult] = []
        self.replayed: list[CaseResult] = []  # those that oneDNN's log has a time for
        self._on_reference = 0  # how many cases ran on the NumPy engine

    def add(self, result: CaseResult) -> None:
        status = "PASSED" if result.status in ("EXECUTED", "INITIALIZED") else result.status
        self.counts[status] += 1
        if result.timing:
            self.timed.append(result)
        settings = result.case.settings
        if settings.logged and settings.is_timed and result.dispatched is not False:
            self.replayed.append(result)
        if status in ("PASSED", "MISTRUSTED") and result.engine and result.engine.backend.device is None:
            self._on_reference += 1

    @property
    def failed(self) -> int:
        return sum(self.counts[status] for status in FAILURES)

    def lines(self, with_total: bool = True) -> Iterator[str]:
        """Yield the summary. Its last line is benchdnn's."""
        yield from self._dispatch_losses()
        if with_total:
            yield from self._total_time()
        yield from self._untested()
        names = ("passed", "skipped", "mistrusted", "unimplemented", "invalid_arguments")
        counts = " ".join(f"{name}:{self.counts[name.upper()]}" for name in names)
        yield f"tests:{self.counts.total()} {counts} failed:{self.failed} listed:{self.counts['LISTED']}"

    def _untested(self) -> Iterator[str]:
        """Say so if a run that nothing failed in has proved less than it seems to."""
        if self._on_reference:
            share = f"{self._on_reference} of {self.counts.total()}"
            yield f"no kernel was tested in {share} cases: they check the NumPy reference against itself"
            yield "  to test kernels on a CPU, give --engine=opencl-cpu"
        elif self.counts and self.counts["SKIPPED"] == self.counts.total():
            yield "no kernel was tested: every case was skipped"

    def _dispatch_losses(self) -> Iterator[str]:
        choices = [result for result in self.timed if result.dispatched]
        if not choices:
            return
        losses = [result for result in choices if result.over_fastest > NOTABLE_LOSS]
        wins = sum(result.over_fastest == 1 for result in choices)
        yield f"dispatch picked the fastest in {wins} of {len(choices)}, and lost over 10% in {len(losses)}"
        for result in losses:
            yield f"  {result.impl}{_standing(result)}: {result.case.canonical}"

    def _total_time(self) -> Iterator[str]:
        """Add up a network's layers. Under --impl=all, only dispatch's choices count."""
        counted = [result for result in self.timed if result.dispatched is not False]
        if not counted:
            return
        ms = sum(result.case.count * result.timing.min_ms for result in counted if result.timing)
        flops = sum(result.case.count * result.case.flops for result in counted)
        nbytes = sum(result.case.count * result.case.bytes for result in counted)
        engines = ", ".join(dict.fromkeys(result.engine.name for result in counted if result.engine))
        yield f"total on {engines}, counting a name with *N as N layers:"
        yield f"  {_speed(ms, flops, nbytes).rstrip()}"
