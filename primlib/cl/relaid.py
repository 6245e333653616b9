"""Runs a large problem in awkward layouts as reorders around the same problem in row-major ones.

Group normalization in aBx16b has no fast kernel if its groups straddle the blocks, and neither has the sum of an NCHW
and an NHWC image. Reorders are so much faster than a generic kernel that it pays to copy such tensors through scratch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.plan import Plan
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.implementation import Implementation, Lookup, best_plan
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.reorder import Reorder

RELAID = ("cl:binary:ref", "cl:gnorm:ref")  # the generic kernels that common layouts reach
MIN_ELEMENTS = 2**15  # with fewer, the generic kernel ends before the reorders have been launched


def with_relaid(listed: Sequence[Implementation], lookup: Lookup) -> list[Implementation]:
    """An op's implementations, with `cl:<name>:relaid_cpu` ahead of the last if that is one of RELAID."""
    *fast, generic = listed
    if generic.name not in RELAID:
        return list(listed)
    name = generic.name.rpartition(":")[0] + ":relaid_cpu"
    return [*fast, Implementation(name, partial(_plans, fast, lookup), takes=("f64",)), generic]


def _plans(fast: Sequence[Implementation], lookup: Lookup, op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    require(not op.has_varying_dims, "a dim varies; needs fixed sizes")
    descs = resolve_layouts(op, attr)
    op = op.with_descs(descs)
    largest = max(op.descs.values(), key=lambda desc: desc.size)
    require(largest.size >= MIN_ELEMENTS, f"the tensors have {largest.size} elements; needs {MIN_ELEMENTS} to gain")
    require(not attr.post_ops, "there are post-ops; needs none")
    row_major = {name: MemoryDesc(desc.dims, desc.dtype) for name, desc in op.descs.items()}
    moved = {name: desc for name, desc in row_major.items() if desc != descs[name]}
    require(moved, "the tensors are row-major already; needs another layout")
    inner = best_plan(lambda _: fast, op.with_tensors(moved), attr, device)
    yield _between_reorders(op, descs, moved, inner, lookup, device)


def _between_reorders(op: Op, descs: Descs, moved: Descs, inner: Plan, lookup: Lookup, device: Device) -> Plan:
    """The plan that runs `inner` on copies of the `moved` arguments."""
    outputs = {output.name for output in op.outputs}
    copies = {name: f"plain_{name}" for name in moved}
    plan: Plan = Plan(descs, (), inner.label)
    for name, desc in moved.items():
        plan = plan.with_temporary(copies[name], desc)
    for name in moved:
        if name not in outputs:
            reorder = best_plan(lookup, Reorder(descs[name], moved[name]), Attr(), device)
            plan = plan.then(reorder, {"src": name, "dst": copies[name]})
    plan = plan.then(inner, {name: copies.get(name, name) for name in inner.descs})
    for name in moved:
        if name in outputs:
            reorder = best_plan(lookup, Reorder(moved[name], descs[name]), Attr(), device)
            plan = plan.then(reorder, {"src": copies[name], "dst": name})
    return plan
