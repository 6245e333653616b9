"""The command `primlib tune`, which finds each problem's fastest plan and stores it for dispatch."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from typing import Any

from primlib.bench.report.summary import RunSummary, status_line
from primlib.bench.run.result import CaseResult
from primlib.bench.run.tuner import tune
from primlib.bench.text import UsageError
from primlib.cli import flags
from primlib.cli.cases import add_parser, open_engines, read_cases
from primlib.cli.output import follow, say
from primlib.planning import tuning
from primlib.runtime.engine import Engine


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = add_parser(commands, "tune", "find each problem's fastest plan, for dispatch to use from then on")
    add = parser.add_argument
    add("--budget", metavar="SECONDS", type=flags.number, default=10.0, help="for each problem; default 10")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    if not 0 <= options.budget < math.inf:
        raise UsageError(f"--budget is {options.budget}; it must be finite and at least 0")
    cases = read_cases(options, arguments)
    engines = open_engines(cases.settings)
    if Engine("cpu") in engines.values():
        raise UsageError("tune needs an OpenCL engine; the NumPy reference has no plans")
    with tuning.locked() as file:
        say(f"tuning into {file}")
    results = (tune(case, engines[case.settings.engine], options.budget) for case in cases)
    summary = follow(results, cases, _show, _summary_lines)
    say(*_summary_lines(summary))
    return 1 if summary.failed else 0


def _show(result: CaseResult) -> None:
    say(status_line(result), *(f"  {fault}" for fault in result.verdict.faults))


def _summary_lines(summary: RunSummary) -> list[str]:
    counts = summary.counts
    return [f"tests:{counts.total()} tuned:{counts['TUNED']} skipped:{counts['SKIPPED']} failed:{summary.failed}"]
