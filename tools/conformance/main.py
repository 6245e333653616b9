"""The command tools/coverage."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from primlib.bench.parse.grammar import expand
from primlib.bench.report.saved_results import read_rows
from primlib.errors import Error
from tools.conformance.page import page
from tools.conformance.runs import DRIVERS, ROOT, FileRun, file_runs
from tools.conformance.tally import Tally


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tools/coverage")
    add = parser.add_argument
    add("drivers", nargs="*", metavar="DRIVER", help="run only these; the page always covers all")
    add("--rows", type=Path, required=True, help="the folder of DRIVER_smoke.jsonl and DRIVER_ci.jsonl")
    add("--inputs", type=Path, help="benchdnn's inputs, a folder for each driver")
    add("--no-run", action="store_true", help="use --inputs only to check that no run was cut short")
    add("--engine", default="opencl")
    add("--unoptimised", action="store_true", help="build kernels with -cl-opt-disable, which is quicker; time nothing")
    add("--jobs", type=int, default=1, help="files at a time, after those that are timed")
    add("--out", type=Path, default=ROOT / "docs/coverage.md")
    options = parser.parse_args(arguments)
    for driver in options.drivers:
        if driver not in DRIVERS:
            parser.error(f"{driver} is not a driver; they are {', '.join(DRIVERS)}")
    runs = file_runs(options.rows)
    try:
        if options.inputs and not options.no_run:
            _run_missing([run for run in runs if run.driver in (options.drivers or DRIVERS)], options)
        tallies = [Tally(list(read_rows(run.rows_path)), run) for run in runs if run.rows_path.exists()]
        if not tallies:
            raise Error(f"{options.rows} has no rows; give --inputs to make them")
        faults = [f"{run.name}: it has not been run" for run in runs if not run.rows_path.exists()]
        for tally in tallies:
            file_size = sum(1 for _ in expand(tally.run.arguments(options.inputs))) if options.inputs else None
            faults += [f"{tally.run.name}: {fault}" for fault in tally.faults(file_size)]
        options.out.write_text(page(tallies, faults), encoding="utf-8")
    except (Error, OSError) as error:
        print(f"tools/coverage: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(*faults, f"wrote {options.out}", sep="\n")
    return 1 if faults else 0


def _run_missing(runs: Sequence[FileRun], options: argparse.Namespace) -> None:
    """Run the files that have no results yet. Those that are timed go first, and alone."""
    options.rows.mkdir(parents=True, exist_ok=True)
    timed = [run for run in runs if run.is_cold and not options.unoptimised]
    for run in timed:
        if not run.rows_path.exists() or run.cold_seconds is None:
            run.perform(options.inputs, options.engine)
    untimed = [run for run in runs if run not in timed and not run.rows_path.exists()]
    with ThreadPoolExecutor(max(1, options.jobs)) as pool:
        list(pool.map(lambda run: run.perform(options.inputs, options.engine, options.unoptimised), untimed))
