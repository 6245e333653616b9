"""Describes a primitive that is one formula of its inputs: eltwise, binary, sum, map, PReLU or a reorder."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Part, flattened, max_tensors
from primlib.cl.device import Device
from primlib.cl.plan import Tensor
from primlib.expr import Expr, call, lift, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs


def describe_formula(op: Any, attr: Attr, descs: Descs, device: Device) -> list[list[Part]]:
    """The kernels of any op that has a `formula` for its first output. There is one, unless it has too many tensors."""
    output = op.outputs[0]
    epilogue = flattened(Epilogue.of(descs, attr, output.name, op.formula, op=op))
    limit = max_tensors(tensor.desc for tensor in epilogue.tensors)
    if len(epilogue.tensors) <= limit:
        return [[Part.of(epilogue, in_place=output.in_place, follows_dims=True)]]
    # A stage may write to the scratch that it reads, so it counts as in place.
    return [[Part.of(stage, in_place=stage.output.name)] for stage in _stages(epilogue, limit)]


def unrounded_scratch(name: str, like: MemoryDesc, tensors: Sequence[Tensor], slot: int = 0) -> Tensor:
    """A tensor in scratch, laid out as `like`, with the type in which a kernel on `tensors` computes.

    Such tensors lie end to end, and `slot` says which of them this is.
    """
    dtype = "f64" if any(tensor.desc.dtype == "f64" for tensor in tensors) else "f32"
    desc = MemoryDesc(like.dims, dtype).like(like).with_varying(like.varying)
    first = Tensor(name, desc, writes=True, scratch=0)
    return replace(first, scratch=slot * first.scratch_end)


def _stages(epilogue: Epilogue, limit: int) -> Iterator[Epilogue]:
    """The epilogue as several with at most `limit` tensors each, which pass their results on through scratch."""
    stages = _split_formula(epilogue.formula, limit)
    last_reader = {name: stage for stage, formula in stages.items() for name in formula.variables()}
    tensors = {tensor.name: tensor for tensor in epilogue.tensors}
    slots: dict[str, int] = {}  # where each result that is still needed lies in scratch
    for stage, formula in stages.items():
        slots = {name: slot for name, slot in slots.items() if last_reader[name] != stage}
        slots[stage] = next(slot for slot in itertools.count() if slot not in slots.values())
        tensors[stage] = unrounded_scratch(stage, epilogue.output.desc, epilogue.tensors, slots[stage])
        output = tensors[stage] if stage in last_reader else epilogue.output
        operands = [replace(tensors[name], writes=False) for name in formula.variables() if name != output.name]
        yield Epilogue(output, formula, tuple(operands))


def _split_formula(formula: Expr, limit: int) -> dict[str, Expr]:
    """Named formulas of fewer than `limit` variables. Later ones read the earlier by name, and the last is the result.

    It goes from the leaves to the root. Where a node would read too many variables, its argument that reads the most
    becomes a stage.
    """
    stage_names: dict[Expr, str] = {}
    rewritten: dict[Expr, Expr] = {}
    reads: dict[Expr, frozenset[str]] = {}

    def read_by_arguments(node: Expr) -> frozenset[str]:
        return frozenset().union(*(reads[arg] for arg in node.args))

    for node in formula.nodes():
        if not node.args:
            rewritten[node] = node
            reads[node] = frozenset(node.variables())
            continue
        while len(read_by_arguments(node)) >= limit:
            widest = max(node.args, key=lambda arg: len(reads[arg]))
            name = stage_names.setdefault(lift(rewritten[widest]), f"stage_{len(stage_names)}")
            rewritten[widest] = variable(name)
            reads[widest] = frozenset([name])
        rewritten[node] = call(node.op, *(rewritten[arg] for arg in node.args))
        reads[node] = read_by_arguments(node)
    return {name: stage for stage, name in stage_names.items()} | {"result": rewritten[formula]}
