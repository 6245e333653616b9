"""The fuzzer's log, which has a line of JSON for each seed, and its summary."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.fuzzing.check import DISPATCH, ImplementationRun

VERSION = 1


@dataclass(frozen=True)
class SeedRecord:
    seed: int
    digest: str
    kind: str  # the op's class
    seconds: float
    runs: list[ImplementationRun]

    @property
    def failures(self) -> list[ImplementationRun]:
        return [run for run in self.runs if run.faults]

    def append_to(self, path: Path) -> None:
        """Add the record to a log. The line break comes first, so that a line cut short spoils no other."""
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps({"version": VERSION, **dataclasses.asdict(self)}))


def read(paths: Iterable[Path]) -> dict[int, SeedRecord]:
    """Return the last record of each seed in these logs."""
    records = {}
    for path in paths:
        for line in path.read_text(encoding="utf-8").splitlines():
            with contextlib.suppress(json.JSONDecodeError):
                row = json.loads(line)
                if row.pop("version") == VERSION:
                    row["runs"] = [ImplementationRun(**run) for run in row["runs"]]
                    records[row["seed"]] = SeedRecord(**row)
    return records


def summary(records: Collection[SeedRecord]) -> Iterator[str]:
    """Yield a line for each implementation, and then the totals."""
    runs = [run for record in records for run in record.runs]
    counts = Counter(run.impl for run in runs)
    failures = Counter(run.impl for run in runs if run.faults)
    for impl, count in sorted(counts.items()):
        failed = f", {failures[impl]} failed" if failures[impl] else ""
        yield f"{impl:44}{count:7} runs{failed}"
    problems = {record.digest for record in records if any(run.impl != DISPATCH for run in record.runs)}
    programs = {program for run in runs for program in run.programs}
    yield (
        f"seeds:{len(records)} problems:{len(problems)} runs:{len(runs)} programs:{len(programs)} "
        f"failures:{failures.total()} seconds:{sum(record.seconds for record in records):.0f}"
    )
