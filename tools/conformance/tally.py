"""One file's rows, counted and held to their limits."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.bench.report.saved_results import Row
from tools.conformance.runs import SAMPLE, Run

MAX_UNIMPLEMENTED = {"smoke": 0.02, "ci": 0.05}  # of the valid problems
MAX_COLD_SECONDS = 600
EXCEPTIONS = {  # reported as unimplemented, but left out of that share
    "fp4": r"f4_e\dm\d",
    "e8m0": "e8m0",
    "mx and dynamic scales": r":(mx|dynamic_fp)\b",
    "precomputed reductions": "--attr-precomputed-reductions=",
    "dropout": "--attr-dropout=",
    "sparse encodings": "--encoding=",
    "`--oflag`": "--oflag=",
    "`--alg=wino`": "--alg=wino",
}
_VERIFIED = ("PASSED", "MISTRUSTED")
_UNBUILT = ("UNIMPLEMENTED", "INVALID_ARGUMENTS")  # benchdnn holds both for valid


@dataclass(frozen=True)
class Tally:
    run: Run
    rows: list[Row]

    def count(self, *statuses: str) -> int:
        return sum(row["status"] in statuses for row in self.rows)

    @property
    def unimplemented(self) -> list[Row]:
        return [row for row in self.rows if row["status"] in _UNBUILT]

    @property
    def needs(self) -> Counter[str]:
        return Counter(_exception(row) or _reason(row) for row in self.unimplemented)

    @property
    def share(self) -> float:
        excepted = sum(bool(_exception(row)) for row in self.unimplemented)
        valid = len(self.rows) - self.count("SKIPPED") - excepted
        return (len(self.unimplemented) - excepted) / max(1, valid)

    def faults(self, cases: int | None) -> Iterator[str]:
        """`cases` is the size of benchdnn's file, if that is at hand."""
        indices, limit = {row.get("index") for row in self.rows}, MAX_UNIMPLEMENTED[self.run.kind]
        size = cases or 1 + max((index or 0 for index in indices), default=0)
        if len(indices) < (needed := min(size, SAMPLE) if self.run.kind == "ci" else size):
            yield f"it has {len(indices)} problems, and needs {needed}"
        if wrong := len(self.rows) - self.count(*_VERIFIED, *_UNBUILT, "SKIPPED"):
            yield f"{wrong} problems failed or were not checked"
        ran = [row for row in self.rows if row["status"] in _VERIFIED]
        if not any("total" in row for row in ran) or not all(row.get("impl", "").startswith("cl:") for row in ran):
            yield "it was not verified on OpenCL"
        skips = [row.get("reason", "") for row in self.rows if row["status"] == "SKIPPED"]
        if unfounded := [reason for reason in skips if not re.match("Invalid case: .", reason)]:
            yield f"{len(unfounded)} valid problems were skipped, the first for: {unfounded[0]}"
        if self.share > limit:
            yield f"{self.share:.1%} are unimplemented; the limit is {limit:.0%}"
        if self.run.is_cold and self.run.cold_seconds is None:
            yield "it was not timed from a cold cache"
        elif self.run.is_cold and (seconds := self.run.cold_seconds or 0) > MAX_COLD_SECONDS:
            yield f"it took {seconds:.0f} s from a cold cache; the limit is {MAX_COLD_SECONDS}"


def _exception(row: Row) -> str:
    options = row["problem"].rpartition(" ")[0]
    return next((name for name, pattern in EXCEPTIONS.items() if re.search(pattern, options)), "")


def _reason(row: Row) -> str:
    """Without its place in a batch file and its sizes, so that like reasons count together."""
    reason = re.sub(r"^.*?:\d+: ", "", row.get("reason", ""))
    return re.sub(r"\([\d, ]+\)|\b\d+(x\d+)+\b", "...", reason)
