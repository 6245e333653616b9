"""What a user could change so that a fast kernel takes a problem. Each piece of advice is tried before it is given."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.errors import Error
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.implementation import Implementation
from primlib.planning.require import Declined

Problem = tuple[Op, Attr]
Change = Callable[[Op, Attr], Problem]

_WEIGHTS = ("weights", "diff_weights")
_NOT_VALUES = ("workspace", "indices")


def what_would_help(fast: Sequence[Implementation], op: Op, attr: Attr, device: Any) -> tuple[str, ...]:
    """The changes after which one of the `fast` implementations takes the problem: single ones, or else one pair."""
    tried = {(op, attr)}

    def advice(*changes: str) -> str | None:
        problem = op, attr
        with contextlib.suppress(Error):  # the changed problem may be invalid
            for change in changes:
                problem = _CHANGES[change](*problem)
            if problem not in tried:
                tried.add(problem)
                taker = _first_to_take(fast, problem, device)
                return taker and f"{' and '.join(changes)}, for {taker}"
        return None

    single = tuple(filter(None, map(advice, _CHANGES)))
    if single:
        return single
    pairs = filter(None, itertools.starmap(advice, itertools.combinations(_CHANGES, 2)))
    return tuple(itertools.islice(pairs, 1))


def _first_to_take(implementations: Sequence[Implementation], problem: Problem, device: Any) -> str | None:
    op, attr = problem
    op.check_attr(attr)  # a planner counts on it, and a change can leave attributes that no longer suit the op
    for implementation in implementations:
        with contextlib.suppress(Declined):
            for _ in implementation.plans(op, attr, device):
                return implementation.name
    return None


def _in_layout(layout: str, least_rank: int, op: Op, attr: Attr) -> Problem:
    """The problem with this layout for its data, which is every tensor of the first one's rank but the weights."""
    rank = next(iter(op.descs.values())).ndim
    if rank < least_rank:
        return op, attr
    data = {name: desc for name, desc in op.descs.items() if desc.ndim == rank and name not in _WEIGHTS}
    operands = {name: desc.with_layout(layout) for name, desc in attr.operands.items()}
    changed = op.with_tensors({name: desc.with_layout(layout) for name, desc in data.items()})
    return changed, attr.with_operands(operands)


def _row_major(op: Op, attr: Attr) -> Problem:
    return _in_layout("abx", 1, op, attr)


def _channels_last(op: Op, attr: Attr) -> Problem:
    return _in_layout("axb", 3, op, attr)


def _any_weights(op: Op, attr: Attr) -> Problem:
    return op.with_any(*(name for name in _WEIGHTS if name in op.descs)), attr


def _in_f32(op: Op, attr: Attr) -> Problem:
    retyped = {}
    for name, desc in op.descs.items():
        if name not in _NOT_VALUES:
            open_desc = MemoryDesc(desc.dims, "f32", "any").with_varying(desc.varying)
            retyped[name] = open_desc if desc.is_any else open_desc.like(desc)
    return op.with_tensors(retyped), attr


def _algorithm_auto(op: Op, attr: Attr) -> Problem:
    if op.parameters.get("algorithm") != "winograd":
        return op, attr
    return replace(op, algorithm="auto"), attr  # type: ignore[call-arg]


def _without_post_ops(op: Op, attr: Attr) -> Problem:
    return op, replace(attr, post_ops=())


def _without_zero_points(op: Op, attr: Attr) -> Problem:
    return op, replace(attr, zero_points={})


def _without_scales(op: Op, attr: Attr) -> Problem:
    return op, replace(attr, scales={})


_CHANGES: dict[str, Change] = {
    "row-major data (layout abx)": _row_major,
    "channels-last data (layout axb)": _channels_last,
    "weights in layout any": _any_weights,
    "f32 for every tensor": _in_f32,
    "algorithm auto": _algorithm_auto,
    "no post-ops": _without_post_ops,
    "no zero points": _without_zero_points,
    "no scales": _without_scales,
}
