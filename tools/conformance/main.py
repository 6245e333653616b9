"""The command, and the page that it writes."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from primlib.bench.parse.grammar import expand
from primlib.bench.report.saved_results import read_rows
from primlib.errors import Error
from tools.conformance.runs import DRIVERS, ROOT, SAMPLE, Run
from tools.conformance.tally import EXCEPTIONS, MAX_COLD_SECONDS, MAX_UNIMPLEMENTED, Tally

_PAGE = """\
# Coverage of benchdnn's test files

Each driver ran its whole `test_*_smoke` file of oneDNN's benchdnn, and a sample of {sample} problems (seed 0) from its
`test_*_ci` file. Every element was [verified](bench.md#how-a-case-is-verified) against the NumPy reference.

The engine was {engines}.

{table}

- *Mistrusted* results are right, but so sparse that they prove little. *Skipped* problems are those that benchdnn
  itself calls invalid.
- *Share* is the unimplemented part of the valid problems. Its limit is {smoke:.0%} for smoke and {ci:.0%} for ci.
  It leaves out {exceptions}.
- *Cold* is the file's wall time from empty compiler caches. Its limit is {cold} s.

{verdict}

`tools/coverage --inputs=ONEDNN/tests/benchdnn/inputs --rows=FOLDER` writes this page, and exits with 1 if a limit
is missed. It runs the files whose rows the folder lacks, so it resumes after an interruption.
With `--no-run` it only reads. So it does without `--inputs`, but then it cannot tell that a smoke run was cut short.
"""
_COLUMNS = ("driver", "file", "problems", "passed", "mistrusted", "skipped", "wrong", "unimplemented", "share", "cold")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tools/coverage")
    add = parser.add_argument
    add("drivers", nargs="*", metavar="DRIVER", help="run only these; the page always covers all")
    add("--rows", type=Path, required=True, help="the folder of DRIVER_smoke.jsonl and DRIVER_ci.jsonl")
    add("--inputs", type=Path, help="benchdnn's inputs, a folder for each driver")
    add("--no-run", action="store_true", help="use --inputs only to check that no run was cut short")
    add("--engine", default="opencl")
    add("--jobs", type=int, default=1, help="files at a time, after those that are timed")
    add("--out", type=Path, default=ROOT / "docs/coverage.md")
    options = parser.parse_args(arguments)
    if unknown := set(options.drivers) - set(DRIVERS):
        parser.error(f"{min(unknown)} is not a driver; they are {', '.join(DRIVERS)}")
    runs = [Run(driver, kind, options.rows) for driver in DRIVERS for kind in ("smoke", "ci")]
    try:
        if options.inputs and not options.no_run:
            _perform([run for run in runs if run.driver in (options.drivers or DRIVERS)], options)
        tallies = [Tally(run, list(read_rows(run.rows))) for run in runs if run.rows.exists()]
        if not tallies:
            raise Error(f"{options.rows} has no rows; give --inputs to make them")
        faults = [f"{run.name}: it has not been run" for run in runs if not run.rows.exists()]
        for tally in tallies:
            cases = options.inputs and sum(1 for _ in expand(tally.run.arguments(options.inputs)))
            faults += [f"{tally.run.name}: {fault}" for fault in tally.faults(cases)]
        options.out.write_text(page(tallies, faults), encoding="utf-8")
    except (Error, OSError) as error:
        print(f"tools/coverage: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(*faults, f"wrote {options.out}", sep="\n")
    return int(bool(faults))


def _perform(runs: Sequence[Run], options: argparse.Namespace) -> None:
    options.rows.mkdir(parents=True, exist_ok=True)
    missing = [run for run in runs if not run.rows.exists() or (run.is_cold and run.cold_seconds is None)]
    for jobs, is_cold in ((1, True), (max(1, options.jobs), False)):
        with ThreadPoolExecutor(jobs) as pool:
            group = [run for run in missing if run.is_cold == is_cold]
            list(pool.map(lambda run: run.perform(options.inputs, options.engine), group))


def page(tallies: Sequence[Tally], faults: Sequence[str]) -> str:
    rows = (row for tally in tallies for row in tally.rows)
    engines = dict.fromkeys(f"{row.get('engine')} on {row.get('driver')}" for row in rows if row.get("driver"))
    missed = ["These limits are missed:", "", *(f"- {_text(fault)}" for fault in faults)]
    return _PAGE.format(
        sample=SAMPLE,
        engines=_text(" and ".join(engines)) or "not recorded",
        table="\n".join(f"| {' | '.join(map(str, cells))} |" for cells in _table(tallies)),
        exceptions=", ".join(EXCEPTIONS),
        cold=MAX_COLD_SECONDS,
        verdict="\n".join(missed) if faults else "Every limit is met.",
        **MAX_UNIMPLEMENTED,
    )


def _table(tallies: Sequence[Tally]) -> Iterator[Sequence[object]]:
    yield (*_COLUMNS, "what the unimplemented ones need")
    yield ("---", "---", *["--:"] * (len(_COLUMNS) - 2), "---")
    counts = [
        (len(each.rows), *map(each.count, ("PASSED", "MISTRUSTED", "SKIPPED", "FAILED")), len(each.unimplemented))
        for each in tallies
    ]
    for tally, numbers in zip(tallies, counts):
        run, needs = tally.run, tally.needs.most_common()
        cold = f"{run.cold_seconds:.0f} s" if run.cold_seconds else ""
        listed = "; ".join(f"{need if need in EXCEPTIONS else _text(need)} ({count})" for need, count in needs)
        yield (run.driver, run.kind, *numbers, f"{tally.share:.1%}", cold, listed)
    yield ("all", "", *map(sum, zip(*counts)), "", "", "")


def _text(text: str) -> str:
    return re.sub(r"[\\|*`<\[]", r"\\\g<0>", " ".join(text.split()))
