"""The implementations of ops that are a sequence of other ops (see `primitives.composed`).

Each implementation of the first op gives one of the whole, so `cl:conv:direct_cpu` gives
`cl:conv_depthwise:conv:direct_cpu`. Each later op gets the first implementation that takes it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from primlib.attr import Attr
from primlib.layout import MemoryDesc
from primlib.planning.implementation import Implementation, Lookup, Wrapper, best_plan
from primlib.planning.restated import restated_name
from primlib.primitives.composed import Composed, Link
from primlib.runtime.plan import Plan


def composed_implementations(op: Composed, lookup: Lookup) -> list[Implementation]:
    return [
        Wrapper(restated_name(inner.name, op.family), partial(_plans, inner, lookup), is_generic=inner.is_generic)
        for inner in lookup(op.links(Attr())[0].op)
    ]


def _plans(inner: Implementation, lookup: Lookup, op: Composed, attr: Attr, device: Any) -> Iterator[Plan]:
    links = op.links(attr)
    arguments = op.descs | attr.arguments(op.descs)
    for first_plan in inner.plans(links[0].op, links[0].attr, device):
        plans = [first_plan]
        chosen = _under_outer_names(links[0], first_plan)
        for link in links[1:]:
            known = {name: chosen[outer] for name in link.op.descs if (outer := link.names.get(name, name)) in chosen}
            varying = {name: desc.varying for name, desc in link.op.descs.items()}
            plans.append(best_plan(lookup, link.op.with_tensors(known).with_varying(varying), link.attr, device))
            chosen = _under_outer_names(link, plans[-1]) | chosen

        whole: Plan = Plan({name: chosen[name] for name in arguments}, (), first_plan.label)
        for name in sorted(chosen.keys() - arguments.keys()):
            whole = whole.with_temporary(name, chosen[name].fixed())
        for link, plan in zip(links, plans):
            whole = whole.then(plan, {name: link.names.get(name, name) for name in plan.descs})
        yield whole


def _under_outer_names(link: Link, plan: Plan) -> dict[str, MemoryDesc]:
    return {link.names.get(name, name): desc for name, desc in plan.descs.items()}
