"""Counting the results of a test file, and checking them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.bench.report.saved_results import Row
from tools.conformance.runs import SAMPLE, FileRun

MAX_COLD_SECONDS = 600
MAX_UNIMPLEMENTED = 0.01  # of the valid problems of a file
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
        """How many unimplemented problems have each reason."""
        return Counter(_reason(row) for row in self.unimplemented)


@dataclass(frozen=True)
class Tally(Counts):
    """The rows of one test file."""

    run: FileRun

    def faults(self, file_size: int | None) -> Iterator[str]:
        """Yield a line for each check that fails. `file_size` counts the problems of the file, if that is at hand."""
        yield from self._check_complete(file_size)
        yield from self._check_verified()
        yield from self._check_share()
        if self.run.is_cold and not self.run.was_unoptimised:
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

    def _check_share(self) -> Iterator[str]:
        if self.share > MAX_UNIMPLEMENTED:
            yield f"{self.share:.1%} are unimplemented; the limit is {MAX_UNIMPLEMENTED:.0%}"

    def _check_cold_time(self) -> Iterator[str]:
        seconds = self.run.cold_seconds
        if seconds is None:
            yield "it was not timed from a cold cache"
        elif seconds > MAX_COLD_SECONDS:
            yield f"it took {seconds:.0f} s from a cold cache; the limit is {MAX_COLD_SECONDS}"


def _reason(row: Row) -> str:
    """Return the row's reason without its place in a batch file and its sizes, so that like reasons count together."""
    if "--alg=wino" in row["problem"].split():  # the reason lists every implementation
        return "Winograd's algorithm where it does not apply"
    reason = re.sub(r"^.*?:\d+: ", "", row.get("reason", ""))
    return re.sub(r"\([\d, ]+\)|\b\d+(x\d+)+\b", "...", reason)
