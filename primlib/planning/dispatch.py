"""Dispatch: ask each of an engine's implementations in order. A report has every answer, a descriptor the choice."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from primlib.attr import Attr
from primlib.errors import DeviceError, Unimplemented, check_choice, check_type
from primlib.op import Descs, Op
from primlib.planning import runtime_dims
from primlib.planning.choice import CacheSlot, Choice, Question
from primlib.planning.report import Entry, Report, problem_in_short
from primlib.planning.require import Declined, require
from primlib.planning.selection import current_name
from primlib.runtime import settings, verbose
from primlib.runtime.backend import Executable
from primlib.runtime.engine import Engine
from primlib.runtime.profiling import PlanInfo

if TYPE_CHECKING:  # `import primlib` need not load these
    from primlib.planning.implementation import Implementation
    from primlib.runtime.plan import LaunchFormulas, Plan


class PrimitiveDesc:
    """A problem with its implementation and layouts chosen.

    `hint` is the forward descriptor of a backward op. `impl` forces the implementation of that name, and no other takes
    over if the driver refuses it. `prefer` only puts the one of that name ahead of the others.
    """

    def __init__(
        self,
        engine: Engine,
        op: Op,
        attr: Attr | None = None,
        *,
        hint: PrimitiveDesc | None = None,
        impl: str | None = None,
        prefer: str | None = None,
    ) -> None:
        if hint is not None:
            forward = check_type("hint", hint, PrimitiveDesc)
            op = check_type("op", op, Op).with_hint(forward.op.with_descs(forward.descs))
        self._question = _question(engine, op, attr, impl, prefer)
        self.engine = engine
        self.op: Op = op
        self.attr = attr or Attr()
        self.is_forced = impl is not None
        cache = engine.backend.plan_cache
        slot: CacheSlot | None = None if cache is None else cache.slot(self._question)
        if slot is not None and slot.choice is not None and not settings.is_verbose("dispatch"):
            self._adopt(slot.choice, None, slot)
            return
        choice, plan = self._dispatch()
        if slot is not None:
            slot.keep(choice)
        self._adopt(choice, plan, slot)

    def _dispatch(self) -> tuple[Choice, Plan]:
        dispatcher = _Dispatcher(self.engine, self.op, self._question)
        if settings.is_verbose("dispatch"):
            verbose.log("dispatch", str(dispatcher.report()))
        chosen = dispatcher.chosen
        if chosen is None:
            report = dispatcher.report()
            failure = f"{self._question.impl} declines" if self.is_forced else "no implementation takes"
            raise Unimplemented(f"{failure} {report.text(columns=None)}", report)
        assert chosen.plan is not None and chosen.best_plan is not None
        return Choice.of(chosen.name, chosen.is_generic, chosen.plan, chosen.best_plan), chosen.best_plan

    def _adopt(self, choice: Choice, plan: Plan | None, slot: CacheSlot | None) -> None:
        self.impl_name = choice.impl_name
        self.is_generic = choice.is_generic
        self.plan = choice.info  # the label and origin of `chosen_plan`
        self._choice = choice
        self._chosen_plan = plan
        self._slot = slot
        self._descs: Descs | None = None  # until they are asked for

    @property
    def chosen_plan(self) -> Plan:
        """The plan with its launches. If the choice came from the plan cache, the planner runs now."""
        if self._chosen_plan is None:
            self._chosen_plan = self._plan_again()
        return self._chosen_plan

    @chosen_plan.setter
    def chosen_plan(self, plan: Plan) -> None:
        self._adopt(Choice.of(self.impl_name, self.is_generic, self.plan, plan), plan, None)

    def _plan_again(self) -> Plan:
        """The plan of a cached choice. Dispatch repeats that choice, unless a self-check now has another result."""
        choice, plan = self._dispatch()
        if choice == self._choice:
            return plan
        assert self._slot is not None
        self._slot.keep(choice)
        for variant in self.variants():
            if variant.scratchpad_size <= self.scratchpad_size:
                return variant.chosen_plan
        raise DeviceError(f"the cached plan of {self} no longer fits the device; create the descriptor again")

    def build(self) -> Executable:
        """Start to compile the chosen plan."""
        if self._slot is None:
            return self.engine.backend.build(self.chosen_plan)
        return self._slot.build(lambda: self.chosen_plan)

    @property
    def _was_missing_from_cache(self) -> bool:
        """Whether the plan cache takes this problem, and yet its planner had to run."""
        return self._slot is not None and self._chosen_plan is not None

    def _is_known_to_need_a_compile(self) -> bool:
        """The plan cache tells. It gets the plan's sources if it lacks them, and nothing is compiled."""
        return self._slot is not None and not self._slot.is_compiled(lambda: self.chosen_plan)

    @property
    def descs(self) -> Descs:
        """Exactly the arguments that `execute` needs, with every "any" resolved."""
        if self._descs is None and self.op.is_symbolic:
            self._descs = runtime_dims.declared_descs(self.op, self.attr, self._choice.descs)
        elif self._descs is None:
            self._descs = _as_in_memory(self._choice.descs)
        return MappingProxyType(self._descs)

    @property
    def scratchpad_size(self) -> int:
        """The bytes of scratch that one execution uses."""
        return self._choice.scratch

    @property
    def formulas(self) -> tuple[LaunchFormulas, ...]:
        """How each launch follows the Dims that the problem's `varying` sizes came from, if the planner can say."""
        return self._choice.formulas

    @property
    def algorithm(self) -> str | None:
        """The op's algorithm, with a convolution's "auto" resolved."""
        algorithm = self.op.parameters.get("algorithm")
        return self._choice.algorithm if algorithm == "auto" else algorithm

    @property
    def sources(self) -> tuple[str, ...]:
        """The OpenCL C of each kernel, in the order of their launches. Nothing is compiled."""
        return self.engine.backend.sources(self.chosen_plan)

    def backward(self, kind: str = "data") -> PrimitiveDesc:
        """The descriptor that computes the gradient of this one's "data" or "weights". Post-ops are not part of it."""
        op = self.op.with_descs(self.descs).backward(check_choice("kind", kind, ("data", "weights")))
        return PrimitiveDesc(self.engine, op, Attr(fpmath=self.attr.fpmath), hint=self)

    def bench_args(self, *, inplace: bool = False) -> list[str]:
        """The arguments that give this problem to `primlib bench`. A user-defined expression raises Unimplemented."""
        # Only the bench tool knows its grammar. The import contracts list this upward import as an exception.
        from primlib.bench.reproduce import arguments

        op, attr = runtime_dims.at_typical_size(self.op, self.attr)
        return arguments(op, attr, self.impl_name if self.is_forced else None, inplace)

    def with_plan(self, implementation: Implementation, plan: Plan) -> PrimitiveDesc:
        """This problem, forced to one of the plans that `implementation` gives for it."""
        variant = copy.copy(self)
        variant.is_forced = True
        choice = Choice.of(implementation.name, implementation.is_generic, PlanInfo(plan.label), plan)
        variant._adopt(choice, plan, None)
        return variant

    def variants(self) -> Iterator[PrimitiveDesc]:
        """This problem forced to each plan that takes its descriptors, from the chosen implementation down."""
        for implementation in self.implementations_from_own():
            yield from self.variants_of(implementation, self.engine.backend.device)

    def implementations_from_own(self) -> Sequence[Implementation]:
        """The chosen implementation, and those that dispatch would ask after it."""
        op, attr = runtime_dims.at_typical_size(self.op.with_descs(self.descs), self.attr)
        implementations = implementations_of(self.engine, op, attr)
        return implementations[[each.name for each in implementations].index(self.impl_name) :]

    def variants_of(self, implementation: Implementation, device: Any) -> Iterator[PrimitiveDesc]:
        """The variants that one implementation offers for this description of the device."""
        op, attr = runtime_dims.at_typical_size(self.op.with_descs(self.descs), self.attr)
        descs = _as_in_memory(self._choice.descs)
        with contextlib.suppress(Declined):
            for plan in implementation.plans(op, attr, device):
                if _as_in_memory(plan.descs) == descs and _is_allowed(plan, self.engine):
                    yield self.with_plan(implementation, plan)

    def __repr__(self) -> str:
        return f"<PrimitiveDesc {self.impl_name} {self.op.with_descs(self.descs)}>"


