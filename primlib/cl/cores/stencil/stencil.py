"""How a primitive describes itself to the stencil core."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.runtime_dims import known_of, with_marked_dims
from primlib.cl.cores.stencil.scalar_code import ScalarCode
from primlib.cl.cores.stencil.taps import is_global
from primlib.cl.cores.stencil.tile import StencilTile
from primlib.cl.index import Index
from primlib.cl.outline import outline
from primlib.cl.plan import Launch, Tensor
from primlib.expr import Expr
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op

# rule(op, code, coordinates) gives the formula of each output at one element. It reads its inputs through `code`.
Rule = Callable[[Any, ScalarCode, list[Index]], Sequence[Expr]]


@dataclass(frozen=True)
class Stencil:
    """A rule, the tensors that it reads, and an epilogue for each of its results."""

    op: Op
    rule: Rule
    inputs: tuple[Tensor, ...]
    epilogues: tuple[Epilogue, ...]

    @property
    def output(self) -> MemoryDesc:
        """The first output, which the tiles divide."""
        return self.epilogues[0].output.desc

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.inputs, *(tensor for epilogue in self.epilogues for tensor in epilogue.tensors))

    def with_sizes(self, launch: Launch, tile: StencilTile, *decisions: Hashable) -> Launch:
        """The stencil's launch, with what varies as its scalars. Its source follows from the tile and `decisions`."""
        if not self.output.varying:
            return launch
        sizes = [tensor.size(dim) for tensor in self.tensors for dim in tensor.desc.varying]
        counts = [tile.count(dim) for dim in self.output.varying]
        problem = type(self.op).__name__, tuple(self.op.parameters.items()), outline(self.rule)
        covers_axis = tuple(map(is_global, getattr(self.op, "axes", ())))
        formulas = tuple(epilogue.formula for epilogue in self.epilogues)
        shape = tile.order, tile.extents, tile.width
        key = problem, covers_axis, formulas, tuple(map(known_of, self.tensors)), shape, decisions
        return replace(launch, indices=[*sizes, *counts], source_key=key)


def with_varying_images(op: Op, attr: Attr, descs: Descs) -> dict[str, MemoryDesc]:
    """`descs`, with the batch and the spatial dims marked in all the images if they vary in one."""
    images = [name for name in ("src", "dst", "diff_src", "diff_dst", "workspace") if name in descs]
    dims = {dim for name in images for dim in op.descs[name].varying} - {1}
    return with_marked_dims(descs, attr, images, dims, op.outputs[0].name)


def inputs_of(descs: Descs, *names: str) -> tuple[Tensor, ...]:
    """The tensors of those names that the problem has."""
    return tuple(Tensor(name, descs[name]) for name in names if name in descs)


def batch_size(tensor: Tensor) -> Index | int:
    """The number of images, as a launch argument. This core takes every batch as varying, so batches share a source."""
    return replace(tensor, desc=tensor.desc.with_varying([0])).size(0)


def with_flat_images(descs: Descs) -> Descs:
    """The descriptors with their spatial dims made into one, if all are row-major. Vectors then fill longer rows."""
    if not all(desc.is_row_major for desc in descs.values()):
        return descs
    return {name: MemoryDesc((*desc.dims[:2], math.prod(desc.dims[2:])), desc.dtype) for name, desc in descs.items()}
