"""The command `primlib bench`, which verifies, times and compares problems."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from primlib.bench.parse.selection import CaseSelection
from primlib.bench.report.baseline import Baseline
from primlib.bench.report.saved_results import to_row
from primlib.bench.report.summary import RunSummary, result_lines
from primlib.bench.report.tables import Roof, comparison_table, speed_table
from primlib.bench.run.result import CaseResult
from primlib.bench.run.runner import run_cases
from primlib.bench.text import UsageError
from primlib.cli import flags
from primlib.cli.cases import add_parser, open_engines, read_cases
from primlib.cli.output import follow, say, show_table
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
    engines = _check_before_running(options, cases)
    baseline = Baseline(options.baseline) if options.baseline else None
    with _open_rows(options.json) as rows:
        results = run_cases(cases, dump=options.dump)
        summary = follow(results, cases, functools.partial(_show, rows), RunSummary.lines)
    regressions = 0
    if baseline:
        comparison = baseline.compare(summary.timed, options.max_slowdown or MAX_SLOWDOWN)
        say(*comparison.lines)
        regressions = comparison.regressions
    _conclude(summary)
    if options.plot:
        [engine] = engines
        _plot(options.plot, summary.timed, engine)
    return 1 if summary.failed or regressions else 0


def _conclude(summary: RunSummary) -> None:
    """Print the summary. A terminal gets a table after it, and a pipe always ends in benchdnn's line."""
    if not sys.stdout.isatty():
        if summary.replayed:
            show_table(comparison_table(summary.replayed))
        say(*summary.lines(with_total=not summary.replayed))
        return
    say(*summary.lines(with_total=False))
    if summary.replayed:
        show_table(comparison_table(summary.replayed))
    elif summary.timed:
        engines = dict.fromkeys(result.engine for result in summary.timed)
        roofs = {engine: _measure_roof(engine) for engine in engines if engine and engine.backend.device}
        show_table(speed_table(summary.timed, roofs))
    if summary.failed and (summary.replayed or summary.timed):
        say(f"{summary.failed} of {summary.counts.total()} cases failed or are unimplemented; their lines say why.")


def _measure_roof(engine: Engine) -> Roof:
    from primlib.cl.driver.roofs import bandwidth_gbs, peak_gflops  # it loads OpenCL

    return Roof(peak_gflops(engine), bandwidth_gbs(engine))


def _asks_for_all(text: str) -> bool:
    option, _, names = text.partition("=")
    return option.lower() == "--impl" and "all" in names.split(",")


def _check_before_running(options: argparse.Namespace, cases: CaseSelection) -> set[Engine]:
    """Refuse whatever would otherwise go wrong only after a long run. Return the engines that the cases use."""
    engines = set(open_engines(each for each in cases.settings if each.mode != "L").values())
    timed_engines = open_engines(each for each in cases.settings if each.is_timed).values()
    if Engine("cpu") in timed_engines:
        warnings.warn("this times the NumPy reference; the fast way to use a CPU is --engine=opencl-cpu", stacklevel=1)
    if options.max_slowdown is not None and not (options.baseline and options.max_slowdown >= 1):
        raise UsageError(f"--max-slowdown is {options.max_slowdown}; it must be at least 1, and needs --baseline")
    if (options.baseline or options.plot) and not timed_engines:
        raise UsageError("no case is timed; --baseline and --plot need one, in --mode=P, CP, F or S")
    if (options.dump or options.plot) and Engine("cpu") in engines:
        raise UsageError("--dump and --plot need an OpenCL engine; the NumPy reference has no kernels")
    if options.plot:
        _check_plot(options.plot, len(engines))
    if options.dump:
        with _writing("--dump", options.dump):
            options.dump.mkdir(parents=True, exist_ok=True)
            _try_to_write(options.dump / f".{os.getpid()}")
    return engines


def _check_plot(path: Path, engine_count: int) -> None:
    if engine_count > 1:
        raise UsageError(f"the cases have {engine_count} engines; --plot draws the roof of one")
    extras.load("matplotlib", extra="plot")
    from primlib.bench.report.roofline import check_format

    check_format(path)
    if not path.parent.is_dir():
        raise UsageError(f"--plot is {path}; there is no folder {path.parent}")
    with _writing("--plot", path):
        _try_to_write(path)


def _try_to_write(path: Path) -> None:
    """Raise OSError if the file cannot be written, and leave it as it was."""
    is_new = not os.path.lexists(path)
    path.open("a").close()
    if is_new:
        path.unlink()


@contextlib.contextmanager
def _writing(option: str, path: object) -> Iterator[None]:
    """Turn an OSError of the block into a usage error that names the option."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(f"{option} is {str(path)!r}; it cannot be written: {error.strerror}") from None


def _open_rows(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO | None]:
    """Open the file of --json, if there is one. It has no buffer, so it holds whole rows however the process ends."""
    with _writing("--json", path):
        return path.open("wb", buffering=0) if path else contextlib.nullcontext()


def _show(rows: BinaryIO | None, result: CaseResult) -> None:
    if rows:
        with _writing("--json", rows.name):
            unwritten = json.dumps(to_row(result)).encode() + b"\n"
            while unwritten:
                count = rows.write(unwritten)
                unwritten = unwritten[count:]
    if result.folder:
        (result.folder / "result.json").write_text(json.dumps(to_row(result), indent=1) + "\n")
    say(*result_lines(result))


def _plot(path: Path, results: Sequence[CaseResult], engine: Engine) -> None:
    from primlib.bench.report.roofline import roofline

    names = path.suffix.lower() != ".pgf"  # that format would hand the cases' names to LaTeX
    figure = roofline(results, engine.name, *_measure_roof(engine), names)
    with _writing("--plot", path):
        figure.savefig(path, dpi=150)
