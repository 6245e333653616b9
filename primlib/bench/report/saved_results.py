"""The rows of --json: one line of JSON for each result. This file makes them and reads them back."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from primlib import __version__
from primlib.bench.run.result import CaseResult
from primlib.bench.text import UsageError, brief, numbered_lines
from primlib.errors import InvalidArgument, check_type

Row = dict[str, Any]

JSON_VERSION = 2
_FIELD_TYPES = {"index": int, "dispatched": bool} | dict.fromkeys(("reason", "impl", "engine", "device", "driver"), str)
_FIELD_RANGES = {"min_ms": (1e-12, 1e12), "avg_ms": (1e-12, 1e12), "spread": (0, 1e12)}


def to_row(result: CaseResult) -> Row:
    case = result.case
    device = result.engine.backend.device if result.engine else None
    row = {
        "version": JSON_VERSION,
        "library_version": __version__,
        "index": case.index,
        "problem": case.canonical,
        "repro": case.repro,
        "name": case.name,
        "status": result.status,
        "reason": result.reason,
        "engine": result.engine.name if result.engine else "",
        "device": device.name if device else "",
        "driver": device.driver if device else "",
        "impl": result.impl,
        "plan": result.plan.label if result.plan else "",
        "plan_origin": result.plan.origin if result.plan else "",
        "source_hash": result.source_hash,
    }
    verdict = result.verdict
    if verdict.total or verdict.faults:
        row |= {"errors": verdict.errors, "total": verdict.total, "faults": verdict.faults}
    if result.timing:
        row |= dataclasses.asdict(result.timing)
        row["cold_cache"] = case.settings.cold_cache
        row |= {"flops": case.flops, "bytes": case.bytes, "gflops": case.flops / result.timing.min_ms / 1e6}
    if result.dispatched is not None:
        row["dispatched"] = result.dispatched
        if result.timing:
            row["over_fastest"] = result.over_fastest
    return row


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a file, which may be of any version so far."""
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
                check_type(name, value, _FIELD_TYPES.get(name, object))
                if name in _FIELD_RANGES:
                    _check_number(name, value, *_FIELD_RANGES[name])
            return row
    raise InvalidArgument("this is not a row of `primlib bench --json`; it needs version, problem and status")


def _check_number(name: str, value: Any, low: float, high: float) -> None:
    if type(value) not in (int, float) or not low <= value <= high:
        raise InvalidArgument(f"{name} is {value!r}; it must be a number from {low:g} to {high:g}")
