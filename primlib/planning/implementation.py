"""Implementations: the named ways to compute an op, among which dispatch chooses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from primlib.attr import Attr
from primlib.op import Op
from primlib.planning.require import Declined, require
from primlib.runtime.plan import Plan

GENERIC_FEATURES = ("f64", "int4", "fp4", "semiring")  # those of `Op.features` that every generic implementation takes

Planner = Callable[..., Iterable[Plan]]  # it is called with an op, its attributes and the device


@dataclass(frozen=True)
class Implementation:
    """A planner and its name.

    `planner(op, attr, device)` raises `Declined`, or yields plans with equal descs, the best first. It compiles and
    allocates nothing. It is shown a problem with a feature (see `Op.features` and `Attr.features`) only if it `takes`
    that feature, so that a new feature cannot make an old kernel wrong.

    A generic implementation is written to take every problem rather than to be fast. It stands last in its list.
    """

    name: str
    planner: Planner
    takes: Collection[str] = ()
    _: KW_ONLY
    is_generic: bool = False

    def plans(self, op: Op, attr: Attr, device: Any) -> Iterable[Plan]:
        """The planner's plans. `Declined` may come from this call, or from the iteration over its result."""
        features = op.features() | attr.features()
        for feature, reason in features.items():
            require(feature in self.takes or (self.is_generic and feature in GENERIC_FEATURES), reason)
            if feature == "f64" and device is not None:
                require(device.has_f64, "the problem has f64; needs cl_khr_fp64")
        if "f64" in features:
            return self.planner(op, attr, device)
        # The constants are rounded for every engine, so that all of them compare against the same thresholds.
        return self.planner(op.in_f32(), attr.in_f32(), device)


class Wrapper(Implementation):
    """An implementation whose planner runs others, which judge the problem's features themselves."""

    def plans(self, op: Op, attr: Attr, device: Any) -> Iterable[Plan]:
        return self.planner(op, attr, device)


Lookup = Callable[[Op], Sequence[Implementation]]  # a back end's `implementations`


def implementation(
    name: str, takes: Collection[str] = (), *, is_generic: bool = False
) -> Callable[[Planner], Implementation]:
    """A decorator that makes a planner an `Implementation`."""
    return lambda planner: Implementation(name, planner, takes, is_generic=is_generic)


def best_plan(lookup: Lookup, op: Op, attr: Attr, device: Any) -> Plan:
    """The first plan of the first implementation that takes `op`, for a planner that makes it a part of its own."""
    reason = "there is no plan"
    for candidate in lookup(op):
        try:
            for plan in candidate.plans(op, attr, device):
                return plan
        except Declined as declined:
            reason = str(declined)
    raise Declined(f"in its {type(op).__name__}, {reason}")
