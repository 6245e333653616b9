"""Counting the results of a test file, and checking them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.bench.report.saved_results import Row
from tools.conformance.runs import SAMPLE, FileRun

MAX_COLD_SECONDS = 600
# Of the valid problems that need none of the known gaps, this share may be unimplemented.
MAX_OTHER_GAPS = {"smoke": 0.02, "ci": 0.05}
# The features that primlib is known to lack in whole or in part, each with a pattern for the options that ask for it.
KNOWN_GAPS = {
    "fp4": r"f4_e\dm\d",
    "e8m0": "e8m0",
    "mx and dynamic scales": r":(mx|dynamic_fp)\b",
    "precomputed reductions": "--attr-precomputed-reductions=",
    "dropout": "--attr-dropout=",
    "the packed sparse encoding": "--encoding=:packed",
    "`--oflag`": "--oflag=",
    "`--alg=wino`": "--alg=wino",
}
_VERIFIED = ("PASSED", "MISTRUSTED")
_UNIMPLEMENTED = ("UNIMPLEMENTED", "INVALID_ARGUMENTS")  # benchdnn holds the problems of both to be valid


@dataclass(frozen=True)
class Counts:
    """Some rows of `primlib bench --json`, and what they add up to."""

    rows: list[Row]

    def count(self, *statuses: str) -> int:
        return sum(row["status"] in statuses for row in self.rows)

    @property
    def valid(self) -> int:
        return len(self.rows) - self.count("SKIPPED")

    @property
    def unimplemented(self) -> list[Row]:
        return [row for row in self.rows if row["status"] in _UNIMPLEMENTED]

    @property
    def share(self) -> float:
        """The share of the valid problems that are unimplemented, for whatever reason."""
        return len(self.unimplemented) / max(1, self.valid)

    @property
    def needs(self) -> Counter[str]:
        """How many unimplemented problems need each known gap, or have each other reason."""
        return Counter(_known_gap(row) or _reason(row) for row in self.unimplemented)


@dataclass(frozen=True)
class Tally(Counts):
    """The rows of one test file."""

    run: FileRun

    def faults(self, file_size: int | None) -> Iterator[str]:
        """Yield a line for each check that fails. `file_size` counts the problems of the file, if that is at hand."""
        yield from self._check_complete(file_size)
        yield from self._check_verified()
        yield from self._check_other_gaps()
        if self.run.is_cold:
            yield from self._check_cold_time()

    def _check_complete(self, file_size: int | None) -> Iterator[str]:
        indices = {row.get("index") or 0 for row in self.rows}
        needed = file_size or 1 + max(indices, default=0)
        if self.run.kind == "ci":
            needed = min(needed, SAMPLE)
        if len(indices) < needed:
            yield f"it has {len(indices)} problems, and needs {needed}"

    def _check_verified(self) -> Iterator[str]:
        wrong = self.valid - self.count(*_VERIFIED, *_UNIMPLEMENTED)
        if wrong:
            yield f"{wrong} problems failed or were not checked"
        ran = [row for row in self.rows if row["status"] in _VERIFIED]
        was_compared = any("total" in row for row in ran)
        if not was_compared or not all(row.get("impl", "").startswith("cl:") for row in ran):
            yield "it was not verified on OpenCL"
        reasons = [row.get("reason", "") for row in self.rows if row["status"] == "SKIPPED"]
        unfounded = [reason for reason in reasons if not re.match("Invalid case: .", reason)]
        if unfounded:
            yield f"{len(unfounded)} valid problems were skipped, the first for: {unfounded[0]}"

    def _check_other_gaps(self) -> Iterator[str]:
        known = sum(1 for row in self.unimplemented if _known_gap(row))
        share = (len(self.unimplemented) - known) / max(1, self.valid - known)
        limit = MAX_OTHER_GAPS[self.run.kind]
        if share > limit:
            yield f"{share:.1%} are unimplemented besides the known gaps; the limit is {limit:.0%}"

    def _check_cold_time(self) -> Iterator[str]:
        seconds = self.run.cold_seconds
        if seconds is None:
            yield "it was not timed from a cold cache"
        elif seconds > MAX_COLD_SECONDS:
            yield f"it took {seconds:.0f} s from a cold cache; the limit is {MAX_COLD_SECONDS}"


def _known_gap(row: Row) -> str:
    """Name the first known gap that the row's options ask for, or return ""."""
    options, _, _ = row["problem"].rpartition(" ")
    return next((name for name, pattern in KNOWN_GAPS.items() if re.search(pattern, options)), "")


def _reason(row: Row) -> str:
    """Return the row's reason without its place in a batch file and its sizes, so that like reasons count together."""
    reason = re.sub(r"^.*?:\d+: ", "", row.get("reason", ""))
    return re.sub(r"\([\d, ]+\)|\b\d+(x\d+)+\b", "...", reason)
