"""primlib bench"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from primlib.bench.report import summary as report
from primlib.bench.report.baseline import Baseline
from primlib.bench.run.result import Result
from primlib.bench.run.runner import run_cases
from primlib.bench.selection import Selection
from primlib.bench.text import UsageError
from primlib.cli import flags
from primlib.cli.cases import add_parser, open_engines, read_cases
from primlib.cli.output import follow, say
from primlib.runtime import extras
from primlib.runtime.engine import Engine

MAX_SLOWDOWN = 1.05


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = add_parser(commands, "bench", "verify, time and compare problems")
    add = parser.add_argument
    add("--json", metavar="FILE", type=flags.path, help="also write one JSON object per line and result")
    add("--baseline", metavar="FILE", type=flags.path, help="compare the times with a file of --json")
    add("--max-slowdown", metavar="RATIO", type=flags.number, help=f"that --baseline allows; default {MAX_SLOWDOWN}")
    add("--plot", metavar="FILE", type=flags.path, help="draw a roofline, as .png, .svg or .pdf")
    add("--dump", metavar="DIR", type=flags.path, help="write a folder for each case that replays without primlib")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    needs_times = options.baseline or options.plot or any(_asks_for_all(text) for text in arguments)
    cases = read_cases(options, ["--mode=CP", *arguments] if needs_times else arguments)
    engines = _check(options, cases)
    baseline = options.baseline and Baseline(options.baseline)
    with _open_rows(options.json) as rows:
        results = run_cases(cases, dump=options.dump)
        summary = follow(results, cases, functools.partial(_show, rows), report.Summary.lines)
    regressions = 0
    if baseline:
        comparison = baseline.compare(summary.timed, options.max_slowdown or MAX_SLOWDOWN)
        say(*comparison.lines)
        regressions = comparison.regressions
    say(*summary.lines())
    if options.plot:
        _plot(options.plot, summary.timed, *engines)
    return int(summary.failed + regressions > 0)


def _asks_for_all(text: str) -> bool:
    option, _, names = text.partition("=")
    return option.lower() == "--impl" and "all" in names.split(",")


def _check(options: argparse.Namespace, cases: Selection) -> set[Engine]:
    """What would otherwise go wrong only after a long run. Gives the engines."""
    engines = set(open_engines(each for each in cases.settings if each.mode != "L").values())
    timed = open_engines(each for each in cases.settings if each.is_timed).values()
    if Engine("cpu") in timed:
        warnings.warn("this times the NumPy reference; the fast way to use a CPU is --engine=opencl-cpu", stacklevel=1)
    if options.max_slowdown is not None and not (options.baseline and options.max_slowdown >= 1):
        raise UsageError(f"--max-slowdown is {options.max_slowdown}; it must be at least 1, and needs --baseline")
    if (options.baseline or options.plot) and not timed:
        raise UsageError("no case is timed; --baseline and --plot need one, in --mode=P, CP, F or S")
    if (options.dump or options.plot) and Engine("cpu") in engines:
        raise UsageError("--dump and --plot need an OpenCL engine; the NumPy reference has no kernels")
    if options.plot:
        if len(engines) > 1:
            raise UsageError(f"the cases have {len(engines)} engines; --plot draws the roof of one")
        extras.load("primlib.bench.report.roofline", extra="plot").check_format(options.plot)
        if not options.plot.parent.is_dir():
            raise UsageError(f"--plot is {options.plot}; there is no folder {options.plot.parent}")
        with _writing("--plot", options.plot):
            _try_to_write(options.plot)
    if options.dump:
        with _writing("--dump", options.dump):
            options.dump.mkdir(parents=True, exist_ok=True)
            _try_to_write(options.dump / f".{os.getpid()}")
    return engines


def _try_to_write(path: Path) -> None:
    is_new = not os.path.lexists(path)
    path.open("a").close()
    if is_new:
        path.unlink()


@contextlib.contextmanager
def _writing(option: str, path: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(f"{option} is {str(path)!r}; it cannot be written: {error.strerror}") from None


def _open_rows(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO | None]:
    """Unbuffered, so that the file holds whole rows however the process ends."""
    with _writing("--json", path):
        return path.open("wb", buffering=0) if path else contextlib.nullcontext()


def _show(rows: BinaryIO | None, result: Result) -> None:
    if rows:
        with _writing("--json", rows.name):
            row = json.dumps(report.record(result)).encode() + b"\n"
            while row:
                row = row[rows.write(row) :]
    if result.folder:
        (result.folder / "result.json").write_text(json.dumps(report.record(result), indent=1) + "\n")
    say(*report.lines(result))


def _plot(path: Path, results: Sequence[Result], engine: Engine) -> None:
    from primlib.bench.report.roofline import roofline
    from primlib.cl.driver.roofs import bandwidth_gbs, peak_gflops

    names = path.suffix.lower() != ".pgf"  # that format would hand them to LaTeX
    figure = roofline(results, engine.name, peak_gflops(engine), bandwidth_gbs(engine), names)
    with _writing("--plot", path):
        figure.savefig(path, dpi=150)
