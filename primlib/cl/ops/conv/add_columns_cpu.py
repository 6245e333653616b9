"""Adds the columns of columns.py up into diff_src on a CPU, one line of pixels at a time.

A thread clears a private array for the line, adds to it what each window sends there, and then stores it.
The taps of a window along the line are neighbours both in the columns and in the line, so they are added as vectors.
A long line is cut into chunks. The array has a margin at each end, for the windows that reach past the chunk.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.plan import Launch, Tensor
from primlib.primitives.conv import ConvBackwardData
from primlib.primitives.window import Axis

CHUNK_ELEMENTS = 4096  # so that the array stays in the first-level cache
MAX_WINDOW_ELEMENTS = 8192  # of one window along the line; the array holds at least three


class Covering(NamedTuple):
    """The windows that cover one position of an axis, as functions of a counter that runs up to `windows`."""

    windows: int
    output: Index
    tap: Index
    bounds: tuple[Bound, ...]  # these fail where there is no such window, or where it has a gap at the position

    @staticmethod
    def of(axis: Axis, position: Index, counter: str) -> Covering:
        count = ceil_div(axis.extent, axis.stride)
        padded = position + axis.before
        output = padded // axis.stride - var(counter, count)
        in_window = padded % axis.stride + var(counter, count) * axis.stride
        bounds = Bound(output, axis.output), Bound(in_window, axis.extent), Bound(in_window % axis.dilation, 1)
        return Covering(count, output, in_window // axis.dilation, bounds)


def pixel_and_tap(op: ConvBackwardData, outputs: Sequence[Index], taps: Sequence[Index]) -> tuple[Index, Index]:
    """The columns' last two coordinates, which number the pixels of diff_dst and the taps in row-major order."""
    pixel, tap = Index(), Index()
    for axis, output, axis_tap in zip(op.axes, outputs, taps):
        pixel = pixel * axis.output + output
        tap = tap * axis.kernel + axis_tap
    return pixel, tap


class VectorSpan(NamedTuple):
    """A part of a run of elements that whole vectors of one width cover."""

    start: int
    end: int
    width: int


@dataclass(frozen=True)
class LineSums:
    """What add_columns_cpu.cl.mako prints."""

    op: ConvBackwardData
    columns: Tensor
    epilogue: Epilogue
    pixel: int  # the elements that a pixel has in a line: all the channels if they are innermost, and otherwise one
    chunk: int  # the pixels of a line that are added up together
    width: int  # of the widest vectors

    @property
    def axis(self) -> Axis:
        """The axis along the line."""
        return self.op.axes[-1]

    @property
    def margin(self) -> int:
        """The pixels that the array has before a chunk, and after it."""
        return self.axis.extent - 1

    @property
    def array_vectors(self) -> int:
        return ceil_div((self.chunk + 2 * self.margin) * self.pixel, self.width)

    @property
    def taps_in_a_run(self) -> int:
        """How many taps of a window land side by side in the line."""
        return self.axis.kernel if self.axis.dilation == 1 else 1

    @property
    def coverings(self) -> dict[str, Covering]:
        """For each axis but the last, the windows that cover the current line, by the name of their counter."""
        _, _, *positions = self._line_coordinates
        names = [f"window{number}" for number in range(len(positions))]
        return {name: Covering.of(axis, at, name) for name, axis, at in zip(names, self.op.axes, positions)}

    @property
    def covering_counts(self) -> dict[str, int]:
        return {name: covering.windows for name, covering in self.coverings.items()}

    @property
    def covering_bounds(self) -> list[Bound]:
        return [bound for covering in self.coverings.values() for bound in covering.bounds]

    def spans(self, length: int) -> list[VectorSpan]:
        """A run of `length` elements in ever narrower vectors: 21 is one of 16, one of 4 and one of 1."""
        spans = []
        start, width = 0, self.width
        while start < length:
            end = length - (length - start) % width
            if end > start:
                spans.append(VectorSpan(start, end, width))
            start, width = end, width // 2
        return spans

    def run_offset(self, width: int) -> Index:
        """Where the vector lies in the columns that is `i` elements into the run of `tap`, for the window `output`."""
        image, channel, *_ = self._line_coordinates
        outputs = [*(covering.output for covering in self.coverings.values()), var("output")]
        taps = [*(covering.tap for covering in self.coverings.values()), var("tap")]
        return self.columns.at([image, channel, *pixel_and_tap(self.op, outputs, taps)]) + var("i") + lanes(width)

    def coordinates(self, width: int) -> list[Index]:
        """The coordinates of the vector at the pixel `x` and, if pixels have channels, at the channel `i`."""
        image, channel, *positions = self._line_coordinates
        if self.pixel > 1:
            return [image, var("i") + lanes(width), *positions, var("x")]
        return [image, channel, *positions, var("x") + lanes(width)]

    def launch(self, device: Device) -> Launch:
        lines = math.prod(self._line_sizes)
        grid = min(lines, device.compute_units), ceil_div(self.axis.input, self.chunk)
        tensors = (self.columns, *self.epilogue.tensors)
        return Launch("ops/conv/add_columns_cpu.cl.mako", self, tensors, grid, (1, 1), {"lines": lines}, wide=True)

    @property
    def _line_sizes(self) -> list[int]:
        images, channels, *sizes = self.op.diff_src.dims
        return [images, channels // self.pixel, *sizes[:-1]]

    @property
    def _line_coordinates(self) -> list[Index]:
        return unravel(var("line"), self._line_sizes)


def plan_line_sums(op: ConvBackwardData, columns: Tensor, epilogue: Epilogue, device: Device) -> LineSums | None:
    """The kernel, or None for integers, for a blocked layout, and for a window too long for the array."""
    image = epilogue.output.desc
    axis = op.axes[-1]
    pixel = image.dims[1] if inner_dim(image) == 1 else 1
    if columns.desc.dtype == "s32" or image.is_blocked or axis.extent * pixel > MAX_WINDOW_ELEMENTS:
        return None
    chunk = min(axis.input, max(axis.extent, CHUNK_ELEMENTS // pixel))
    return LineSums(op, columns, epilogue, pixel, chunk, device.lanes)
