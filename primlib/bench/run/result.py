"""What became of one case on one implementation."""

from __future__ import annotations

import sysconfig
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from primlib.bench.parse.case import Case, Skipped
from primlib.bench.run.timing import BurstTiming
from primlib.bench.run.verify import Verdict
from primlib.errors import Error, InvalidArgument, Unimplemented
from primlib.planning.selection import matching
from primlib.runtime.engine import Engine
from primlib.runtime.profiling import PlanInfo

FAILURES = ("FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")
_LIBRARY_FOLDERS = (str(Path(__file__).parents[2]), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")
_STATUS_OF_ERROR = {
    Skipped: "SKIPPED",
    MemoryError: "SKIPPED",
    Unimplemented: "UNIMPLEMENTED",
    InvalidArgument: "INVALID_ARGUMENTS",
}


@dataclass
class CaseResult:
    """The record that the runner or the tuner fills in, and that the reports read."""

    case: Case
    status: str = ""  # empty until the case has ended
    reason: str = ""
    engine: Engine | None = None
    impl: str = ""
    plan: PlanInfo | None = None
    source_hash: str = ""
    verdict: Verdict = field(default_factory=Verdict)
    timing: BurstTiming | None = None
    kernels: list[str] = field(default_factory=list)  # under -v2, a line for each kernel
    dispatched: bool | None = None  # under --impl=all, whether this implementation is dispatch's own choice
    fastest: CaseResult | None = field(default=None, repr=False, compare=False)  # under --impl=all, the winner
    folder: Path | None = None  # where --dump wrote the case
    elapsed_ms: float = 0.0
    planning_ms: float = 0.0
    building_ms: float = 0.0  # to render the kernels, and under --perf-template also to compile them

    def stop(self, error: Exception) -> None:
        """End the case with the status and the reason that the error calls for."""
        self.status = next((status for kind, status in _STATUS_OF_ERROR.items() if isinstance(error, kind)), "FAILED")
        self.reason = " | ".join(" ".join(line.split()) for line in str(error).splitlines() if line.strip())
        if isinstance(error, Unimplemented) and error.report:
            reasons = {entry.name: entry.reason for entry in error.report.entries if entry.reason}
            asked_for = matching(list(reasons), self.case.settings.impl) or list(reasons)
            self.reason = "; ".join(f"{name}: {reasons[name]}" for name in asked_for)
        elif isinstance(error, InvalidArgument):
            self.reason = self.case.where + self.reason
        elif not isinstance(error, (Error, MemoryError)):
            self.reason = f"{_origin(error)}: {type(error).__name__}: {self.reason}"

    @property
    def over_fastest(self) -> float:
        """This result's time as a multiple of the winner's."""
        if self.timing and self.fastest and self.fastest.timing:
            return self.timing.min_ms / self.fastest.timing.min_ms
        return 1.0


def _origin(error: Exception) -> str:
    """Return FILE:LINE of the last frame that is not in a library, which is a plug-in's, or else of the very last."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_FOLDERS)]
    frame = (outside or frames)[-1]
    return f"{frame.filename}:{frame.lineno}"
