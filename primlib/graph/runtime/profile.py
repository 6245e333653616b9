"""The times of a program's steps, as a table or a Chrome trace."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from primlib.graph.files import FilePath


@dataclass(frozen=True)
class StepTime:
    operation: str  # the step's line in the listing
    implementation: str
    scope: str
    seconds: float


@dataclass(frozen=True)
class Profile:
    """The time of each step of a program, in order."""

    steps: tuple[StepTime, ...]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def save_trace(self, path: FilePath) -> None:
        """Write the steps end to end, in the JSON that chrome://tracing and Perfetto open."""
        events = []
        start = 0.0
        for step in self.steps:
            events.append(
                {
                    "name": step.implementation,
                    "cat": step.scope,
                    "ph": "X",  # an event with a duration
                    "pid": 0,
                    "tid": 0,
                    "ts": start * 1e6,
                    "dur": step.seconds * 1e6,
                    "args": {"operation": step.operation},
                }
            )
            start += step.seconds
        Path(path).write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}), "utf-8")

    def __str__(self) -> str:
        total = self.seconds
        lines = [f"{'ms':>10} {'share':>6}  operation"]
        for step in self.steps:
            lines.append(f"{step.seconds * 1e3:10.3f} {step.seconds / (total or 1):6.1%}  {step.operation}")
        lines.append(f"{total * 1e3:10.3f} {'':6}  in all")
        return "\n".join(lines)
