"""The kernel that applies one rule to every element of a box."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.box import Box, inside
from primlib.cl.cores.stencil.registers import ScalarCode
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index
from primlib.cl.plan import Launch, Tensor
from primlib.expr import Expr, lift
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.require import require_elements, require_types

GROUP = 128  # work-items; a box takes many registers, and small groups fill a compute unit more evenly

Rule = Callable[[Any, ScalarCode, list[Index]], Sequence[Expr]]  # each output of an op, at one element's coordinates


class Store(NamedTuple):
    epilogue: Epilogue
    coordinates: list[Index]
    values: Sequence[str]
    bounds: list[Bound]


@dataclass(frozen=True)
class Stencil:
    op: Op
    rule: Rule
    box: Box
    inputs: tuple[Tensor, ...]
    epilogues: tuple[Epilogue, ...]

    def launch(self, device: Device) -> Launch:
        tensors = (*self.inputs, *(tensor for epilogue in self.epilogues for tensor in epilogue.tensors))
        return self.box.walk.launch("cores/stencil/kernel.cl.mako", self, tensors, device, group=GROUP)

    def unroll(self) -> tuple[ScalarCode, list[Store]]:
        """Only rendering calls this, so that planning stays quick."""
        registers, stores = ScalarCode(self.inputs), []
        for vector in self.box.vectors():
            elements = [[coordinate.at(lane) for coordinate in vector] for lane in range(self.box.width)]
            results = [map(registers.name, self.rule(self.op, registers, element)) for element in elements]
            bounds = inside(self.box.desc, elements[0])
            stores += [Store(output, vector, values, bounds) for output, values in zip(self.epilogues, zip(*results))]
        return registers, stores


def require_stencil(op: Op, device: Device) -> None:
    device.require_family("gpu")
    require_types(op, ("f32", "f16", "bf16"), *(name for name in op.descs if name != "workspace"))
    require_elements(op)


def inputs_of(descs: Descs, *names: str) -> tuple[Tensor, ...]:
    return tuple(Tensor(name, descs[name]) for name in names if name in descs)


def planes_as_rows(descs: Descs) -> Descs:
    """If all are row-major, views with one spatial dim, for longer runs of vectors."""
    if any(desc != MemoryDesc(desc.dims, desc.dtype) for desc in descs.values()):
        return descs
    return {name: MemoryDesc((*desc.dims[:2], math.prod(desc.dims[2:])), desc.dtype) for name, desc in descs.items()}


def total(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, list(terms) or [lift(0)])
