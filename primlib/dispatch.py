"""Dispatch: ask each of an engine's implementations in order, and keep every answer."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, field, replace

from primlib import verbose
from primlib.attr import Attr
from primlib.backend import Implementation, Plan
from primlib.engine import Engine
from primlib.errors import check_choice, check_type
from primlib.op import Op
from primlib.planning import Declined
from primlib.profiling import PlanInfo
from primlib.runtime_dims import typical


@dataclass(frozen=True)
class Entry:
    name: str
    status: str  # "chosen", "eligible" or "declined"
    reason: str  # why it declined; otherwise empty
    plan: PlanInfo | None = None  # unless it declined
    _plan: Plan | None = field(default=None, repr=False, compare=False)

    @property
    def _is_tuned(self) -> bool:
        return self.plan is not None and self.plan.origin == "tuned"


@dataclass(frozen=True)
class Report:
    problem: str
    entries: tuple[Entry, ...]

    def __str__(self) -> str:
        width = max((len(entry.name) for entry in self.entries), default=0)
        rows = (
            f"  {entry.name:{width}}  {entry.status:8}  {entry.plan if entry._is_tuned else entry.reason}".rstrip()
            for entry in self.entries
        )
        return "\n".join([self.problem, *rows])


def dispatch(engine: Engine, op: Op, attr: Attr | None = None, *, impl: str | None = None) -> Report:
    """Which implementation would compute `op`, and why not the others. `impl` forces one. Nothing is compiled."""
    return decide(engine, op, attr, impl, asks_all=True)


def decide(engine: Engine, op: Op, attr: Attr | None, impl: str | None, asks_all: bool = False) -> Report:
    """Planning takes time, so a report that nobody reads has only the chosen entry, if there is one."""
    check_type("engine", engine, Engine)
    attr = Attr() if attr is None else check_type("attr", attr, Attr)
    check_type("op", op, Op).check_attr(attr)
    implementations = engine.backend.implementations(op)
    if impl is not None:
        check_choice("impl", impl, [implementation.name for implementation in implementations])
    problem = typical(op, attr)
    tuned = engine.backend.device and _tuned(engine.backend.device, *problem)
    ask = functools.cache(lambda position: _ask(implementations[position], engine, *problem, tuned))
    allowed = [position for position, each in enumerate(implementations) if impl in (None, each.name)]
    favoured = (i for i in allowed if tuned and implementations[i].name == tuned[0] and ask(i)._is_tuned)
    chosen = next(itertools.chain(favoured, (i for i in allowed if ask(i).plan)), None)
    asks_all = asks_all or verbose.enabled("dispatch")
    shown = range(len(implementations)) if asks_all or chosen is None else [chosen]
    entries = [replace(ask(i), status="chosen") if i == chosen else ask(i) for i in shown]
    report = Report(f"{op} on {engine.name}", tuple(entries))
    if verbose.enabled("dispatch"):
        verbose.log("dispatch", str(report))
    return report


def _tuned(device: object, op: Op, attr: Attr) -> tuple[str, str] | None:
    from primlib.tuning import lookup  # what it imports would slow down `import primlib`

    return lookup(device, op, attr)


def label(plan: Plan) -> str:
    return getattr(plan, "label", "")


def _ask(implementation: Implementation, engine: Engine, op: Op, attr: Attr, tuned: tuple[str, str] | None) -> Entry:
    name, best = implementation.name, None
    try:
        for plan in implementation.plans(op, attr, engine.backend.device):
            if tuned == (name, label(plan)):
                return Entry(name, "eligible", "", PlanInfo(label(plan), "tuned"), plan)
            best = best or Entry(name, "eligible", "", PlanInfo(label(plan)), plan)
            if not tuned or tuned[0] != name:
                break
    except Declined as reason:
        return best or Entry(name, "declined", str(reason))
    return best or Entry(name, "declined", f"none of its plans fits {engine.name}")
