"""Convolutions that add their result into a residual, where that lies, in place of reading it and writing elsewhere."""

from __future__ import annotations

from dataclasses import replace

from primlib.attr import PostFormula, PostSum
from primlib.expr import Expr, variable
from primlib.graph.runtime.schedule import ScheduledStep
from primlib.primitives.conv import ConvForward

VALUE = variable("value")


def as_sum(step: ScheduledStep) -> ScheduledStep | None:
    """The step with a sum post-op in place of its one operand, or None if it has no such form.

    The new step gives the same result if its dst starts as a copy of the operand.
    """
    op, attr = step.choice.op, step.choice.attr
    if not isinstance(op, ConvForward) or op.groups > 1 or op.dst.dtype != "f32" or attr.quants:
        return None
    if not all(isinstance(size, int) for size in op.dst.dims[1:]):  # fewer kernels for varying images take a sum
        return None
    if len(attr.post_ops) != 1 or len(attr.operands) != 1 or not isinstance(attr.post_ops[0], PostFormula):
        return None
    [name], [(operand, _)] = attr.operands, attr.post_ops[0].descs
    rest = _after_the_sum(attr.post_ops[0].formula, variable(operand))
    if rest is None:
        return None
    post_ops = [PostSum()] if rest is VALUE else [PostSum(), PostFormula(rest)]
    places = {other: place for other, place in step.places.items() if other != name}
    return replace(step, choice=replace(step.choice, attr=replace(attr, post_ops=post_ops)), places=places)


def _after_the_sum(formula: Expr, operand: Expr) -> Expr | None:
    """The formula as a function of `value + operand`, if it reads the two in no other way."""
    readers = [node for node in formula.nodes() if {VALUE, operand} & set(node.args)]
    if len(readers) != 1 or readers[0].op != "add" or set(readers[0].args) != {VALUE, operand}:
        return None
    rebuilt = {readers[0]: VALUE}
    for node in formula.nodes():
        rebuilt.setdefault(node, Expr(node.op, tuple(rebuilt[arg] for arg in node.args), node.text))
    return rebuilt[formula]
