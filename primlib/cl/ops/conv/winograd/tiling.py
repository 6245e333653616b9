"""A convolution that Winograd's algorithm can take, and the ways to cut its output into tiles."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.index import Index, ceil_div, unravel
from primlib.cl.ops.conv.support import with_second_image
from primlib.cl.ops.conv.winograd.matrices import MAGNITUDES, TAPS, Matrices, matrices
from primlib.cl.plan import Tensor
from primlib.dtypes import FLOATS
from primlib.op import Descs
from primlib.planning.require import require, require_elements, require_types
from primlib.primitives.conv import ConvBackwardData, ConvForward, ConvOp
from primlib.primitives.window import Axis

MAX_AMPLIFICATION = 400  # of the error's variance; F(6x6) has 2100, and comes too near the promised bound
TYPICAL_BATCH = 4  # that choices are made for when the batch keeps changing

Sizes = tuple[int, ...]  # the outputs in a tile, down and across
SIZES: list[Sizes] = [
    sizes
    for sizes in itertools.product(MAGNITUDES, repeat=2)
    if math.prod(matrices(size).amplification for size in sizes) <= MAX_AMPLIFICATION
]


def require_winograd(op: ConvOp) -> None:
    require(op.algorithm != "direct", "algorithm is direct; needs winograd or auto")
    kernel = tuple(axis.kernel for axis in op.axes)
    require(kernel == (TAPS, TAPS), f"the kernel is {kernel}; needs (3, 3)")
    require(op.strides == op.dilation == (1, 1), f"strides are {op.strides} and dilation is {op.dilation}; needs 1")
    require(op.groups == 1, f"groups is {op.groups}; needs 1")
    require_types(op, FLOATS, *op.roles)
    require_elements(op)
    for name, desc in op.descs.items():
        is_allowed = name == "weights" and isinstance(op, ConvForward)
        require(is_allowed or not desc.packing, f"{name} is {desc}; needs a layout that is not packed")


@dataclass(frozen=True)
class Tiling:
    """Backward data is a forward convolution of diff_dst, with the weights flipped and their channels swapped."""

    op: ConvOp
    sizes: Sizes
    batch: int

    @staticmethod
    def typical(op: ConvOp, sizes: Sizes) -> Tiling:
        """What the source and the layouts may depend on."""
        return Tiling(op, sizes, TYPICAL_BATCH if op.runtime else op.batch)

    @cached_property
    def is_flipped(self) -> bool:
        return isinstance(self.op, ConvBackwardData)

    @cached_property
    def image(self) -> str:
        """The argument whose tiles are transformed."""
        return self.op.roles[2 if self.is_flipped else 0]

    @cached_property
    def output(self) -> str:
        return self.op.roles[0 if self.is_flipped else 2]

    @cached_property
    def channels(self) -> int:
        """Of the image: the depth of each product."""
        return self.op.descs[self.image].dims[1]

    @cached_property
    def columns(self) -> int:
        """The output's channels."""
        return self.op.descs[self.output].dims[1]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        if not self.is_flipped:
            return self.op.axes
        return tuple(
            replace(axis, input=axis.output, before=TAPS - 1 - axis.before, after=TAPS - 1 - axis.after)
            for axis in self.op.axes
        )

    @property
    def before(self) -> tuple[int, ...]:
        return tuple(axis.before for axis in self.axes)

    @cached_property
    def matrices(self) -> list[Matrices]:
        return [matrices(size) for size in self.sizes]

    @cached_property
    def points(self) -> Sizes:
        """The inputs in a tile, down and across."""
        return tuple(size + TAPS - 1 for size in self.sizes)

    @cached_property
    def positions(self) -> int:
        """Of a transformed tile. Each has a matrix product of its own."""
        return math.prod(self.points)

    @cached_property
    def counts(self) -> Sizes:
        """The tiles of one image, down and across."""
        return tuple(ceil_div(axis.output, size) for axis, size in zip(self.axes, self.sizes))

    @cached_property
    def tiles(self) -> int:
        return self.batch * math.prod(self.counts)

    def origin(self, tile: Index) -> list[Index]:
        """The image, row and column of a tile's first output. The source does not depend on the batch."""
        image, *place = unravel(tile, [2, *self.counts])
        return [image, *(index * size for index, size in zip(place, self.sizes))]

    def tensors(self, descs: Descs, attr: Attr) -> tuple[Tensor, Epilogue]:
        """The image and the epilogue."""
        epilogue = Epilogue.of(descs, attr, self.output, op=self.op)
        return batched(Tensor(self.image, descs[self.image])), replace(epilogue, output=batched(epilogue.output))

    def __str__(self) -> str:
        return f"F({self.sizes[0]}x{self.sizes[1]})"


def batched(tensor: Tensor) -> Tensor:
    return replace(tensor, desc=with_second_image(tensor.desc))
