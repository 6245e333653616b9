"""A copy of a convolution's image with its padding written out, so that the products need no bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, unravel, var
from primlib.cl.ops.conv.lowering import phases
from primlib.cl.plan import Launch, Tensor
from primlib.layout import MemoryDesc
from primlib.primitives.conv import ConvBackwardData, ConvOp
from primlib.primitives.window import Axis

Margins = Sequence[tuple[int, int]]  # before and after each axis; the second may be negative


@dataclass(frozen=True)
class Padded:
    """The copy is made in lines: a row of pixels, with their channels if those are innermost."""

    source: Tensor
    copy: Tensor
    margins: Margins
    lanes: int

    @staticmethod
    def of(op: ConvOp, name: str, dtype: str, device: Device) -> Padded | None:
        """None if the image `name` needs no padding, or far too much."""
        desc = op.descs[name]
        margins = [(_backward_margins if isinstance(op, ConvBackwardData) else _forward_margins)(a) for a in op.axes]
        sizes = [before + size + after for size, (before, after) in zip(desc.dims[2:], margins)]
        if max(map(max, margins)) <= 0 or math.prod(sizes) > 4 * math.prod(desc.dims[2:]) + 1024:
            return None
        copy = MemoryDesc((*desc.dims[:2], *sizes), dtype, "axb" if inner_dim(desc) == 1 else "abx")
        if copy.nbytes > device.max_allocation // 2:
            return None
        return Padded(Tensor(name, desc), Tensor("padded", copy, writes=True, scratch=0), margins, device.lanes)

    def restate(self, op: ConvOp) -> ConvOp:
        """The same convolution, of the copy."""
        padding = [(0, 0)] * len(op.axes)
        if isinstance(op, ConvBackwardData):
            padding = [(a.before + m[0] * a.stride, a.after + m[1] * a.stride) for a, m in zip(op.axes, self.margins)]
        return replace(op, padding=padding, **{self.source.name: self.copy.desc})  # type: ignore[arg-type]

    @property
    def pixel(self) -> int:
        """Its elements in a line."""
        return self.copy.desc.dims[1] if inner_dim(self.copy.desc) == 1 else 1

    @property
    def length(self) -> int:
        return self.copy.desc.dims[-1] * self.pixel

    @property
    def span(self) -> range:
        """The part of a line that comes from the source."""
        before, after = self.margins[-1]
        start = min(self.length, before * self.pixel)
        return range(start, max(start, self.length - max(0, after) * self.pixel))

    @property
    def width(self) -> int:
        return min(self.lanes, 1 << (max(1, len(self.span)).bit_length() - 1))

    def coordinates(self, position: Index) -> list[Index]:
        """In the source, of the element at `position` in the span of `line`."""
        image, channel, *outer = unravel(var("line"), self._line_dims)
        column, inner = unravel(position, [max(2, self.source.desc.dims[-1]), self.pixel])
        return [image, channel + inner, *(at - before for at, (before, _) in zip(outer, self.margins)), column]

    @property
    def bounds(self) -> list[Bound]:
        return [Bound(*pair) for pair in zip(self.coordinates(Index())[2:-1], self.source.desc.dims[2:])]

    def launch(self, images: int, device: Device) -> Launch:
        lines, tensors = images * math.prod(self._line_dims[1:]), (self.source, self.copy)
        grid = (min(lines, device.compute_units),)
        return Launch("ops/conv/padded_cpu.cl.mako", self, tensors, grid, (1,), {"lines": lines})

    @property
    def _line_dims(self) -> list[int]:
        images, channels, *sizes = self.copy.desc.dims
        return [images, channels // self.pixel, *sizes[:-1]]


def _forward_margins(axis: Axis) -> tuple[int, int]:
    return axis.before, axis.source(axis.output - 1, axis.kernel - 1) + 1 - axis.input


def _backward_margins(axis: Axis) -> tuple[int, int]:
    ends = [(Index(), Index(len(part.taps) - 1), Index(part.size - 1), part) for part in phases(axis)]
    lowest = min((part.output(zero, tap).constant for zero, tap, _, part in ends), default=0)
    highest = max((part.output(last, zero).constant for zero, _, last, part in ends), default=0)
    return max(0, -lowest), max(0, highest + 1 - axis.output)
