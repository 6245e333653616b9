"""Layout propagation: the implementation and the layouts for one node, given the layouts that its values are in.

A convolution picks the layouts that suit it, and the nodes after it keep them. So a network is reordered once on its
way in and once on its way out, and not around each layer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from primlib.attr import Attr
from primlib.errors import Unimplemented
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.dispatch import PrimitiveDesc

Dispatch = Callable[[Op, Attr], PrimitiveDesc]
ACTIVATIONS = ("src", "dst", "diff_src", "diff_dst")  # the arguments of a convolution that are images


def choose(dispatch: Dispatch, op: Op, attr: Attr, inputs: Descs, wanted: Descs) -> PrimitiveDesc:
    """The implementation for the layouts at hand, unless that is a generic one and other layouts have a better.

    `inputs` has the layouts of the inputs that are not constants. `wanted` has those of the outputs that end up in an
    output or a state of the graph.
    """
    own = op.descs
    has_weights = "weights" in own or "diff_weights" in own
    at_hand = {**inputs, **wanted} if has_weights else _with_common_layout(own, inputs, wanted)
    kept = at_hand
    if op.family in ("conv", "deconv"):
        kept = {name: desc for name, desc in at_hand.items() if name not in ACTIVATIONS}
    free = op.with_any(*own)
    for attempt in (free.with_descs(kept), free):
        with contextlib.suppress(Unimplemented):
            pd = dispatch(attempt, attr)
            if not pd.is_generic:
                return pd
    return dispatch(free.with_descs(at_hand), attr)


def _with_common_layout(own: Descs, inputs: Descs, wanted: Descs) -> Descs:
    """Layouts in which the largest inputs, and the outputs of their dims, all have the same innermost dim.

    Row-major is every tensor's default, so any other layout among them was chosen for a reason, and wins.
    """
    if not inputs:
        return wanted
    most_elements = max(desc.size for desc in inputs.values())
    largest = [desc for desc in inputs.values() if desc.size == most_elements]
    deliberate = [desc for desc in largest if _innermost(desc) != _innermost(desc.with_layout(None))]
    model = (deliberate or largest)[0]

    chosen = dict(inputs)
    for name, desc in wanted.items():
        if _innermost(desc) == _innermost(model):
            chosen[name] = desc
    for name, desc in own.items():
        agrees = name in chosen and _innermost(chosen[name]) == _innermost(model)
        if desc.dims == model.dims and not agrees:
            chosen[name] = desc.like(model)
    return chosen


def _innermost(desc: MemoryDesc) -> int | None:
    """The dim along which neighbours lie closest, or None if the tensor has at most one element."""
    return desc.digits[-1].dim if desc.digits else None
