"""primlib bench"""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from primlib import extras
from primlib.bench import report
from primlib.bench.baseline import Baseline
from primlib.bench.case import Case
from primlib.bench.options import number
from primlib.bench.result import Result
from primlib.bench.runner import run_cases
from primlib.bench.tokens import UsageError
from primlib.cli.cases import add_parser, read_cases
from primlib.engine import Engine

MAX_SLOWDOWN = 1.05


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = add_parser(commands, "bench", "verify, time and compare problems")
    add = parser.add_argument
    add("--json", metavar="FILE", type=Path, help="also write one JSON object per line and result")
    add("--baseline", metavar="FILE", type=Path, help="compare the times with a file of --json")
    add("--max-slowdown", metavar="RATIO", type=number, help=f"that --baseline allows; the default is {MAX_SLOWDOWN}")
    add("--plot", metavar="FILE", type=Path, help="draw a roofline, as .png, .svg or .pdf")
    add("--dump", metavar="DIR", type=Path, help="write a folder for each case that replays without primlib")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    needs_times = options.baseline or options.plot or any(_asks_for_all(text) for text in arguments)
    cases = read_cases(options, ["--mode=CP", *arguments] if needs_times else arguments)
    _check(options, cases)
    baseline = options.baseline and Baseline(options.baseline)
    summary, regressions = report.Summary(), 0
    with options.json.open("w", encoding="utf-8") if options.json else contextlib.nullcontext() as saved:
        for result in with_progress(run_cases(cases, dump=options.dump), cases, summary):
            print(*report.lines(result), sep="\n", flush=True)
            if saved:
                print(json.dumps(report.record(result)), file=saved, flush=True)
            if result.folder:
                (result.folder / "result.json").write_text(json.dumps(report.record(result), indent=1) + "\n")
    if baseline:
        verdict = baseline.compare(summary.timed, options.max_slowdown or MAX_SLOWDOWN)
        print(*verdict.lines, sep="\n")
        regressions = verdict.regressions
    print(*summary.lines(), sep="\n", flush=True)
    if options.plot:
        _plot(options.plot, summary.timed, Engine(cases[0].settings.engine))
    return int(summary.failed + regressions > 0)


def _asks_for_all(text: str) -> bool:
    return text.startswith("--impl=") and "all" in text.removeprefix("--impl=").split(",")


def _check(options: argparse.Namespace, cases: Sequence[Case]) -> None:
    """What would otherwise go wrong only after a long run."""
    timed = {Engine(kind) for kind in {case.settings.engine for case in cases if case.settings.is_timed}}
    if Engine("cpu") in timed:
        warnings.warn("this times the NumPy reference; the fast way to use a CPU is --engine=opencl-cpu", stacklevel=1)
    if options.max_slowdown is not None and not (options.baseline and options.max_slowdown >= 1):
        raise UsageError(f"--max-slowdown is {options.max_slowdown}; it must be at least 1, and needs --baseline")
    if (options.baseline or options.plot) and not timed:
        raise UsageError("no case is timed; --baseline and --plot need one, in --mode=P, CP, F or S")
    if options.dump or options.plot:
        engines = {Engine(kind) for kind in {case.settings.engine for case in cases}}
        if Engine("cpu") in engines:
            raise UsageError("--dump and --plot need an OpenCL engine; the NumPy reference has no kernels")
        if options.plot and len(engines) > 1:
            raise UsageError(f"the cases have {len(engines)} engines; --plot draws the roof of one")
    if options.plot:
        extras.load("primlib.bench.roofline", extra="plot").check_format(options.plot)
        if not options.plot.parent.is_dir():
            raise UsageError(f"--plot is {options.plot}; there is no folder {options.plot.parent}")


def with_progress(results: Iterable[Result], cases: Sequence[Case], summary: report.Summary) -> Iterator[Result]:
    """The results, counted into `summary`, and shown in a bar on a terminal."""
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=False,  # its thread would disturb the timings
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty() or all(case.settings.mode == "L" for case in cases),
    )
    with contextlib.nullcontext() if progress.disable else progress:
        task, done = progress.add_task("", total=len(cases)), set()
        for result in results:
            summary.add(result)
            yield result
            done.add(result.case.index)
            progress.update(task, completed=len(done), description=f"{summary.failed} failed", refresh=True)


def _plot(path: Path, results: Sequence[Result], engine: Engine) -> None:
    from primlib.bench.roofline import roofline
    from primlib.cl.roofs import bandwidth_gbs, peak_gflops

    roofline(results, engine.name, peak_gflops(engine), bandwidth_gbs(engine)).savefig(path, dpi=150)
