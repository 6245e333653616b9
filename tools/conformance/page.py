"""The text of docs/coverage.md."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tools.conformance.runs import SAMPLE
from tools.conformance.tally import MAX_COLD_SECONDS, MAX_UNIMPLEMENTED, Counts, Tally

_PAGE = """\
# Coverage of benchdnn's test files

oneDNN tests itself with a tool called benchdnn, and `primlib bench` reads that tool's test files. This page counts how
many of their problems primlib computes. Each driver ran its whole `test_*_smoke` file, and a sample of
{sample} problems (with seed 0) from each larger `test_*_ci` file. Every element of every output was
[verified](bench.md#how-a-case-is-verified) against the NumPy reference.

Of the {valid:,} valid problems, {wrong} gave a wrong result, and {unimplemented:,} ({share:.1%}) are unimplemented.
{worst}

The engine was {engines}.
Of the {files} files, {unoptimised} ran with unoptimised builds, and {timed} were timed from cold caches.

{table}

## How to read the table

- A *mistrusted* result is right, but so much of it is zero that the agreement proves little.
- A *skipped* problem is one that benchdnn itself calls invalid. All other problems are valid.
- The *share* is the number of unimplemented problems divided by the number of valid ones, whatever they need.
- *Cold* is the wall time that the file took with empty compiler caches. Only some files are timed.
- An *unoptimised* build has the same plans and sources, compiled with `-cl-opt-disable`. It is several times quicker to
  build, but cannot show a fault that only the driver's optimiser brings out.

## What the tool checks

No problem may give a wrong result, at most {limit:.0%} of a file's valid problems may be unimplemented, and a timed
file may take at most {cold} s.

{verdict}

## Writing this page

The command `tools/coverage --inputs=ONEDNN/tests/benchdnn/inputs --rows=FOLDER` runs the files, keeps their results in
the folder, and writes this page. It exits with 1 if a check fails. It runs only the files whose results the folder
lacks, so it resumes after an interruption. With `--unoptimised`, those files get unoptimised builds and no timing.

With `--no-run`, the command runs nothing and writes the page from the results that the folder has. It also runs nothing
if `--inputs` is left out, but then it cannot notice that a smoke file's results are incomplete.
"""
_COUNTS = ("problems", "passed", "mistrusted", "skipped", "wrong", "unimplemented")


def page(tallies: Sequence[Tally], faults: Sequence[str]) -> str:
    """Return the page for these files. `faults` are the checks that they fail."""
    total = _total(tallies)
    engines = dict.fromkeys(f"{row.get('engine')} on {row['driver']}" for row in total.rows if row.get("driver"))
    failures = "\n".join(["These checks fail:", "", *(f"- {_escape(fault)}" for fault in faults)])
    return _PAGE.format(
        sample=SAMPLE,
        files=len(tallies),
        unoptimised=sum(tally.run.was_unoptimised for tally in tallies),
        timed=sum(tally.run.cold_seconds is not None for tally in tallies),
        valid=total.valid,
        wrong=total.count("FAILED"),
        unimplemented=len(total.unimplemented),
        share=total.share,
        worst=_largest_gap(tallies),
        engines=_escape(" and ".join(engines)) or "not recorded",
        table="\n".join(f"| {' | '.join(map(str, cells))} |" for cells in _table(tallies)),
        cold=MAX_COLD_SECONDS,
        verdict=failures if faults else "Every check passes.",
        limit=MAX_UNIMPLEMENTED,
    )


def _total(tallies: Sequence[Tally]) -> Counts:
    return Counts([row for tally in tallies for row in tally.rows])


def _largest_gap(tallies: Sequence[Tally]) -> str:
    worst = max(tallies, key=lambda tally: tally.share)
    if not worst.unimplemented:
        return "No file has a gap."
    counts = f"{len(worst.unimplemented)} of {worst.valid} valid problems ({worst.share:.1%})"
    return f"The largest gap is in the {worst.run.kind} file of {worst.run.driver}, with {counts}."


def _table(tallies: Sequence[Tally]) -> Iterator[Sequence[object]]:
    yield ("driver", "file", *_COUNTS, "share", "cold", "build", "what the unimplemented ones need")
    yield ("---", "---", *["--:"] * (len(_COUNTS) + 2), "---", "---")
    for tally in tallies:
        run = tally.run
        cold = f"{run.cold_seconds:.0f} s" if run.cold_seconds else ""
        build = "unoptimised" if run.was_unoptimised else "usual"
        yield (run.driver, run.name.removeprefix(f"{run.driver}_"), *_figures(tally), cold, build, _needs(tally))
    total = _total(tallies)
    yield ("all", "", *_figures(total), "", "", _needs(total))


def _figures(counts: Counts) -> list[object]:
    by_status = [counts.count(status) for status in ("PASSED", "MISTRUSTED", "SKIPPED", "FAILED")]
    return [len(counts.rows), *by_status, len(counts.unimplemented), f"{counts.share:.1%}"]


def _needs(counts: Counts) -> str:
    needs = counts.needs.most_common()
    return "; ".join(f"{_escape(need)} ({count})" for need, count in needs)


def _escape(text: str) -> str:
    """Return the text on one line, with a backslash before whatever Markdown would read as markup."""
    return re.sub(r"[\\|*`<\[]", r"\\\g<0>", " ".join(text.split()))
