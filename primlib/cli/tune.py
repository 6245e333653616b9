"""primlib tune"""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from typing import Any

from primlib import tuning
from primlib.bench import report
from primlib.bench.options import number
from primlib.bench.tokens import UsageError
from primlib.bench.tuner import tune
from primlib.cli.bench import with_progress
from primlib.cli.cases import add_parser, read_cases
from primlib.engine import Engine


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = add_parser(commands, "tune", "find each problem's fastest plan, for dispatch to use from then on")
    parser.add_argument("--budget", metavar="SECONDS", type=number, default=10.0, help="for each problem; default 10")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    if not 0 <= options.budget < math.inf:
        raise UsageError(f"--budget is {options.budget}; it must be finite and at least 0")
    cases = read_cases(options, arguments)
    engines = {kind: Engine(kind) for kind in {case.settings.engine for case in cases}}
    if Engine("cpu") in engines.values():
        raise UsageError("tune needs an OpenCL engine; the NumPy reference has no plans")
    with tuning.locked() as file:
        print(f"tuning into {file}", flush=True)
    summary = report.Summary()
    results = (tune(case, engines[case.settings.engine], options.budget) for case in cases)
    for result in with_progress(results, cases, summary):
        print(report.status_line(result), *(f"  {fault}" for fault in result.verdict.faults), sep="\n", flush=True)
    counts = summary.counts
    print(f"tests:{counts.total()} tuned:{counts['TUNED']} skipped:{counts['SKIPPED']} failed:{summary.failed}")
    return int(summary.failed > 0)
