"""The command `primlib dispatch`, which shows which implementation takes a problem, and why the others do not."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.syntax import Syntax

from primlib.bench.parse.case import Case, Skipped
from primlib.bench.parse.selection import CaseSelection
from primlib.bench.text import UsageError
from primlib.cli.cases import add_parser, open_engines, read_cases
from primlib.cli.output import say
from primlib.errors import InvalidArgument, Unimplemented
from primlib.planning.dispatch import Report, dispatch
from primlib.planning.primitive import Primitive
from primlib.runtime.engine import Engine

JSON_VERSION = 1


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = add_parser(commands, "dispatch", "show which implementation takes a problem, and why not the others")
    add = parser.add_argument
    add("--source", action="store_true", help="print the chosen implementation's OpenCL C")
    add("--json", action="store_true", help="print one JSON object per line and case")
    add("--device-profile", metavar="NAME_OR_FILE", help="plan for an absent device: h100, or from `devices --json`")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    cases, failed = read_cases(options, arguments), False
    engines = _engines(cases, options.device_profile)
    for case in cases:
        engine, report, reason = engines[case.settings.engine], Report("", ()), ""
        try:
            report = dispatch(engine, case.op, case.attr, impl=case.forced_impl(engine))
            failed |= not _chosen(report)
        except (Skipped, Unimplemented) as error:
            reason = str(error)
            failed |= isinstance(error, Unimplemented)
        except InvalidArgument as error:
            raise UsageError(f"{case.where}{case.problem.text}: {error}") from None
        source = _source(case, engine) if options.source and _chosen(report) else ""
        if options.json:
            print(json.dumps(_record(case, engine, report, reason) | ({"source": source} if options.source else {})))
        else:
            say(case.repro, *([f"  {reason}"] if reason else str(report).splitlines()))
            _show(source)
    return int(failed)


def _engines(cases: CaseSelection, profile: str | None) -> dict[str | None, Engine]:
    if profile is None:
        return open_engines(cases.settings)
    from primlib.cl.profiles import profile_engine

    if any(settings.engine for settings in cases.settings):
        raise UsageError("--device-profile stands in for an engine; give it or --engine, not both")
    return {None: profile_engine(os.path.expanduser(profile))}


def _chosen(report: Report) -> str | None:
    return next((entry.name for entry in report.entries if entry.status == "chosen"), None)


def _record(case: Case, engine: Engine, report: Report, reason: str) -> dict[str, Any]:
    entries = [
        {"name": entry.name, "status": entry.status, "reason": entry.reason}
        | ({"plan": entry.plan.label, "plan_origin": entry.plan.origin} if entry.plan else {})
        for entry in report.entries
    ]
    fields = {"version": JSON_VERSION, "problem": case.canonical, "name": case.name, "engine": engine.name}
    return fields | {"impl": _chosen(report), "reason": reason, "entries": entries}


def _source(case: Case, engine: Engine) -> str:
    """Rendered on a stand-in for the device, which compiles nothing."""
    if engine.backend.device is None:
        return "// The NumPy reference has no OpenCL source."
    from primlib.cl.profiles import ProfileBackend

    return Primitive(case.primitive_desc(Engine._on(ProfileBackend(engine.backend.device)))).source


def _show(source: str) -> None:
    if source and sys.stdout.isatty():
        Console().print(Syntax(source, "c", background_color="default", word_wrap=True))
    elif source:
        print(source)
