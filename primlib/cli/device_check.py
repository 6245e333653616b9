"""`primlib devices --check`: compares a sample of every implementation with the reference, and writes a report.

The report is a device profile with one more key, "check". So `--device-profile=REPORT` plans as the device did.
"""

from __future__ import annotations

import collections
import contextlib
import importlib.metadata
import json
import platform
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from primlib.bench.parse.case import Case
from primlib.bench.parse.grammar import expand
from primlib.bench.run.result import FAILURES, CaseResult
from primlib.bench.run.runner import run_cases
from primlib.bench.run.verify import Verifier
from primlib.bench.samples import command_lines, small_cases
from primlib.bench.text import UsageError
from primlib.cl import registry
from primlib.cl.driver.probes import features
from primlib.cl.profiles import profiles_json
from primlib.errors import Error
from primlib.planning.dispatch import dispatch
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.engine import Engine

MAX_LISTED = 5  # faults of one problem, or reasons of one implementation
MAX_REASON = 4000  # characters, as a reason may hold a whole build log


def check_device(engine_name: str, seconds: float, path: Path) -> int:
    """Run one problem on each implementation, and then further ones until `seconds` are over. Return the failures."""
    deadline = time.monotonic() + seconds
    engine = Engine(engine_name)
    if engine.backend.device is None:
        raise UsageError(f"--engine={engine_name} is the reference itself; --check needs an OpenCL device")
    warnings.filterwarnings("ignore", "a large problem runs on a generic kernel")  # speed is not what is checked
    report = _CheckReport(engine, path)
    print(f"Checking {engine.name}")
    report.save(running="the self-checks")
    for feature in features(engine.backend.device):
        engine.backend.device.why_unsupported(feature)

    first_cases, report.declined = one_case_each(engine)
    further_cases = [case for case in _spread(_all_cases()) if _is_served(engine, case)]
    cases = [*first_cases, *further_cases]
    cases = [replace(case, settings=replace(case.settings, engine=engine_name)) for case in cases]  # for its command

    def in_time() -> Iterator[Case]:
        for number, case in enumerate(cases):
            if number < len(first_cases) or time.monotonic() < deadline:
                yield case

    results = run_cases(in_time(), engine)  # it reads ahead, to compile in the background
    for case in in_time():
        report.save(running=case.repro)  # if the driver ends the process, the report says where
        if result := next(results, None):
            report.add(_with_fallbacks(result, engine))
    report.save(running=None)
    print(report.summary())
    return len(report.failures)


def _with_fallbacks(result: CaseResult, engine: Engine) -> CaseResult:
    """The result, or a better one from the implementation's other plans, which a user would get after a refusal.

    A forced implementation does not fall back, and some drivers refuse a first plan as a matter of course.
    """
    if result.status != "FAILED" or not result.verdict.ok or not result.impl:
        return result
    case = result.case
    with contextlib.suppress(Error):
        primitive = Primitive(PrimitiveDesc(engine, case.op, case.attr, prefer=result.impl))
        verdict = Verifier(primitive.pd, case.inplace, case.given).check(primitive)
        if primitive.impl_name == result.impl:
            return replace(result, status="PASSED" if verdict.ok else "FAILED", verdict=verdict)
    return result


def one_case_each(engine: Engine) -> tuple[list[Case], dict[str, list[str]]]:
    """A case for each implementation that takes one, small if possible, and the reasons of those that take none."""
    cases: dict[str, Case] = {}
    reasons: dict[str, list[str]] = {}
    built_in = registry.all_built_in()
    for kind, listed in built_in.items():
        reasons |= {f"{kind.__name__} {each.name}": [] for each in listed}
    for case in [*small_cases(), *_all_cases()]:
        if type(case.op) not in built_in:  # it is restated as another op, whose kernels it runs
            continue
        for entry in dispatch(engine, case.op, case.attr).entries:
            name = f"{type(case.op).__name__} {entry.name}"
            if entry.status == "declined":
                reasons.setdefault(name, []).append(entry.reason)
            else:
                cases.setdefault(name, case.forced_to(entry.name))
    declined = {name: list(dict.fromkeys(own))[:MAX_LISTED] for name, own in reasons.items() if name not in cases}
    return list(cases.values()), declined


def _all_cases() -> list[Case]:
    return [case for line in command_lines() for case in expand(line.split())]


def _spread(cases: list[Case]) -> Iterator[Case]:
    """The cases with the kinds of op taking turns, each from its last and largest, so that any first few vary."""
    by_kind = collections.defaultdict(list)
    for case in cases:
        by_kind[case.driver.name].append(case)
    while any(by_kind.values()):
        yield from (own.pop() for own in by_kind.values() if own)


def _is_served(engine: Engine, case: Case) -> bool:
    """Whether some implementation takes the case. A device may lack f64, for example."""
    try:
        case.primitive_desc(engine)
    except Error:
        return False
    return True


class _CheckReport:
    """What the check has found so far."""

    def __init__(self, engine: Engine, path: Path) -> None:
        self.declined: dict[str, list[str]] = {}
        self.failures: list[dict[str, Any]] = []
        self._passed: collections.Counter[str] = collections.Counter()  # problems, by op and implementation
        self._engine = engine
        self._path = path
        self._versions = {name: importlib.metadata.version(name) for name in ("primlib", "numpy", "pyopencl")}
        self._versions |= {"python": platform.python_version(), "system": platform.platform()}

    def add(self, result: CaseResult) -> None:
        if result.status in FAILURES:
            faults = result.verdict.faults[:MAX_LISTED] or [result.reason[:MAX_REASON]]
            self.failures.append({"command": result.case.command, "implementation": result.impl, "faults": faults})
            print(f"FAILED {result.case.command}\n  {faults[0]}", flush=True)
        elif result.status != "SKIPPED":
            self._passed[f"{type(result.case.op).__name__} {result.impl}"] += 1

    def save(self, running: str | None) -> None:
        check = {
            "versions": self._versions,
            "running": running,
            "failures": self.failures,
            "passed": self._passed,
            "declined": self.declined,
        }
        self._path.write_text(json.dumps(profiles_json([self._engine.backend]) | {"check": check}, indent=1) + "\n")

    def summary(self) -> str:
        passed = f"{self._passed.total()} problems passed, on {len(self._passed)} implementations"
        return f"{passed}, and {len(self.failures)} failed. The report is {self._path}"
