"""Runs an op on dequantized copies of inputs whose type, scales or zero points its kernels cannot read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.implementation import Lookup, best_plan
from primlib.primitives.reorder import Reorder
from primlib.runtime.plan import Plan


def after_dequantization(
    names: Collection[str], planner: Callable[..., Iterable[Plan]], lookup: Lookup, op: Op, attr: Attr, device: Any
) -> Iterator[Plan]:
    """The plans of `planner`, each behind a reorder to floats for each of the named inputs."""
    dtype = "f64" if "f64" in op.features() else "f32"
    floats = {
        name: MemoryDesc(op.descs[name].dims, dtype, "any").with_varying(op.descs[name].varying) for name in names
    }
    rest = replace(
        attr,
        scales={name: quant for name, quant in attr.scales.items() if name not in names},
        zero_points={name: quant for name, quant in attr.zero_points.items() if name not in names},
    )
    given = {name: op.descs[name] for name in names}
    stored = {name: (desc.with_layout(None) if desc.is_any else desc).fixed() for name, desc in given.items()}
    for inner in planner(op.with_tensors(floats), rest, device):
        plan: Plan = Plan({**attr.arguments(op.descs), **inner.descs, **stored}, (), inner.label, inner.algorithm)
        bindings = {name: name for name in inner.descs}
        for name in names:
            bindings[name] = f"dequantized_{name}"
            plan = plan.with_temporary(bindings[name], inner.descs[name])
            reorder = best_plan(lookup, Reorder(stored[name], inner.descs[name]), _as_src(attr, name), device)
            places = {own: own.replace("src", name) for own in reorder.descs}
            plan = plan.then(reorder, places | {"dst": bindings[name]})
        yield plan.then(inner, bindings)


def _as_src(attr: Attr, name: str) -> Attr:
    """The attributes of a reorder whose src is the argument `name`."""
    scales = {"src": attr.scales[name]} if name in attr.scales else {}
    zero_points = {"src": attr.zero_points[name]} if name in attr.zero_points else {}
    return Attr(scales=scales, zero_points=zero_points)
