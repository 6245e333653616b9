"""The implementations of ops that have no kernels of their own.

Such an op says that it is another op on views of its arguments (see `primitives.restate`): an inner product, for
example, is a matmul once the summed dims are merged. Here, the *outer* op is the caller's and the *inner* op is the one
that it is restated as. Each implementation of the inner op gives one of the outer op, whose plans are the inner plans
bound to the outer arguments. So `cl:matmul:panel_cpu` gives `cl:inner_product:matmul:panel_cpu`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from primlib.attr import Attr, PostBinary, Quant
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.dequantized import after_dequantization
from primlib.planning.implementation import Implementation, Lookup, best_plan
from primlib.planning.require import Declined, require
from primlib.primitives.reduction import Reduction
from primlib.primitives.restate import AS_POST_OP, Restatable, Restatement, along_channels
from primlib.primitives.views import View
from primlib.quant import Transposed
from primlib.runtime.plan import Plan

FEATURES = (
    "f64",
    "semiring",
    "packed",
    "int4",
    "fp4",
    "int4_output",
    "prologue",
    "dynamic_dst",
)  # these are passed on for the inner implementation to judge

Views = Mapping[str, tuple[str, View]]  # for each outer argument: its inner name, and the view that gives its dims


def restated_implementations(op: Restatable, lookup: Lookup) -> list[Implementation]:
    """The implementations that `lookup` gives for each restatement of `op`, with the generic ones last."""
    free = {name: desc.with_layout("any") for name, desc in op.descs.items()}
    found = []
    for number, restatement in enumerate(op.restatements()):
        inner_op = restatement.op(_inner_descs(restatement.views(op), free))
        for inner in lookup(inner_op):
            planner = partial(_plans, number, inner, lookup)
            name = restated_name(inner.name, op.family)
            found.append(Implementation(name, planner, FEATURES, is_generic=inner.is_generic))
    return sorted(found, key=lambda implementation: implementation.is_generic)


def restated_name(inner_name: str, family: str) -> str:
    """The outer op's family goes behind the back end's prefix."""
    return inner_name.replace(":", f":{family}:", 1)


def _plans(
    number: int, inner: Implementation, lookup: Lookup, op: Restatable, attr: Attr, device: Any
) -> Iterator[Plan]:
    """The plans of `inner` for the restatement of that `number`, as plans of `op`."""
    restatement = op.restatements()[number]
    views = restatement.views(op)
    is_last_resort = number == len(op.restatements()) - 1
    if is_last_resort and (names := _with_inexpressible_quants(attr, views)):
        plain = partial(_plans_of_view, restatement, inner, lookup)
        return after_dequantization(names, plain, lookup, op, attr, device)
    return _plans_of_view(restatement, inner, lookup, op, attr, device)


def _with_inexpressible_quants(attr: Attr, views: Views) -> list[str]:
    """The inputs whose scales or zero points have a mask or groups that the inner dims cannot express."""
    names = set()
    for name, quant in attr.quants.values():
        try:
            _inner_quants("values", {name: quant}, views)
        except Declined:
            names.add(name)
    return sorted(names - {"dst"})


def _plans_of_view(
    restatement: Restatement, inner: Implementation, lookup: Lookup, op: Restatable, attr: Attr, device: Any
) -> Iterator[Plan]:
    views = _with_post_op_views(restatement.views(op), attr)
    descs, inner_plans = _plan_inner_op(restatement, views, inner, op, attr, device)
    bias_gradient = None
    if "diff_bias" in descs and "diff_bias" not in views:
        if descs["diff_bias"].is_any:
            descs["diff_bias"] = descs["diff_bias"].with_layout("a")
        bias_gradient = _bias_gradient(descs["diff_dst"], descs["diff_bias"], lookup, device)
    bindings = _bindings(views, attr)
    for inner_plan in inner_plans:
        plan: Plan = Plan(descs, (), inner_plan.label, inner_plan.algorithm).then(inner_plan, bindings)
        if bias_gradient is not None:
            plan = plan.then(bias_gradient, {"src": "diff_dst", "dst": "diff_bias"})
        yield plan


def _plan_inner_op(
    restatement: Restatement, views: Views, inner: Implementation, op: Restatable, attr: Attr, device: Any
) -> tuple[dict[str, MemoryDesc], Iterator[Plan]]:
    """The outer descriptors with "any" resolved, and the inner plans that take them.

    The inner implementation chooses the layouts. If it chooses one that the outer dims cannot express, that argument
    is fixed to a plain layout and the implementation is asked again.
    """
    descs = op.descs | attr.arguments(op.descs)
    varying = {inner_name: view.axes(list(descs[name].varying)) for name, (inner_name, view) in views.items()}
    while True:
        inner_descs = _inner_descs(views, descs)
        inner_op = restatement.op(inner_descs).with_varying(varying)
        if _bias_is_post_op(views) and descs["bias"].dtype == "f64" and "f64" not in inner_op.features():
            # A fast planner chooses floats or doubles from the op's own tensors, and so would miss this post-op.
            require(inner.is_generic, "only bias is f64; needs at most 32 bits, or another tensor in f64")
        plans = iter(inner.plans(inner_op, _inner_attr(attr, views, inner_descs), device))
        best = next(plans, None)
        if best is None:
            raise Declined(f"{inner.name} has no plan that fits the device")
        chosen = {}
        inexpressible = {}
        for name, (inner_name, view) in views.items():
            if not descs[name].is_any:
                continue
            desc = view.inverse.desc(best.descs[inner_name])
            if desc is None:
                inexpressible[name] = _plain_layout(descs[name], view)
            else:
                chosen[name] = desc
        if not inexpressible:
            return descs | chosen, itertools.chain([best], plans)
        descs |= inexpressible


def _with_post_op_views(views: Views, attr: Attr) -> Views:
    """Add the post-ops' operands, which are viewed as dst is. A bias that becomes a post-op moves them back by one."""
    shift = 1 if _bias_is_post_op(views) else 0
    extended = dict(views)
    for name in attr.prologue_operands:  # these are viewed as src is
        extended[name] = name, views["src"][1]
    for name in attr.post_op_operands:
        position, underscore, suffix = name.removeprefix("post_op_").partition("_")
        _, dst_view = views["dst"]
        extended[name] = f"post_op_{int(position) + shift}{underscore}{suffix}", dst_view
    return extended


