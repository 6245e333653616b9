"""Reading what --json has saved."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from primlib.bench.report import JSON_VERSION
from primlib.bench.tokens import UsageError

Row = dict[str, Any]


def read_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Each row of any version so far, after its "FILE:LINE: "."""
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                where = f"{path}:{number}: "
                yield where, _row(line, where)


def _row(line: str, where: str) -> Row:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where}this is not a line of JSON: {error}") from None
    match row:
        case {"version": int(version)} if not 1 <= version <= JSON_VERSION:
            raise UsageError(f"{where}version is {version}; this primlib reads rows of versions 1 to {JSON_VERSION}")
        case {"version": int(), "problem": str(), "status": str()}:
            return row
    raise UsageError(f"{where}this is not a row of `primlib bench --json`; it needs version, problem and status")
