"""A program's steps as text, and their times as a table or a Chrome trace."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from primlib.graph.files import FilePath
from primlib.graph.runtime.steps import Block, Place, Step


@dataclass(frozen=True)
class Timing:
    operation: str  # its line in the listing
    implementation: str
    scope: str
    seconds: float


@dataclass(frozen=True)
class Profile:
    steps: tuple[Timing, ...]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def save_trace(self, path: FilePath) -> None:
        """Write the steps end to end, in the JSON that chrome://tracing and Perfetto open."""
        starts = accumulate((step.seconds for step in self.steps), initial=0.0)
        events = [
            {"name": step.implementation, "cat": step.scope, "ph": "X", "pid": 0, "tid": 0}
            | {"ts": start * 1e6, "dur": step.seconds * 1e6, "args": {"operation": step.operation}}
            for step, start in zip(self.steps, starts)
        ]
        Path(path).write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}), "utf-8")

    def __str__(self) -> str:
        rows = (f"{s.seconds * 1e3:10.3f} {s.seconds / (self.seconds or 1):6.1%}  {s.operation}" for s in self.steps)
        return "\n".join([f"{'ms':>10} {'share':>6}  operation", *rows, f"{self.seconds * 1e3:10.3f} {'':6}  in all"])


def listing(steps: Sequence[Step], implementations: Sequence[str]) -> list[str]:
    """A line for each step. Temporaries are t0, t1..., so a step that runs in place has one name on both sides."""
    numbers: dict[Block, int] = {}

    def spell(place: Place) -> str:
        block = place.block
        name = {"temporary": "t", "constant": "c"}.get(block.kind)
        name = f"{name}{numbers.setdefault(block, len(numbers))}" if name else repr(block.name)
        return f"{name}+{place.offset}" if place.offset else name

    lines = []
    for step, implementation in zip(steps, implementations):
        op, places, written = step.pd.op, step.places, (*step.outputs, "scratchpad")
        inputs = [f"{name}={spell(at)}" for name, at in places.items() if name not in written]
        results = ", ".join(f"{spell(places[name])} {places[name].desc}" for name in step.outputs)
        kind = type(op).__name__ + "".join(f"+{type(post_op).__name__}" for post_op in step.pd.attr.post_ops)
        algorithm = [step.pd.algorithm] if step.pd.algorithm else []
        scope = f" in {step.scope!r}" if step.scope else ""
        lines.append(f"{results} = {kind}({', '.join([*algorithm, *inputs])})  # {implementation}{scope}")
    return lines
