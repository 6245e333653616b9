"""The primitive for each step of a schedule, once the step has sizes."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Mapping

from primlib.attr import Attr
from primlib.errors import Unimplemented
from primlib.graph.runtime.schedule import PinnedChoice
from primlib.op import Op
from primlib.planning.dispatch import PrimitiveDesc, dispatch
from primlib.planning.primitive import Primitive
from primlib.primitives.reorder import Reorder
from primlib.runtime.engine import Engine


class UnsuitableChoice(Exception):
    """At these sizes, the layouts that lowering pinned have no fast implementation, and other layouts would."""


class StepPrimitives:
    """Plans and compiles steps. Equal steps share one primitive, within a binding and between bindings."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._primitives = weakref.WeakValueDictionary[PinnedChoice, Primitive]()

    def get(self, choice: PinnedChoice, planned: Mapping[PinnedChoice, PrimitiveDesc], may_refuse: bool) -> Primitive:
        """The primitive for a choice with fixed sizes. `planned` has the descriptors that lowering made already.

        With `may_refuse`, it raises UnsuitableChoice rather than give a slow primitive that other layouts avoid.
        """
        primitive = self._primitives.get(choice)
        if primitive is None:
            primitive = Primitive(planned.get(choice) or self._plan(choice, may_refuse))
            self._primitives[choice] = primitive
        return primitive

    def _plan(self, choice: PinnedChoice, may_refuse: bool) -> PrimitiveDesc:
        """Plan in the pinned layouts. If the pinned implementation declines these sizes, the next best takes over."""
        try:
            pd = self._describe(choice, choice.op, choice.attr)
            if pd.is_generic and not choice.is_generic:  # the pinned one may take each size, though not all at once
                exact = self._describe(choice, choice.op.fixed(), choice.attr.fixed())
                pd = pd if exact.is_generic else exact
        except Unimplemented:
            if may_refuse:
                raise self._unsuitable(choice) from None
            raise
        if may_refuse and pd.is_generic and not choice.is_generic and self._is_fast_in_other_layouts(choice):
            raise self._unsuitable(choice)
        return pd

    def _describe(self, choice: PinnedChoice, op: Op, attr: Attr) -> PrimitiveDesc:
        return PrimitiveDesc(self._engine, op, attr, prefer=None if choice.is_generic else choice.implementation)

    def _is_fast_in_other_layouts(self, choice: PinnedChoice) -> bool:
        if not isinstance(choice.op, Reorder):
            with contextlib.suppress(Unimplemented):
                return not PrimitiveDesc(self._engine, choice.op.with_any(*choice.op.descs), choice.attr).is_generic
        return False

    def _unsuitable(self, choice: PinnedChoice) -> UnsuitableChoice:
        reasons = {entry.name: entry.reason for entry in dispatch(self._engine, choice.op, choice.attr).entries}
        return UnsuitableChoice(f"{choice.implementation} declines: {reasons[choice.implementation]}")
