"""A copy of a convolution's image with its padding written out as zeros, so that the products need no bounds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, unravel, var
from primlib.cl.ops.conv.lowering import phases
from primlib.cl.plan import Launch, Tensor
from primlib.layout import MemoryDesc
from primlib.primitives.conv import ConvBackwardData, ConvOp
from primlib.primitives.window import Axis


class Margin(NamedTuple):
    """The zeros that the copy has around one axis of the image."""

    before: int
    after: int  # negative if the last pixels are never read


@dataclass(frozen=True)
class PaddedCopy:
    """The copy is made in lines. A line is a row of pixels, with their channels if those are innermost."""

    source: Tensor
    copy: Tensor
    margins: tuple[Margin, ...]
    pixel: int  # the elements that a pixel has in a line
    length: int  # the elements of a line
    span: range  # the part of a line that comes from the source
    width: int  # of the vectors in which the span is copied

    def restate(self, op: ConvOp) -> ConvOp:
        """The same convolution, of the copy."""
        padding = [(0, 0)] * len(op.axes)
        if isinstance(op, ConvBackwardData):  # its padding is that of diff_src, so a larger diff_dst needs more
            padding = [
                (axis.before + margin.before * axis.stride, axis.after + margin.after * axis.stride)
                for axis, margin in zip(op.axes, self.margins)
            ]
        return replace(op, padding=padding, **{self.source.name: self.copy.desc})  # type: ignore[arg-type]

    def source_coordinates(self, position: Index) -> list[Index]:
        """The coordinates in the source of the element at `position` in the span of the line numbered `line`."""
        _, channels, *sizes = self.copy.desc.dims
        image, channel, *padded_rows = unravel(var("line"), [self.copy.size(0), channels // self.pixel, *sizes[:-1]])
        rows = [row - margin.before for row, margin in zip(padded_rows, self.margins)]
        return [image, channel + position % self.pixel, *rows, position // self.pixel]

    @property
    def line_bounds(self) -> list[Bound]:
        """The bounds that fail for a line that is all padding."""
        rows = self.source_coordinates(Index())[2:-1]
        return [Bound(row, size) for row, size in zip(rows, self.source.desc.dims[2:])]

    def launch(self, device: Device) -> Launch:
        lines = self.copy.desc.size // self.length
        grid = (min(lines, device.compute_units),)
        return Launch("ops/conv/padded_cpu.cl.mako", self, (self.source, self.copy), grid, (1,), {"lines": lines})


def plan_padded_copy(op: ConvOp, name: str, dtype: str, device: Device) -> PaddedCopy | None:
    """The copy in `dtype` of the op's argument `name`, or None if that needs no padding, or far too much."""
    image = op.descs[name]
    margin_of = _backward_margin if isinstance(op, ConvBackwardData) else _forward_margin
    margins = tuple(margin_of(axis) for axis in op.axes)
    if all(margin.before <= 0 and margin.after <= 0 for margin in margins):
        return None
    images, channels, *sizes = image.dims
    padded_sizes = [margin.before + size + margin.after for size, margin in zip(sizes, margins)]
    if math.prod(padded_sizes) > 4 * math.prod(sizes) + 1024:
        return None
    layout = "axb" if inner_dim(image) == 1 else "abx"
    copy = MemoryDesc((images, channels, *padded_sizes), dtype, layout).with_varying(image.varying)
    if copy.nbytes > device.max_allocation // 2:
        return None

    pixel = channels if inner_dim(copy) == 1 else 1
    length = padded_sizes[-1] * pixel
    start = min(length, margins[-1].before * pixel)
    span = range(start, max(start, length - max(0, margins[-1].after) * pixel))
    width = min(device.lanes, 1 << (max(1, len(span)).bit_length() - 1))
    source = Tensor(name, image)
    return PaddedCopy(source, Tensor("padded", copy, writes=True, scratch=0), margins, pixel, length, span, width)


def _forward_margin(axis: Axis) -> Margin:
    last_read = axis.source(axis.output - 1, axis.kernel - 1)
    return Margin(axis.before, last_read + 1 - axis.input)


def _backward_margin(axis: Axis) -> Margin:
    reaches = [phase.reach for phase in phases(axis)]
    lowest = min((low for low, _ in reaches), default=0)
    highest = max((high for _, high in reaches), default=0)
    return Margin(max(0, -lowest), max(0, highest + 1 - axis.output))
