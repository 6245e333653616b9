"""Dropout and stochastic rounding, around any implementation of any op.

For dropout, a first launch of `Random` draws the mask, and the implementation applies it as its first post-op. For
stochastic rounding, the implementation writes f32 to scratch, and a last launch of `Random` rounds that as its post-op.
So every kernel takes both, and all engines draw the same numbers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from primlib.attr import Attr, PostFormula, PostSum, Quant
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument
from primlib.expr import clamp, equal, variable, where
from primlib.layout import MemoryDesc
from primlib.noise import (
    ROUNDING_SEQUENCE,
    STATE,
    UNIFORM_BITS,
    dropped,
    dropped_in_f32,
    is_kept,
    mask_like,
    rounded_stochastically,
)
from primlib.op import Op
from primlib.planning.implementation import Implementation, Lookup, Wrapper, best_plan
from primlib.planning.require import Declined, require
from primlib.primitives.random import Random
from primlib.primitives.reorder import Reorder
from primlib.runtime.plan import Plan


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
    try:
        in_f32 = op.with_tensors({output: MemoryDesc(given.dims).like(given).with_varying(given.varying)})
    except InvalidArgument as error:
        raise Declined(f"stochastic rounding needs the result in f32, but then {error}") from None
    given_scales = {name: quant for name, quant in attr.scales.items() if not quant.dynamic}
    inner_attr = replace(attr, rounding="nearest", scales=given_scales)

    for inner_plan in _plans(inner, lookup, in_f32, inner_attr, device):
        unrounded = inner_plan.descs[output].with_varying(given.varying)
        dst = given.like(unrounded).with_varying(given.varying) if given.is_any else given
        descs = {**inner_plan.descs, output: dst, **attr.noise_inputs}
        if attr.dynamic_dst:
            descs["dst_scales"] = attr.dynamic_dst.desc(dst.dims)
        plan: Plan = Plan(descs, (), inner_plan.label, inner_plan.algorithm)
        rounding = _Rounding(output, dst, unrounded, attr.dynamic_dst, lookup, device)
        plan = rounding.with_temporaries(plan)
        if any(isinstance(post_op, PostSum) for post_op in attr.post_ops):
            plan = plan.then(rounding.reorder(dst, unrounded), {"src": output, "dst": "unrounded"})
        plan = plan.then(inner_plan, {name: name for name in inner_plan.descs} | {output: "unrounded"})
        yield rounding.after(plan)


@dataclass(frozen=True)
class _Rounding:
    """The launches that round the temporary "unrounded" into the argument `output`."""

    output: str
    dst: MemoryDesc
    unrounded: MemoryDesc
    dynamic: Quant | None  # the scales of dst, if the primitive is to find them
    lookup: Lookup
    device: Any

    @property
    def has_whole_bytes(self) -> bool:
        """Whether `Random` can write dst. If not, a reorder stores its results."""
        return DTYPES[self.dst.dtype].bits >= 8

    def with_temporaries(self, plan: Plan) -> Plan:
        plan = plan.with_temporary("unrounded", self.unrounded)
        if self.dynamic:
            plan = plan.with_temporary("scaled", self.unrounded)
        return plan if self.has_whole_bytes else plan.with_temporary("rounded", self.unrounded)

    def reorder(self, src: MemoryDesc, dst: MemoryDesc, quant: Quant | None = None) -> Plan:
        """The plan of a reorder, whose dst has these scales."""
        return best_plan(self.lookup, Reorder(src, dst), Attr(scales={"dst": quant} if quant else {}), self.device)

    def after(self, plan: Plan) -> Plan:
        element = variable("unrounded")
        if self.dynamic:
            plan = self._then_scaled(plan, self.dynamic)
            highest = DTYPES[self.dst.dtype].highest
            element = where(equal(element, 0), element, clamp(variable("scaled"), -highest, highest))
        operands = element.variables()
        formula = rounded_stochastically(variable("value"), element, self.dst.dtype)
        attr = Attr([PostFormula(formula, **dict.fromkeys(operands, self.unrounded))])
        target, desc = (self.output, self.dst) if self.has_whole_bytes else ("rounded", self.unrounded)
        draw = Random(STATE, desc, sequence=ROUNDING_SEQUENCE, bits=UNIFORM_BITS)
        places = {"state": "rounding_state", "dst": target} | {f"post_op_0_{name}": name for name in operands}
        plan = plan.then(best_plan(self.lookup, draw, attr, self.device), places)
        if self.has_whole_bytes:
            return plan
        return plan.then(self.reorder(self.unrounded, self.dst), {"src": "rounded", "dst": self.output})

    def _then_scaled(self, plan: Plan, dynamic: Quant) -> Plan:
        """An ordinary quantization finds the scales. The temporary "scaled" then gets the values divided by those."""
        places = {"src": "unrounded", "dst_scales": "dst_scales"}
        quantization = self.reorder(self.unrounded, self.dst, dynamic)
        division = self.reorder(self.unrounded, self.unrounded, replace(dynamic, dynamic=None))
        return plan.then(quantization, places | {"dst": self.output}).then(division, places | {"dst": "scaled"})
