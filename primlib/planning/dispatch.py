"""Dispatch: ask each of an engine's implementations in order. A report has every answer, a descriptor the choice."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from primlib.attr import Attr
from primlib.errors import Unimplemented, check_choice, check_type
from primlib.op import Descs, Op
from primlib.planning import runtime_dims
from primlib.planning.require import Declined
from primlib.runtime import verbose
from primlib.runtime.backend import Implementation, Plan
from primlib.runtime.engine import Engine
from primlib.runtime.profiling import PlanInfo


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


class PrimitiveDesc:
    """A problem with its implementation and layouts chosen. `hint` is the forward descriptor of a backward op."""

    def __init__(
        self,
        engine: Engine,
        op: Op,
        attr: Attr | None = None,
        *,
        hint: PrimitiveDesc | None = None,
        impl: str | None = None,
    ) -> None:
        if hint is not None:
            forward = check_type("hint", hint, PrimitiveDesc)
            op = check_type("op", op, Op).with_hint(forward.op.with_descs(forward.descs))
        report = _decide(engine, op, attr, impl)
        chosen = next((entry for entry in report.entries if entry.status == "chosen"), None)
        if chosen is None or chosen.plan is None or chosen._plan is None:
            raise Unimplemented(f"{f'{impl} declines' if impl else 'no implementation takes'} {report}", report)
        self.engine, self.attr = engine, attr or Attr()
        self.op: Op = op
        self.impl_name, self.plan = chosen.name, chosen.plan
        self._plan: Plan = chosen._plan
        self._forced = impl is not None

    @property
    def descs(self) -> Descs:
        """Exactly the arguments that `execute` needs, with every "any" resolved."""
        if runtime_dims.is_open(self.op):
            return MappingProxyType(runtime_dims.declared(self.op, self.attr, self._plan.descs))
        return MappingProxyType(self._plan.descs)

    @property
    def scratchpad_size(self) -> int:
        """The bytes of scratch that one execution uses."""
        return self._plan.scratch

    @property
    def algorithm(self) -> str | None:
        """The op's algorithm, with a convolution's "auto" resolved."""
        algorithm = self.op.parameters.get("algorithm")
        return getattr(self._plan, "algorithm", "direct") if algorithm == "auto" else algorithm

    def backward(self, kind: str = "data") -> PrimitiveDesc:
        """The descriptor that computes the gradient of this one's "data" or "weights". Post-ops are not part of it."""
        op = self.op.with_descs(self.descs).backward(check_choice("kind", kind, ("data", "weights")))
        return PrimitiveDesc(self.engine, op, Attr(fpmath=self.attr.fpmath), hint=self)

    def bench_args(self) -> list[str]:
        """The arguments that give this problem to `primlib bench`. A user-defined expression raises Unimplemented."""
        return self._bench_args(inplace=False)

    def _bench_args(self, inplace: bool) -> list[str]:
        spell = importlib.import_module("primlib.bench.reproduce").arguments  # by name, like a back end
        return spell(*runtime_dims.typical(self.op, self.attr), self.impl_name if self._forced else None, inplace)

    def _forced_to(self, impl_name: str, plan: Plan) -> PrimitiveDesc:
        variant = copy.copy(self)
        variant.impl_name, variant.plan, variant._plan, variant._forced = impl_name, PlanInfo(label(plan)), plan, True
        return variant

    def _variants(self) -> Iterator[PrimitiveDesc]:
        """This problem forced to each plan that takes its descriptors, from the chosen implementation down."""
        backend, (op, attr) = self.engine.backend, runtime_dims.typical(self.op.with_descs(self.descs), self.attr)
        implementations = backend.implementations(op)
        first = [implementation.name for implementation in implementations].index(self.impl_name)
        for implementation in implementations[first:]:
            with contextlib.suppress(Declined):
                for plan in implementation.plans(op, attr, backend.device):
                    if plan.descs == self._plan.descs:
                        yield self._forced_to(implementation.name, plan)

    def __repr__(self) -> str:
        return f"<PrimitiveDesc {self.impl_name} {self.op.with_descs(self.descs)}>"


def dispatch(engine: Engine, op: Op, attr: Attr | None = None, *, impl: str | None = None) -> Report:
    """Which implementation would compute `op`, and why not the others. `impl` forces one. Nothing is compiled."""
    return _decide(engine, op, attr, impl, asks_all=True)


def _decide(engine: Engine, op: Op, attr: Attr | None, impl: str | None, asks_all: bool = False) -> Report:
    """Planning takes time, so a report that nobody reads has only the chosen entry, if there is one."""
    check_type("engine", engine, Engine)
    attr = Attr() if attr is None else check_type("attr", attr, Attr)
    check_type("op", op, Op).check_attr(attr)
    implementations = engine.backend.implementations(op)
    if impl is not None:
        check_choice("impl", impl, [implementation.name for implementation in implementations])
    problem = runtime_dims.typical(op, attr)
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
    from primlib.planning.tuning import lookup  # what it imports would slow down `import primlib`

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
