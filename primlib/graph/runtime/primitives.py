"""The primitive for each step of a schedule, once the step has sizes."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Mapping

from primlib.attr import Attr
from primlib.errors import Unimplemented
from primlib.graph.runtime.schedule import PinnedChoice, Schedule, Sizes
from primlib.op import Op
from primlib.planning.dispatch import PrimitiveDesc, dispatch
from primlib.planning.primitive import Primitive
from primlib.planning.resizing import Resizer
from primlib.primitives.reorder import Reorder
from primlib.runtime.engine import Engine


class UnsuitableChoice(Exception):
    """At these sizes, the layouts that lowering pinned have no fast implementation, and other layouts would."""


class StepPrimitives:
    """Plans and compiles steps. Equal steps share one primitive, within a binding and between bindings."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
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
        found: dict[int, Primitive] = {}  # by the identity of a choice, which equal steps share
        for general_step, step in zip(general.steps, sized.steps):
            if id(step.choice) in found:
                continue
            if general_step.choice.is_symbolic:
                found[id(step.choice)] = self.sized(general_step.choice, step.choice, sizes, may_refuse)
            else:
                found[id(step.choice)] = self.fixed(step.choice, planned)
        return [found[id(step.choice)] for step in sized.steps]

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
            resizer = self._resizers[general] = Resizer(general.op, general.attr, describe)
        pd = resizer.resized(choice.op, choice.attr, sizes)
        return Primitive(pd) if pd else self._shared(choice, lambda: self._plan(choice, may_refuse))

    def _shared(self, choice: PinnedChoice, plan: Callable[[], PrimitiveDesc]) -> Primitive:
        primitive = self._primitives.get(choice)
        if primitive is None:
            primitive = self._primitives[choice] = Primitive(plan())
        return primitive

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
