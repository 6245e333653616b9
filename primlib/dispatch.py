"""Dispatch: ask each of an engine's implementations in order, and keep every answer."""

from __future__ import annotations

from dataclasses import dataclass, field

from primlib import verbose
from primlib.attr import Attr
from primlib.backend import Implementation, Plan
from primlib.engine import Engine
from primlib.errors import check_choice, check_type
from primlib.op import Op
from primlib.planning import Declined, require
from primlib.runtime_dims import typical


@dataclass(frozen=True)
class Entry:
    name: str
    status: str  # "chosen", "eligible" or "declined"
    reason: str  # why it declined; otherwise empty
    _plan: Plan | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Report:
    problem: str
    entries: tuple[Entry, ...]

    def __str__(self) -> str:
        width = max((len(entry.name) for entry in self.entries), default=0)
        rows = (f"  {entry.name:{width}}  {entry.status:8}  {entry.reason}".rstrip() for entry in self.entries)
        return "\n".join([self.problem, *rows])


def dispatch(engine: Engine, op: Op, attr: Attr | None = None, *, impl: str | None = None) -> Report:
    """Which implementation would compute `op`, and why not the others. `impl` forces one. Nothing is compiled."""
    check_type("engine", engine, Engine)
    attr = Attr() if attr is None else check_type("attr", attr, Attr)
    check_type("op", op, Op).check_attr(attr)
    implementations = engine.backend.implementations(op)
    if impl is not None:
        check_choice("impl", impl, [implementation.name for implementation in implementations])
    entries: list[Entry] = []
    for implementation in implementations:
        is_open = impl in (None, implementation.name) and all(entry.status != "chosen" for entry in entries)
        entries.append(_ask(implementation, engine, *typical(op, attr), "chosen" if is_open else "eligible"))
    report = Report(f"{op} on {engine.name}", tuple(entries))
    if verbose.enabled("dispatch"):
        verbose.log("dispatch", str(report))
    return report


def _ask(implementation: Implementation, engine: Engine, op: Op, attr: Attr, status: str) -> Entry:
    try:
        plan = next(iter(implementation.plans(op, attr, engine.backend.device)), None)
        require(plan is not None, f"none of its plans fits {engine.name}")
    except Declined as reason:
        return Entry(implementation.name, "declined", str(reason))
    return Entry(implementation.name, status, "", plan)
