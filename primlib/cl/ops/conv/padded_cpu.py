"""A copy of a convolution's image with its padding written out as zeros, so that the products need no bounds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.cl.codegen.runtime_dims import known_of
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, argument, power_of_two_within, unravel, value_of, var
from primlib.cl.ops.conv.lowering import phases
from primlib.cl.ops.conv.support import has_channels_last, has_varying_image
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
    length: Index | int  # the elements of a line
    start: Index | int  # of the span, which is the part of a line that comes from the source
    span: Index | int  # its elements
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
        sizes = [self.copy.size(dim) for dim in range(self.copy.desc.ndim - 1)]
        sizes[1] //= self.pixel
        image, channel, *padded_rows = unravel(var("line"), sizes)
        rows = [row - margin.before for row, margin in zip(padded_rows, self.margins)]
        return [image, channel + position % self.pixel, *rows, position // self.pixel]

    @property
    def line_bounds(self) -> list[Bound]:
        """The bounds that fail for a line that is all padding."""
        rows = self.source_coordinates(Index())[2:-1]
        return [Bound(row, self.source.size(dim)) for dim, row in enumerate(rows, 2)]

    def launch(self, device: Device) -> Launch:
        lines = self.copy.desc.size // value_of(self.length)
        tensors = self.source, self.copy
        indices = [self.length, self.start, self.span, *self.source_coordinates(Index())]
        indices += [bound.limit for bound in self.line_bounds if isinstance(bound.limit, Index)]
        befores = tuple(margin.before for margin in self.margins)
        return Launch(
            "ops/conv/padded_cpu.cl.mako",
            self,
            tensors,
            grid=(min(lines, device.compute_units),),
            group=(1,),
            scalars={"lines": lines},
            indices=indices,
            source_key=(*map(known_of, tensors), *map(str, indices), befores, self.pixel, self.width),
        )


def plan_padded_copy(op: ConvOp, name: str, dtype: str, device: Device, transposes: bool = False) -> PaddedCopy | None:
    """The copy in `dtype` of the op's argument `name`, or None if that needs no padding, or far too much.

    With `transposes`, the copy has its channels last, and is made even without padding.
    """
    image = op.descs[name]
    margin_of = _backward_margin if isinstance(op, ConvBackwardData) else _forward_margin
    margins = tuple(margin_of(axis) for axis in op.axes)
    is_padded = any(margin.before > 0 or margin.after > 0 for margin in margins)
    if has_varying_image(op) and not isinstance(op, ConvBackwardData):  # windows reach the padding at some sizes
        is_padded = any(axis.before > 0 or axis.after > 0 for axis in op.axes)
    if not is_padded and not transposes:
        return None
    images, channels, *sizes = image.dims
    padded_sizes = [margin.before + size + margin.after for size, margin in zip(sizes, margins)]
    if math.prod(padded_sizes) > 4 * math.prod(sizes) + 1024:
        return None
    is_channels_last = transposes or has_channels_last(image)
    layout = "axb" if is_channels_last else "abx"
    copy = MemoryDesc((images, channels, *padded_sizes), dtype, layout).with_varying(image.varying)
    if copy.nbytes > device.max_allocation // 2:
        return None

    pixel = channels if is_channels_last else 1
    length = padded_sizes[-1] * pixel
    start = min(length, margins[-1].before * pixel)
    span = max(0, length - max(0, margins[-1].after) * pixel - start)
    source, target = Tensor(name, image), Tensor("padded", copy, writes=True, scratch=0)
    if has_varying_image(op):
        arguments = argument("length", length), argument("start", start), argument("span", span)
        return PaddedCopy(source, target, margins, pixel, *arguments, device.lanes)
    width = min(device.lanes, power_of_two_within(max(1, span)))
    return PaddedCopy(source, target, margins, pixel, length, start, span, width)


def _forward_margin(axis: Axis) -> Margin:
    last_read = axis.source(axis.output - 1, axis.kernel - 1)
    return Margin(axis.before, last_read + 1 - axis.input)


def _backward_margin(axis: Axis) -> Margin:
    reaches = [phase.reach for phase in phases(axis)]
    lowest = min((low for low, _ in reaches), default=0)
    highest = max((high for _, high in reaches), default=0)
    return Margin(max(0, -lowest), max(0, highest + 1 - axis.output))