def dispatch(engine: Engine, op: Op, attr: Attr | None = None, *, impl: str | None = None) -> Report:
    """Which implementation would compute `op`, and why not the others. `impl` forces one. No primitive is compiled."""
    report = _Dispatcher(engine, op, _question(engine, op, attr, impl)).report()
    if settings.is_verbose("dispatch"):
        verbose.log("dispatch", str(report))
    return report


def implementations_of(engine: Engine, op: Op, attr: Attr) -> Sequence[Implementation]:
    """The implementations that dispatch asks about a problem, in order."""
    listed = engine.backend.implementations(op)
    if not attr.noise_inputs:
        return listed
    from primlib.planning.noisy import with_noise  # `import primlib` need not load it

    return with_noise(listed, engine.backend.implementations)


def _question(engine: Engine, op: Op, attr: Attr | None, impl: str | None, prefer: str | None = None) -> Question:
    """Check the arguments of dispatch, and add the plan that `primlib tune` found fastest, if it has found one."""
    device = check_type("engine", engine, Engine).backend.device
    attr = Attr() if attr is None else check_type("attr", attr, Attr)
    check_type("op", op, Op).check_attr(attr)
    op, attr = runtime_dims.at_typical_size(op, attr)
    impl = impl and current_name(impl)
    prefer = prefer and current_name(prefer)
    if device is None:
        return Question(op, attr, impl, prefer, engine.winograd, tuned=None)
    from primlib.planning import tuning  # what it imports would slow down `import primlib`

    return Question(op, attr, impl, prefer, engine.winograd, tuning.lookup(device, op, attr))


