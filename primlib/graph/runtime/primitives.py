"""The primitive for each step of a schedule, once the step has sizes."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Mapping

from primlib.attr import Attr
from primlib.errors import Unimplemented
from primlib.graph.runtime.deferred import DeferredJobs
from primlib.graph.runtime.schedule import PinnedChoice, Schedule, Sizes
from primlib.op import Op
from primlib.planning.dispatch import PrimitiveDesc, dispatch
from primlib.planning.primitive import Primitive
from primlib.planning.resizing import Resizer
from primlib.planning.stand_ins import MIN_STEPS, STAND_INS, StandIn, stand_in_for
from primlib.primitives.reorder import Reorder
from primlib.runtime.engine import Engine


class UnsuitableChoice(Exception):
    """At these sizes, the layouts that lowering pinned have no fast implementation, and other layouts would."""


class StepPrimitives:
    """Plans and compiles steps. Equal steps share one primitive, within a binding and between bindings.

    With `may_stand_in`, steps whose kernels have never been compiled may start on stand-ins.
    """

    def __init__(self, engine: Engine, may_stand_in: bool) -> None:
        self.deferred = DeferredJobs(are_wanted=engine.backend.may_compile_ahead)
        self._engine = engine
        self._may_stand_in = may_stand_in  # until the steps' own kernels are found to be compiled
        self._uses_stand_ins = False
        self._primitives = weakref.WeakValueDictionary[PinnedChoice, Primitive]()
        self._resizers: dict[PinnedChoice, Resizer] = {}

    def for_steps(
        self,
        general: Schedule,
        sized: Schedule,
        planned: Mapping[PinnedChoice, PrimitiveDesc],
        sizes: Sizes,
        may_refuse: bool,
    ) -> list[Primitive]:
        """A primitive for each step of `sized`, which is `general` at these sizes. Their compiles start."""
        self.decide_on_stand_ins((step.choice for step in sized.steps), planned)
        found: dict[int, Primitive] = {}  # by the identity of a choice, which equal steps share
        for general_step, step in zip(general.steps, sized.steps):
            if id(step.choice) in found:
                continue
            if general_step.choice.is_symbolic:
                found[id(step.choice)] = self.sized(general_step.choice, step.choice, sizes, may_refuse)
            else:
                found[id(step.choice)] = self.fixed(step.choice, planned)
        return [found[id(step.choice)] for step in sized.steps]

    def decide_on_stand_ins(
        self, choices: Iterable[PinnedChoice], planned: Mapping[PinnedChoice, PrimitiveDesc]
    ) -> None:
        """Let the next primitives be stand-ins, if many of these choices may have one and still need a compile.

        Kernels are compiled in the order of the steps, so the last step that has a stand-in answers for all.
        """
        self._uses_stand_ins = False
        if not self._may_stand_in:
            return
        candidates = dict.fromkeys(own for own in choices if (type(own.op), own.implementation) in STAND_INS)
        if len(candidates) < MIN_STEPS:
            return
        for choice in reversed(candidates) if self._engine.backend.may_compile_ahead else ():
            with contextlib.suppress(Unimplemented):  # making the step's primitive meets it again
                pd = planned.get(choice) or self._plan(choice, may_refuse=False)
                if stand_in_for(pd, choice.op, choice.attr):
                    self._uses_stand_ins = pd._is_known_to_need_a_compile()
                    break
        self._may_stand_in = self._uses_stand_ins

    def fixed(self, choice: PinnedChoice, planned: Mapping[PinnedChoice, PrimitiveDesc]) -> Primitive:
        """The primitive for a choice that has no Dims. `planned` has the descriptors that lowering made already."""
        return self._shared(choice, lambda: planned.get(choice) or self._plan(choice, may_refuse=False))

    def sized(self, general: PinnedChoice, choice: PinnedChoice, sizes: Sizes, may_refuse: bool) -> Primitive:
        """The primitive for `choice`, which is `general` at these sizes.

        With `may_refuse`, it raises UnsuitableChoice rather than give a slow primitive that other layouts avoid.
        """
        if not choice.op.has_varying_dims:
            return self._shared(choice, lambda: self._plan(choice, may_refuse))
        resizer = self._resizers.get(general)
        if resizer is None:
            describe = functools.partial(_describe, self._engine, general)
            resizer = self._resizers[general] = Resizer(general.op, general.attr, describe, self.deferred.add)
        pd = resizer.resized(choice.op, choice.attr, sizes)
        return Primitive(pd) if pd else self._shared(choice, lambda: self._plan(choice, may_refuse))

    def _shared(self, choice: PinnedChoice, plan: Callable[[], PrimitiveDesc]) -> Primitive:
        primitive = self._primitives.get(choice)
        if primitive is None:
            pd = plan()
            shared = stand_in_for(pd, choice.op, choice.attr) if self._uses_stand_ins else None
            primitive = self._primitives[choice] = StandIn(shared, pd) if shared else Primitive(pd)
        return primitive.successor() if isinstance(primitive, StandIn) and primitive.is_replaced else primitive

    def _plan(self, choice: PinnedChoice, may_refuse: bool) -> PrimitiveDesc:
        """Plan in the pinned layouts. If the pinned implementation declines these sizes, the next best takes over."""
        try:
            pd = _describe(self._engine, choice, choice.op, choice.attr)
            if pd.is_generic and not choice.is_generic:  # the pinned one may take each size, though not all at once
                exact = _describe(self._engine, choice, choice.op.fixed(), choice.attr.fixed())
                pd = pd if exact.is_generic else exact
        except Unimplemented:
            if may_refuse:
                raise self._unsuitable(choice) from None
            raise
        if may_refuse and pd.is_generic and not choice.is_generic and self._is_fast_in_other_layouts(choice):
            raise self._unsuitable(choice)
        return pd

    def _is_fast_in_other_layouts(self, choice: PinnedChoice) -> bool:
        if not isinstance(choice.op, Reorder):
            with contextlib.suppress(Unimplemented):
                return not PrimitiveDesc(self._engine, choice.op.with_any(*choice.op.descs), choice.attr).is_generic
        return False

    def _unsuitable(self, choice: PinnedChoice) -> UnsuitableChoice:
        reasons = {entry.name: entry.reason for entry in dispatch(self._engine, choice.op, choice.attr).entries}
        return UnsuitableChoice(f"{choice.implementation} declines: {reasons[choice.implementation]}")


def _describe(engine: Engine, choice: PinnedChoice, op: Op, attr: Attr) -> PrimitiveDesc:
    return PrimitiveDesc(engine, op, attr, prefer=None if choice.is_generic else choice.implementation)
