"""What became of one case on one implementation."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from primlib.bench.case import Case, Skipped
from primlib.bench.run.timing import Timing
from primlib.bench.run.verify import Verdict
from primlib.errors import InvalidArgument, Unimplemented
from primlib.planning.selection import matching
from primlib.runtime.engine import Engine
from primlib.runtime.profiling import PlanInfo

FAILURES = ("FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")
_STATUSES = {
    Skipped: "SKIPPED",
    MemoryError: "SKIPPED",
    Unimplemented: "UNIMPLEMENTED",
    InvalidArgument: "INVALID_ARGUMENTS",
}


@dataclass
class Result:
    case: Case
    status: str = ""  # empty while there is more to do
    reason: str = ""
    engine: Engine | None = None
    impl: str = ""
    plan: PlanInfo | None = None
    source_hash: str = ""
    verdict: Verdict = field(default_factory=Verdict)
    timing: Timing | None = None
    kernels: list[str] = field(default_factory=list)  # a line for each, from -v2 on
    dispatched: bool | None = None  # under --impl=all, whether this is dispatch's own choice
    fastest: tuple[str, float] | None = None  # and the implementation that won, with its min_ms
    folder: Path | None = None  # of --dump
    elapsed_ms: float = 0.0

    def stop(self, error: Exception) -> None:
        self.status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), "FAILED")
        self.reason = " ".join(str(error).split())
        if isinstance(error, Unimplemented) and error.report:
            reasons = {entry.name: entry.reason for entry in error.report.entries if entry.reason}
            asked = matching(list(reasons), self.case.settings.impl) or reasons
            self.reason = "; ".join(f"{name}: {reasons[name]}" for name in asked)
        elif isinstance(error, InvalidArgument):
            self.reason = self.case.where + self.reason

    @property
    def over_fastest(self) -> float:
        """Its time as a multiple of the winner's."""
        return self.timing.min_ms / self.fastest[1] if self.timing and self.fastest else 1.0