def _as_in_memory(descs: Descs) -> Descs:
    """The descriptors without their `varying` dims, which mean something only to planners."""
    return {name: desc.fixed() for name, desc in descs.items()}


def _is_allowed(plan: Plan, engine: Engine) -> bool:
    return engine.winograd or plan.algorithm != "winograd"


class _Dispatcher:
    """Chooses for one problem. Planning takes time, so an implementation is asked only when its answer is needed."""

    def __init__(self, engine: Engine, declared_op: Op, question: Question) -> None:
        self._engine = engine
        self._declared_op = declared_op
        self._op, self._attr, impl, prefer, _, tuned = question
        self._forced = impl
        self._implementations = implementations_of(engine, self._op, self._attr)
        names = [implementation.name for implementation in self._implementations]
        if impl is not None:
            check_choice("impl", impl, names)
        if prefer is not None:
            check_choice("prefer", prefer, names)
        self._tuned_impl = current_name(tuned[0]) if tuned else None
        self._tuned_label = tuned[1] if tuned else None
        self._answers: dict[int, Entry] = {}  # by position in the list
        self.chosen = self._choose(names, impl, prefer)

    def report(self) -> Report:
        entries = []
        for position in range(len(self._implementations)):
            entry = self._answer(position)
            entries.append(replace(entry, status="chosen") if entry is self.chosen else entry)
        op, engine, device = self._declared_op, self._engine, self._engine.backend.device
        return Report(
            f"{op} on {engine.name}",
            tuple(entries),
            self._advice(entries),
            title=f"{problem_in_short(op, self._attr)} on {engine.name}",
            open_layouts=tuple(name for name, desc in op.descs.items() if desc.is_any),
            family=device.family if device else "",
            forced=self._forced,
        )

    def _advice(self, entries: list[Entry]) -> tuple[str, ...]:
        """What to change, if no fast implementation takes the problem."""
        fast = [each for each in self._implementations if not each.is_generic]
        if not fast or any(entry.status != "declined" and not entry.is_generic for entry in entries):
            return ()
        from primlib.planning.advice import what_would_help  # `import primlib` need not load it

        return what_would_help(fast, self._op, self._attr, self._engine.backend.device)

    def _choose(self, names: list[str], impl: str | None, prefer: str | None) -> Entry | None:
        """The preferred implementation, or else the tuned plan, or else the first that takes the problem."""
        allowed = [position for position, name in enumerate(names) if impl in (None, name)]
        for position in allowed:
            if names[position] == prefer and self._answer(position).status == "eligible":
                return self._answer(position)
        for position in allowed:
            if names[position] == self._tuned_impl and self._answer(position).is_tuned:
                return self._answer(position)
        for position in allowed:
            if self._answer(position).status == "eligible":
                return self._answer(position)
        return None

    def _answer(self, position: int) -> Entry:
        if position not in self._answers:
            self._answers[position] = self._ask(self._implementations[position])
        return self._answers[position]

    def _ask(self, implementation: Implementation) -> Entry:
        """The entry with the implementation's tuned plan if it offers that, and else with its first."""

        def eligible(plan: Plan, origin: str) -> Entry:
            info = PlanInfo(plan.label, origin)
            return Entry(implementation.name, "eligible", "", info, plan, implementation.is_generic)

        first = None
        reason = f"none of its plans fits {self._engine.name}"
        try:
            for plan in implementation.plans(self._op, self._attr, self._engine.backend.device):
                require(_is_allowed(plan, self._engine), "the engine has winograd=False (see PRIMLIB_WINOGRAD)")
                if implementation.name != self._tuned_impl:
                    return eligible(plan, "heuristic")
                if plan.label == self._tuned_label:
                    return eligible(plan, "tuned")
                first = first or eligible(plan, "heuristic")
        except Declined as declined:
            reason = str(declined)
        return first or Entry(implementation.name, "declined", reason, is_generic=implementation.is_generic)
