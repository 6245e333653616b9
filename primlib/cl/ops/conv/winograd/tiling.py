"""The convolutions that Winograd's algorithm can take, and the ways to cut their output into tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.runtime_dims import with_varying_operands
from primlib.cl.index import Index, argument, ceil_div, unravel
from primlib.cl.ops.conv.support import for_any_batch, has_varying_batch, with_varying_sizes
from primlib.cl.packings.winograd_matrices import MAGNITUDES, TAPS, Matrices, matrices
from primlib.cl.plan import Tensor
from primlib.dtypes import FLOATS
from primlib.op import Descs
from primlib.planning.require import require, require_elements, require_types
from primlib.primitives.conv import ConvBackwardData, ConvForward, ConvOp
from primlib.primitives.window import Axis

MAX_AMPLIFICATION = 400  # of the error's variance; F(6x6) has 2100, and comes too near the promised bound
BATCH_BUCKET = 4  # stands for every size of a varying batch, so that all of them get one tile and one layout
IMAGE_BUCKET = 60  # the same for the outputs along a varying axis; every tile divides it

TileSizes = tuple[int, ...]  # the outputs in a tile, down and across
SIZES: list[TileSizes] = [
    sizes
    for sizes in itertools.product(MAGNITUDES, repeat=2)
    if math.prod(matrices(size).amplification for size in sizes) <= MAX_AMPLIFICATION
]


def require_winograd(op: ConvOp, takes_volumes: bool = False) -> None:
    """With `takes_volumes`, a window may also have a depth, along which it is summed directly."""
    require(op.algorithm != "direct", "algorithm is direct; needs winograd or auto")
    axes = op.axes[-2:] if takes_volumes else op.axes
    kernel = tuple(axis.kernel for axis in axes)
    require(kernel == (TAPS, TAPS), f"the kernel is {kernel}; needs (3, 3)")
    is_dense = all(axis.stride == axis.dilation == 1 for axis in axes)
    require(is_dense, f"strides are {op.strides} and dilation is {op.dilation}; needs 1")
    require(op.groups == 1, f"groups is {op.groups}; needs 1")
    require_types(op, FLOATS, *op.roles)
    require_elements(op)
    for name, desc in op.descs.items():
        may_be_packed = name == "weights" and isinstance(op, ConvForward)
        require(may_be_packed or not desc.packing, f"{name} is {desc}; needs a layout that is not packed")


@dataclass(frozen=True)
class Tiling:
    """A convolution of `batch` images, cut into tiles of `sizes` outputs.

    Backward data counts as a forward convolution of diff_dst, with the weights flipped and their channels swapped.
    A volume counts as an image for each slice of its output, whose channels are those of all the slices that it reads.
    """

    op: ConvOp
    sizes: TileSizes
    batch: int
    argument_dims: Collection[int] = ()  # the spatial dims whose sizes the kernel takes as launch arguments
    is_bucket: bool = False  # whether those count as IMAGE_BUCKET

    @staticmethod
    def for_codegen(op: ConvOp, sizes: TileSizes, argument_dims: Collection[int] = ()) -> Tiling:
        """The tiling on which the source and the layouts may depend. What varies is at its bucket."""
        return Tiling(op, sizes, BATCH_BUCKET if has_varying_batch(op) else op.batch, argument_dims, is_bucket=True)

    def at_present_size(self) -> Tiling:
        return replace(self, batch=self.op.batch, is_bucket=False)

    @cached_property
    def is_flipped(self) -> bool:
        return isinstance(self.op, ConvBackwardData)

    @cached_property
    def image(self) -> str:
        """The name of the argument whose tiles are transformed."""
        return "diff_dst" if self.is_flipped else "src"

    @cached_property
    def output(self) -> str:
        """The name of the argument that is cut into tiles."""
        src, _, dst = self.op.roles
        return src if self.is_flipped else dst

    @property
    def depth(self) -> Axis | None:
        """The window along a volume's depth."""
        return self.op.axes[0] if len(self.op.axes) == 3 else None

    @property
    def slices(self) -> int:
        """The images that each member of the batch counts as."""
        return self.depth.output if self.depth else 1

    @cached_property
    def channels(self) -> int:
        """The image's channels: K of each position's GEMM."""
        return self.op.descs[self.image].dims[1] * (self.depth.kernel if self.depth else 1)

    @cached_property
    def columns(self) -> int:
        """The output's channels: N of each position's GEMM."""
        return self.op.descs[self.output].dims[1]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """The window's two axes, from the image to the output."""
        axes = []
        for dim, axis in enumerate(self.op.axes[-2:], 2):
            if self.is_flipped:
                axis = replace(axis, input=axis.output, before=TAPS - 1 - axis.before, after=TAPS - 1 - axis.after)
            if self.is_bucket and dim in self.argument_dims:
                axis = replace(axis, input=axis.input - axis.output + IMAGE_BUCKET)
            axes.append(axis)
        return tuple(axes)

    @cached_property
    def output_size(self) -> list[Index | int]:
        """The output's height and width, as a kernel knows them."""
        output = Tensor(self.output, self.op.descs[self.output].with_varying(self.argument_dims))
        return plane_size(output)

    @property
    def before(self) -> tuple[int, ...]:
        """How far a tile's first pixel of the image lies above and to the left of its first output."""
        return tuple(axis.before for axis in self.axes)

    @cached_property
    def matrices(self) -> list[Matrices]:
        """The transforms down and across."""
        return [matrices(size) for size in self.sizes]

    @cached_property
    def points(self) -> TileSizes:
        """The pixels of the image that a tile reads, down and across."""
        return tuple(size + TAPS - 1 for size in self.sizes)

    @cached_property
    def positions(self) -> int:
        """The elements of a transformed tile. Each has a GEMM of its own."""
        return math.prod(self.points)

    @cached_property
    def counts(self) -> TileSizes:
        """The tiles of one image, down and across."""
        return tuple(ceil_div(axis.output, size) for axis, size in zip(self.axes, self.sizes))

    @cached_property
    def tiles(self) -> int:
        """The tiles of all images: M of each position's GEMM."""
        return self.batch * self.slices * math.prod(self.counts)

    def origin(self, tile: Index) -> list[Index]:
        """The image, row and column of a tile's first output. They do not depend on the batch."""
        counts = [ceil_div(pixels, size) for pixels, size in zip(self.output_size, self.sizes)]
        image, down, across = unravel(tile, [argument("images", self.batch * self.slices), *counts])
        return [image, down * self.sizes[0], across * self.sizes[1]]

    def tensors(self, descs: Descs, attr: Attr) -> tuple[Tensor, Epilogue]:
        """The image and the epilogue, with addresses that serve any batch, and any size of the `argument_dims`."""
        if self.argument_dims:
            descs = with_varying_sizes(self.op, descs, attr)
            epilogue = with_varying_operands(Epilogue.of(descs, attr, self.output, op=self.op))
            return Tensor(self.image, descs[self.image]), epilogue
        epilogue = Epilogue.of(descs, attr, self.output, op=self.op)
        image = with_any_batch(Tensor(self.image, descs[self.image]))
        return image, replace(epilogue, output=with_any_batch(epilogue.output))

    def __str__(self) -> str:
        return f"F({self.sizes[0]}x{self.sizes[1]})"


def plane_size(image: Tensor) -> list[Index | int]:
    """The height and the width, as a kernel knows them."""
    return [image.size(image.desc.ndim - 2), image.size(image.desc.ndim - 1)]


def with_any_batch(image: Tensor) -> Tensor:
    """The image, addressed so that one source serves every batch if its layout allows that."""
    return replace(image, desc=for_any_batch(image.desc))
