"""The primitives that are one formula: eltwise, reorder, map, binary, sum and PReLU."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import MAX_TENSORS, Kernels, Part
from primlib.cl.device import Device
from primlib.cl.plan import Tensor
from primlib.expr import Expr, call, lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.eltwise import EltwiseForward


def describe(op: Any, attr: Attr, descs: Descs, device: Device) -> Kernels:
    """Any op that has a `formula` for its first output."""
    output = op.outputs[0]
    epilogue = flattened(Epilogue.of(descs, attr, output.name, op.formula, op=op))
    if len(epilogue.tensors) > MAX_TENSORS:
        return [[Part.of(stage, in_place=stage.output.name)] for stage in _stages(epilogue)]  # stages share slots
    part = Part.of(epilogue, in_place=output.in_place)
    is_relu = isinstance(op, EltwiseForward) and op.algorithm == "relu" and epilogue.formula == op.formula
    if is_relu and op.src.dtype == op.dst.dtype == "s32":
        part = replace(part, template="ops/formula/relu_s32.cl.mako")
    return [[part]]


def flattened(epilogue: Epilogue) -> Epilogue:
    """Over tensors of one dim, if they all lie alike, so that all shapes share one source."""
    like = epilogue.output.desc
    layouts = {(tensor.desc.dims, tensor.desc.digits) for tensor in epilogue.tensors if tensor.desc.size != 1}
    if not like.is_dense or like.span != like.size or len(layouts) > 1:
        return epilogue
    *operands, output = (replace(t, desc=MemoryDesc((t.desc.size,), t.desc.dtype), groups=()) for t in epilogue.tensors)
    return replace(epilogue, output=output, operands=tuple(operands))


def wide_scratch(name: str, like: MemoryDesc, tensors: tuple[Tensor, ...], slot: int = 0) -> Tensor:
    """Room for unrounded values of a kernel on `tensors`."""
    dtype = "f64" if any(tensor.desc.dtype == "f64" for tensor in tensors) else "f32"
    first = Tensor(name, MemoryDesc(like.dims, dtype).like(like), writes=True, scratch=0)
    return replace(first, scratch=slot * first.scratch_end)


def _stages(epilogue: Epilogue) -> Iterator[Epilogue]:
    """A formula with too many tensors for one kernel, as several that pass their results on through scratch."""
    stages = _cut(epilogue.formula)
    last_reader = {name: result for result, formula in stages.items() for name in formula.variables()}
    tensors = {tensor.name: tensor for tensor in epilogue.tensors}
    slots: dict[str, int] = {}
    for result, formula in stages.items():
        slots = {name: slot for name, slot in slots.items() if last_reader[name] != result}
        slots[result] = next(slot for slot in itertools.count() if slot not in slots.values())
        tensors[result] = wide_scratch(result, epilogue.output.desc, epilogue.tensors, slots[result])
        output = tensors[result] if result in last_reader else epilogue.output
        operands = (replace(tensors[name], writes=False) for name in formula.variables() if name != output.name)
        yield Epilogue(output, formula, tuple(operands))


def _cut(formula: Expr) -> dict[str, Expr]:
    """Named formulas of fewer than MAX_TENSORS variables. Later ones read the earlier, and the last is the result."""
    stages: dict[Expr, str] = {}
    new: dict[Expr, Expr] = {}
    reads: dict[Expr, frozenset[str]] = {}
    for node in formula.nodes():
        new[node], reads[node] = node, frozenset([node.text] if node.op == "variable" else [])
        while node.args and len(names := frozenset().union(*(reads[arg] for arg in node.args))) >= MAX_TENSORS:
            widest = max(node.args, key=lambda arg: len(reads[arg]))
            name = stages.setdefault(lift(new[widest]), f"stage_{len(stages)}")
            new[widest], reads[widest] = variable(name), frozenset([name])
        if node.args:
            new[node], reads[node] = call(node.op, *(new[arg] for arg in node.args)), names
    return {name: stage for stage, name in stages.items()} | {"result": new[formula]}
