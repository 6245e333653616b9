"""Reading what --json has saved."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from primlib.bench.report.summary import JSON_VERSION
from primlib.bench.text import UsageError, brief, numbered_lines
from primlib.errors import InvalidArgument, check_type

Row = dict[str, Any]

_TYPES = {"index": int, "dispatched": bool} | dict.fromkeys(("reason", "impl", "engine", "device", "driver"), str)
_RANGES = {"min_ms": (1e-12, 1e12), "avg_ms": (1e-12, 1e12), "spread": (0, 1e12)}


def read_rows(path: Path) -> Iterator[Row]:
    """Each row, of any version so far."""
    for number, line in numbered_lines(path):
        try:
            yield _checked(json.loads(line))
        except InvalidArgument as error:
            raise UsageError(f"{path}:{number}: {brief(error)}") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}:{number}: this is not a line of JSON in UTF-8: {error}") from None


def _checked(row: Any) -> Row:
    match row:
        case {"version": int(version)} if not 1 <= version <= JSON_VERSION:
            raise InvalidArgument(f"version is {version}; this primlib reads rows of versions 1 to {JSON_VERSION}")
        case {"version": int(), "problem": str(), "status": str()}:
            for name, value in row.items():
                check_type(name, value, _TYPES.get(name, object))
                if name in _RANGES:
                    _check_number(name, value, *_RANGES[name])
            return row
    raise InvalidArgument("this is not a row of `primlib bench --json`; it needs version, problem and status")


def _check_number(name: str, value: Any, low: float, high: float) -> None:
    if type(value) not in (int, float) or not low <= value <= high:
        raise InvalidArgument(f"{name} is {value!r}; it must be a number from {low:g} to {high:g}")