def _bias_is_post_op(views: Views) -> bool:
    return "bias" in views and views["bias"][0] == AS_POST_OP


def _bindings(views: Views, attr: Attr) -> dict[str, str]:
    """The outer name of each argument of the inner plan, scales and zero points included."""
    bindings = {inner_name: name for name, (inner_name, _) in views.items()}
    for argument, (name, _) in attr.quants.items():
        kind = argument.removeprefix(name)  # "_scales" or "_zero_points"
        bindings[_quantized_name(views, name) + kind] = argument
    return bindings


def _quantized_name(views: Views, name: str) -> str:
    """What the inner attributes call the tensor `name`. They call any output dst."""
    return "dst" if name == "dst" else views[name][0]


def _inner_descs(views: Views, descs: Descs) -> dict[str, MemoryDesc]:
    inner_descs = {}
    for name, (inner_name, view) in views.items():
        desc = view.desc(descs[name])
        if desc is None:
            dims = tuple(view.dims(descs[name].dims))
            raise Declined(f"{name} is {descs[name]}; needs a layout that can be seen with dims {dims}")
        inner_descs[inner_name] = desc
    return inner_descs


def _plain_layout(desc: MemoryDesc, view: View) -> MemoryDesc:
    """`desc` in the layout that is row-major in the inner dims, or else in the one that is row-major in its own."""
    inner_row_major = MemoryDesc(view.dims(desc.dims), desc.dtype)
    return view.inverse.desc(inner_row_major) or MemoryDesc(desc.dims, desc.dtype)


def _inner_attr(attr: Attr, views: Views, inner_descs: Descs) -> Attr:
    operands = {name: inner_descs[views[name][0]] for name in attr.operands}
    inner = replace(
        attr.with_operands(operands),
        scales=_inner_quants("scales", attr.scales, views),
        zero_points=_inner_quants("zero_points", attr.zero_points, views),
    )
    if _bias_is_post_op(views):
        return inner.with_leading_post_op(PostBinary("add", inner_descs[AS_POST_OP]))
    return inner


def _inner_quants(kind: str, quants: Mapping[str, Quant], views: Views) -> dict[str, Quant]:
    """The scales or zero points, with their masks over the inner dims. Their values keep their order in memory."""
    inner: dict[str, Quant] = {}
    for name, quant in quants.items():
        _, view = views[name]
        order = view.masked(quant.mask)
        if order is None:
            raise Declined(f"the {kind} of {name} have mask {quant.mask}; needs all or none of the dims that merge")
        if quant.dynamic:  # the mask of dynamic scales must have every dim, even one of size 1 that the view adds
            order = (*order, *(dim for dim in range(len(view.after)) if dim not in order))
        mask = sum(1 << dim for dim in order)
        groups = _inner_groups(f"the {kind} of {name}", quant, view)
        viewed = Transposed(mask, order, dtype=quant.dtype, groups=groups, dynamic=quant.dynamic)
        inner[_quantized_name(views, name)] = viewed
    return inner


def _inner_groups(what: str, quant: Quant, view: View) -> list[int]:
    """The groups over the inner dims. A dim that has groups must stay whole."""
    groups = [1] * len(view.after)
    for letters, size in zip(view.before, quant.group_sizes(len(view.before))):
        if size > 1:
            require(letters in view.after, f"{what} have groups {quant.groups}; needs none on a dim that merges")
            groups[view.after.index(letters)] = size
    return groups


def _bias_gradient(diff_dst: MemoryDesc, diff_bias: MemoryDesc, lookup: Lookup, device: Any) -> Plan:
    """The plan that sums diff_dst over all but the channels, for an inner op that does not compute diff_bias."""
    sums = along_channels(diff_dst.ndim).desc(diff_bias)
    assert sums is not None
    return best_plan(lookup, Reduction(diff_dst, sums, axes=[0, *range(2, diff_dst.ndim)]), Attr(), device)
