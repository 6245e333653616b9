"""Precomputed reductions: the weights' zero points leave the main product, and a short one corrects for them.

Within a group of G terms, the scales and the zero points are the same. So the group adds to dst

    sum((src - src zero) * weights) * both scales  +  (G * src zero - sum(src)) * weights zero * both scales

The caller gives each `sum(src)`. Over all groups, the second term is a matmul with K / G terms, which becomes the bias
of the main product.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.quantized import spread_tensor
from primlib.cl.cores.elementwise.part import Part
from primlib.cl.cores.elementwise.sweep import WorkItemSweep, launch_sweeps
from primlib.cl.device import Device
from primlib.cl.plan import Plan, Tensor
from primlib.expr import Expr, lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import Implementation, Lookup, best_plan
from primlib.planning.require import resolve_layouts
from primlib.primitives.matmul import Matmul


def after_correction(inner: Implementation, lookup: Lookup, op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = resolve_layouts(op, attr)
    dtype = "f64" if "f64" in op.features() else "f32"
    correction = MemoryDesc(op.dst.dims, dtype).with_varying(op.dst.varying)
    zero_points = {name: quant for name, quant in attr.zero_points.items() if name != "weights"}
    main_attr = replace(attr, zero_points=zero_points, precomputed_reductions=None)
    for product in inner.plans(op.with_tensors({"bias": correction}), main_attr, device):
        chosen = {name: desc for name, desc in product.descs.items() if name != "bias"}
        plan: Plan = Plan(descs | chosen, (), product.label).with_temporary("correction", correction.fixed())
        plan = _with_correction(plan, attr, lookup, device)
        yield plan.then(product, {name: name for name in product.descs} | {"bias": "correction"})


def _with_correction(plan: Plan, attr: Attr, lookup: Lookup, device: Device) -> Plan:
    """`plan`, followed by the launches that fill its temporary `correction`. That includes the op's own bias."""
    group = attr.precomputed_reductions
    assert group
    correction = plan.temporaries["correction"].desc
    src_zero = variable("src_zero_points") if "src" in attr.zero_points else lift(0)
    formulas = {"src": group * src_zero - variable("src_reductions"), "weights": variable("weights_zero_points")}
    factors = {}
    for name, formula in formulas.items():
        scaled = formula * variable(f"{name}_scales") if name in attr.scales else formula
        factor = _factor(name, scaled, correction.dtype, plan.descs, attr, device)
        factors[name] = factor.descs["factor"]
        plan = plan.with_temporary(f"{name}_factor", factors[name])
        plan = plan.then(factor, {own: own for own in factor.descs} | {"factor": f"{name}_factor"})
    short = best_plan(lookup, Matmul(**factors, bias=plan.descs.get("bias"), dst=correction), Attr(), device)
    bindings = {"src": "src_factor", "weights": "weights_factor", "bias": "bias", "dst": "correction"}
    return plan.then(short, {name: bindings[name] for name in short.descs})


def _factor(name: str, formula: Expr, dtype: str, descs: Descs, attr: Attr, device: Device) -> Plan:
    """The plan that evaluates `formula` once for each group of the terms of the argument `name`."""
    group = attr.precomputed_reductions
    assert group
    dims = list(descs[name].dims)
    k_dim = len(dims) - (1 if name == "src" else 2)
    dims[k_dim] //= group

    def operand(argument: str) -> Tensor:
        if argument == "src_reductions":
            return Tensor(argument, descs[argument])
        tensor = spread_tensor(descs, attr, argument)
        groups = [max(1, size // group) if dim == k_dim else size for dim, size in enumerate(tensor.groups)]
        return replace(tensor, groups=tuple(groups))

    output = Tensor("factor", MemoryDesc(dims, dtype), writes=True)
    epilogue = Epilogue(output, formula, tuple(map(operand, formula.variables())))
    launch = launch_sweeps([WorkItemSweep(Part.of(epilogue), 1)], device)
    return Plan({argument: descs[argument] for argument in formula.variables()} | {"factor": output.desc}, (launch,))
