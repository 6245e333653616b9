"""A run's results: a line of JSON for each seed."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.fuzzing.check import Run

VERSION = 1


@dataclass(frozen=True)
class Record:
    seed: int
    digest: str
    kind: str  # the op's class
    seconds: float
    runs: list[Run]

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.runs if run.faults]

    def append_to(self, path: Path) -> None:
        """The line break comes first, so that a line that a kill has cut short spoils no other."""
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps({"version": VERSION, **dataclasses.asdict(self)}))


def read(paths: Iterable[Path]) -> dict[int, Record]:
    """The last record of each seed."""
    records = {}
    for path in paths:
        for line in path.read_text(encoding="utf-8").splitlines():
            with contextlib.suppress(json.JSONDecodeError):
                row = json.loads(line)
                if row.pop("version") == VERSION:
                    records[row["seed"]] = Record(**row | {"runs": [Run(**run) for run in row["runs"]]})
    return records


def summary(records: Collection[Record]) -> Iterator[str]:
    runs = [run for record in records for run in record.runs]
    counts, failed = Counter(run.impl for run in runs), Counter(run.impl for run in runs if run.faults)
    for impl, count in sorted(counts.items()):
        yield f"{impl:44}{count:7} runs" + f", {failed[impl]} failed" * (impl in failed)
    problems = {record.digest for record in records if record.runs}
    programs = {program for run in runs for program in run.programs}
    yield (
        f"seeds:{len(records)} problems:{len(problems)} runs:{len(runs)} programs:{len(programs)} "
        f"failures:{failed.total()} seconds:{sum(record.seconds for record in records):.0f}"
    )
