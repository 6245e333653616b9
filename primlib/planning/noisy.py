"""Dropout and stochastic rounding, around any implementation of any op.

For dropout, a first launch of `Random` draws the mask, and the implementation applies it as its first post-op. For
stochastic rounding, the implementation writes f32 to scratch, and a last launch of `Random` rounds that as its post-op.
So every kernel takes both, and all engines draw the same numbers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from primlib.attr import Attr, PostFormula, PostSum
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.noise import STATE, UNIFORM_BITS, dropped, dropped_in_f32, is_kept, mask_like, rounded_stochastically
from primlib.op import Op
from primlib.planning.implementation import Implementation, Lookup, Wrapper, best_plan
from primlib.planning.require import Declined, require
from primlib.primitives.random import Random
from primlib.primitives.reorder import Reorder
from primlib.runtime.plan import Plan

ROUNDING_SEQUENCE = 1  # dropout's is 0, so the two draw other numbers even from one state


def with_noise(listed: Sequence[Implementation], lookup: Lookup) -> list[Implementation]:
    """The same implementations under the same names, which now take dropout and stochastic rounding."""
    return [Wrapper(each.name, partial(_plans, each, lookup), is_generic=each.is_generic) for each in listed]


def _plans(inner: Implementation, lookup: Lookup, op: Op, attr: Attr, device: Any) -> Iterable[Plan]:
    if attr.rounding == "stochastic":
        return _rounding_plans(inner, lookup, op, attr, device)
    if attr.dropout:
        return _dropout_plans(inner, lookup, op, attr, device)
    return inner.plans(op, attr, device)


def _dropout_plans(inner: Implementation, lookup: Lookup, op: Op, attr: Attr, device: Any) -> Iterator[Plan]:
    dst = op.descs[op.outputs[0].name]
    probability = MemoryDesc((1,) * dst.ndim)
    formula = dropped if "f64" in op.features() else dropped_in_f32
    post_op = PostFormula(formula, mask=mask_like(dst).with_varying(dst.varying), probability=probability)
    inner_attr = replace(attr, dropout=None, post_ops=[post_op, *attr.post_ops])
    outer_names = dict(
        zip(inner_attr.post_op_operands, ["dropout_mask", "dropout_probability", *attr.post_op_operands])
    )

    for inner_plan in inner.plans(op, inner_attr, device):
        bindings = {name: outer_names.get(name, name) for name in inner_plan.descs}
        descs = {bindings[name]: desc for name, desc in inner_plan.descs.items()} | attr.noise_inputs
        mask = descs["dropout_mask"].fixed()
        needed = mask_like(descs[op.outputs[0].name])
        require(mask == needed, f"it would read the mask as {mask}; needs {needed}")
        draw = Random(STATE, mask.with_varying(dst.varying), bits=UNIFORM_BITS)
        drawing = best_plan(lookup, draw, Attr([PostFormula(is_kept, probability=probability)]), device)

        if "dropout_mask" in attr.outputs:
            plan: Plan = Plan(descs, (), inner_plan.label, inner_plan.algorithm)
        else:
            del descs["dropout_mask"]
            plan = Plan(descs, (), inner_plan.label, inner_plan.algorithm).with_temporary("dropout_mask", mask)
        places = {"state": "dropout_state", "post_op_0_probability": "dropout_probability", "dst": "dropout_mask"}
        yield plan.then(drawing, places).then(inner_plan, bindings)


def _rounding_plans(inner: Implementation, lookup: Lookup, op: Op, attr: Attr, device: Any) -> Iterator[Plan]:
    output = op.outputs[0].name
    given = op.descs[output]
    require(not attr.dynamic_dst, "dst has dynamic scales; stochastic rounding needs scales that are given")
    try:
        in_f32 = op.with_tensors({output: MemoryDesc(given.dims).like(given).with_varying(given.varying)})
    except InvalidArgument as error:
        raise Declined(f"stochastic rounding needs the result in f32, but then {error}") from None

    for inner_plan in _plans(inner, lookup, in_f32, replace(attr, rounding="nearest"), device):
        unrounded = inner_plan.descs[output].with_varying(given.varying)
        dst = given.like(unrounded).with_varying(given.varying) if given.is_any else given
        descs = {**inner_plan.descs, output: dst, **attr.noise_inputs}
        plan: Plan = Plan(descs, (), inner_plan.label, inner_plan.algorithm)
        plan = plan.with_temporary("unrounded", unrounded)
        if DTYPES[dst.dtype].bits < 8:  # `Random` writes whole bytes, so a reorder stores its results
            plan = plan.with_temporary("rounded", unrounded)
        if any(isinstance(post_op, PostSum) for post_op in attr.post_ops):
            plan = plan.then(
                best_plan(lookup, Reorder(dst, unrounded), Attr(), device), {"src": output, "dst": "unrounded"}
            )
        plan = plan.then(inner_plan, {name: name for name in inner_plan.descs} | {output: "unrounded"})
        yield _then_rounded(plan, output, unrounded, lookup, device)


def _then_rounded(plan: Plan, output: str, unrounded: MemoryDesc, lookup: Lookup, device: Any) -> Plan:
    """The plan, followed by the launches that round its temporary "unrounded" into `output`."""
    dst = plan.descs[output]
    is_direct = "rounded" not in plan.temporaries
    post_op = PostFormula(lambda value, x: rounded_stochastically(value, x, dst.dtype), x=unrounded)
    draw = Random(STATE, dst if is_direct else unrounded, sequence=ROUNDING_SEQUENCE, bits=UNIFORM_BITS)
    places = {"state": "rounding_state", "post_op_0_x": "unrounded", "dst": output if is_direct else "rounded"}
    plan = plan.then(best_plan(lookup, draw, Attr([post_op]), device), places)
    if is_direct:
        return plan
    return plan.then(best_plan(lookup, Reorder(unrounded, dst), Attr(), device), {"src": "rounded", "dst": output})
