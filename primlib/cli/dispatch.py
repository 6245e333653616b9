"""The command `primlib dispatch`, which shows which implementation takes a problem, and why the others do not."""

from __future__ import annotations

import argparse
import json
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.syntax import Syntax

from primlib.attr import Attr
from primlib.bench.notation.attributes import spell_attr
from primlib.bench.parse.case import Case, Skipped
from primlib.bench.parse.selection import CaseSelection
from primlib.bench.text import UsageError
from primlib.cli.cases import add_parser, open_engines, read_cases
from primlib.cli.output import say
from primlib.errors import Error, InvalidArgument
from primlib.planning.dispatch import dispatch
from primlib.planning.primitive import PrimitiveDesc
from primlib.planning.report import Report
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
    cases = read_cases(options, arguments)
    engines = _engines(cases, options.device_profile)
    tally = _Tally()
    failed = False
    for case in cases:
        engine = engines[case.settings.engine]
        report = Report("", ())
        reason = ""  # why the case did not even reach dispatch
        is_skipped = False
        try:
            report = dispatch(engine, case.op, case.attr, impl=case.forced_impl(engine))
            failed |= _chosen(report) is None
        except InvalidArgument as error:
            raise UsageError(f"{case.where}{case.problem.text}: {error}") from None
        except (Skipped, Error) as error:  # such as that of a plug-in's planner
            reason = str(error)
            is_skipped = isinstance(error, Skipped)
            failed |= not is_skipped
        pd = case.primitive_desc(engine) if options.source and _chosen(report) else None
        if options.json:
            row = _to_row(case, engine, report, reason)
            if options.source:
                row["source"] = "\n".join(_sources(pd)) if pd else ""
            print(json.dumps(row))
        else:
            if tally.cases:
                say("")
            say(case.repro, *(textwrap.indent(reason, "  ") or str(report)).splitlines())
            if pd:
                _print_sources(pd)
            tally.add(case, report, is_skipped)
    if tally.cases > 1:
        say("", *tally.lines())
    return 1 if failed else 0


class _Tally:
    """The summary that ends a batch: how many cases each implementation takes, and which cases need a look."""

    def __init__(self) -> None:
        self.cases = 0
        self._counts: Counter[str] = Counter()
        self._on_generic_kernel: list[str] = []
        self._unimplemented: list[str] = []

    def add(self, case: Case, report: Report, is_skipped: bool) -> None:
        self.cases += 1
        self._counts[_chosen(report) or ("skipped" if is_skipped else "unimplemented")] += 1
        if report.is_on_generic_kernel:
            self._on_generic_kernel.append(case.repro)
        elif not report.chosen and not is_skipped:
            self._unimplemented.append(case.repro)

    def lines(self) -> list[str]:
        lines = [f"{self.cases} cases, {len(self._on_generic_kernel)} on a generic kernel"]
        digits = len(str(self.cases))
        lines += [f"  {count:{digits}}  {outcome}" for outcome, count in self._counts.most_common()]
        sections = {"on a generic kernel:": self._on_generic_kernel, "unimplemented:": self._unimplemented}
        for heading, named in sections.items():
            if named:
                lines += [heading, *(f"  {repro}" for repro in named)]
        return lines


def _engines(cases: CaseSelection, profile: str | None) -> dict[str | None, Engine]:
    """Open the cases' engines, or make one that plans for the device of --device-profile."""
    if profile is None:
        return open_engines(cases.settings)
    from primlib.cl.profiles import profile_engine

    if any(settings.engine for settings in cases.settings):
        raise UsageError("--device-profile stands in for an engine; give it or --engine, not both")
    return {None: profile_engine(os.path.expanduser(profile))}


def _chosen(report: Report) -> str | None:
    return report.chosen.name if report.chosen else None


def _to_row(case: Case, engine: Engine, report: Report, reason: str) -> dict[str, Any]:
    """Return the case's line of --json."""
    entries = []
    for entry in report.entries:
        fields = {"name": entry.name, "status": entry.status, "reason": entry.reason}
        if entry.plan:
            fields |= {"plan": entry.plan.label, "plan_origin": entry.plan.origin}
        entries.append(fields)
    return {
        "version": JSON_VERSION,
        "problem": case.canonical,
        "name": case.name,
        "engine": engine.name,
        "impl": _chosen(report),
        "reason": reason,
        "entries": entries,
        "generic": report.is_on_generic_kernel,
        "advice": report.advice,
    }


def _sources(pd: PrimitiveDesc) -> Sequence[str]:
    if pd.engine.backend.device is None:
        return ["// The NumPy reference has no OpenCL source."]
    return pd.sources


def _print_sources(pd: PrimitiveDesc) -> None:
    """Print each kernel under a comment with the problem. A source itself omits that, so that problems can share it."""
    problem = [f"// Problem: {pd.op.with_descs(pd.descs)}"]
    if pd.attr != Attr():
        problem.append(f"// Attributes: {' '.join(spell_attr(pd.attr))}")
    for source in _sources(pd):
        text = "\n".join([*problem, source])
        if sys.stdout.isatty():
            Console().print(Syntax(text, "c", background_color="default", word_wrap=True))
        else:
            print(text)
