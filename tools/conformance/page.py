"""The text of docs/coverage.md."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tools.conformance.runs import SAMPLE
from tools.conformance.tally import KNOWN_GAPS, MAX_COLD_SECONDS, MAX_OTHER_GAPS, Counts, Tally

_PAGE = """\
# Coverage of benchdnn's test files

oneDNN tests itself with a tool called benchdnn, and `primlib bench` reads that tool's test files. This page counts how
many of their problems primlib computes. Each driver ran its whole `test_*_smoke` file, and a sample of
{sample} problems (with seed 0) from its larger `test_*_ci` file. Every element of every output was
[verified](bench.md#how-a-case-is-verified) against the NumPy reference.

Of the {valid:,} valid problems, {wrong} gave a wrong result, and {unimplemented:,} ({share:.1%}) are unimplemented.
{worst}

The engine was {engines}.

{table}

## How to read the table

- A *mistrusted* result is right, but so much of it is zero that the agreement proves little.
- A *skipped* problem is one that benchdnn itself calls invalid. All other problems are valid.
- The *share* is the number of unimplemented problems divided by the number of valid ones, whatever they need.
- *Cold* is the wall time that the file took with empty compiler caches. Only some files are timed.

## What the tool checks

No problem may give a wrong result, and a timed file may take at most {cold} s.

These features are known gaps: {gaps}.
Problems that need one of them count in the table, but do not make the check fail. Of the other valid problems, at most
{smoke:.0%} of a smoke file and {ci:.0%} of a ci file may be unimplemented.

{verdict}

## Writing this page

The command `tools/coverage --inputs=ONEDNN/tests/benchdnn/inputs --rows=FOLDER` runs the files, keeps their results in
the folder, and writes this page. It exits with 1 if a check fails. It runs only the files whose results the folder
lacks, so it resumes after an interruption.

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
        valid=total.valid,
        wrong=total.count("FAILED"),
        unimplemented=len(total.unimplemented),
        share=total.share,
        worst=_largest_gap(tallies),
        engines=_escape(" and ".join(engines)) or "not recorded",
        table="\n".join(f"| {' | '.join(map(str, cells))} |" for cells in _table(tallies)),
        gaps=", ".join(KNOWN_GAPS),
        cold=MAX_COLD_SECONDS,
        verdict=failures if faults else "Every check passes.",
        **MAX_OTHER_GAPS,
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
    yield ("driver", "file", *_COUNTS, "share", "cold", "what the unimplemented ones need")
    yield ("---", "---", *["--:"] * (len(_COUNTS) + 2), "---")
    for tally in tallies:
        run = tally.run
        cold = f"{run.cold_seconds:.0f} s" if run.cold_seconds else ""
        yield (run.driver, run.kind, *_figures(tally), cold, _needs(tally))
    total = _total(tallies)
    yield ("all", "", *_figures(total), "", _needs(total))


def _figures(counts: Counts) -> list[object]:
    by_status = [counts.count(status) for status in ("PASSED", "MISTRUSTED", "SKIPPED", "FAILED")]
    return [len(counts.rows), *by_status, len(counts.unimplemented), f"{counts.share:.1%}"]


def _needs(counts: Counts) -> str:
    needs = counts.needs.most_common()
    return "; ".join(f"{need if need in KNOWN_GAPS else _escape(need)} ({count})" for need, count in needs)


def _escape(text: str) -> str:
    """Return the text on one line, with a backslash before whatever Markdown would read as markup."""
    return re.sub(r"[\\|*`<\[]", r"\\\g<0>", " ".join(text.split()))
